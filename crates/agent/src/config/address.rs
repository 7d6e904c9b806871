//! Where a model and its key are, as a field says it.

use std::path::PathBuf;

use tenon_models::is_loopback;
use tenon_types::{Fault, Secret};
use url::Url;

use super::invalid;

pub(super) const FULL_URL: &str =
    "Give the API's full URL, such as https://provider.example/v1/chat/completions.";

/// Where a key and a conversation may be sent unencrypted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlainHttp {
    #[default]
    Loopback,
    Anywhere,
}

/// Where a key is.
#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    Variable(String),
    File(PathBuf),
    /// A shell command that prints it. The command may hold a secret itself.
    Command(Secret),
    Anonymous,
}

impl Credential {
    /// The error never repeats the text, which is often the key itself.
    pub(crate) fn parse(reference: &str) -> Result<Self, Fault> {
        let (kind, place) = reference.split_once(':').unwrap_or((reference, ""));
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match (kind.trim().to_lowercase().as_str(), place.trim()) {
            ("anonymous", "") => Ok(Self::Anonymous),
            ("env", name) if !name.is_empty() && is_name(name) => Ok(Self::Variable(name.into())),
            ("file", path) if !path.is_empty() => Ok(Self::File(path.into())),
            ("command", command) if !command.is_empty() => Ok(Self::Command(Secret::new(command))),
            _ => Err(invalid("`credentialRef` must be env:NAME, file:PATH, command:COMMAND or anonymous")
                .hint("It says where the key is, and never holds the key itself.")),
        }
    }

    /// Fit to be shown.
    pub fn reference(&self) -> String {
        match self {
            Self::Variable(name) => format!("env:{name}"),
            Self::File(path) => format!("file:{}", path.display()),
            Self::Command(_) => "command:[hidden]".into(),
            Self::Anonymous => "anonymous".into(),
        }
    }
}

/// The errors never repeat the text, which may hold a password.
pub(super) fn parse_url(text: &str, http: PlainHttp) -> Result<Url, Fault> {
    let url = Url::parse(text.trim())
        .map_err(|error| invalid(format!("`endpoint` is not a URL: {error}")).hint(FULL_URL))?;
    match url.scheme() {
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err(invalid("`endpoint` holds a user name or password")
                .hint("Give the key with `credentialRef`."))
        }
        "http" if http == PlainHttp::Loopback && !is_loopback(&url) => {
            let host = url.host_str().unwrap_or_default();
            Err(invalid(format!("`endpoint` would send the key and your code to {host} unencrypted"))
                .hint("Use https, or pass --allow-http."))
        }
        "http" | "https" => Ok(url),
        _ => Err(invalid("`endpoint` must start with https:// or http://").hint(FULL_URL)),
    }
}
