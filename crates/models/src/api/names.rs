//! Names and ids that an API accepts. A legal one is kept; another gets a stable, distinct stand-in.

use std::borrow::Cow;

use tenon_types::{CallId, Digest, text};

use crate::Vendor;

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// A name that all providers accept. Gemini also minds the first character.
pub(super) fn tool(name: &str) -> Cow<'_, str> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    if starts_well && name.len() <= 64 && name.chars().all(is_plain) {
        return name.into();
    }
    let plain: String = name.chars().take(54).map(|c| if is_plain(c) { c } else { '_' }).collect();
    let lead = if starts_well { "" } else { "_" };
    format!("{lead}{plain}_{}", text::head(Digest::of(name).as_str(), 8)).into()
}

/// Chat Completions takes any 40 characters, and some models need their own `functions.NAME:0` back.
/// Mistral takes only nine letters and digits.
pub(super) fn chat_id(id: &CallId, vendor: Option<Vendor>) -> Cow<'_, str> {
    let own = id.as_str();
    if vendor == Some(Vendor::Mistral) && !(own.len() == 9 && own.chars().all(|c| c.is_ascii_alphanumeric()))
    {
        return text::head(Digest::of(own).as_str(), 9).to_owned().into();
    }
    id_if(id, own.len() <= 40)
}

/// An id for Responses or Messages.
pub(super) fn plain_id(id: &CallId) -> Cow<'_, str> {
    id_if(id, id.as_str().len() <= 64 && id.as_str().chars().all(is_plain))
}

fn id_if(id: &CallId, is_legal: bool) -> Cow<'_, str> {
    if is_legal {
        id.as_str().into()
    } else {
        format!("call_{}", text::head(Digest::of(id.as_str()).as_str(), 24)).into()
    }
}
