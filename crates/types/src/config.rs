//! What the configuration's fields hold, which decides how each is read and what of it is shown.
//!
//! A section is declared inside [`section!`](crate::section). A field of text has no kind of its own, so it does
//! not compile until it is a [`Secret`], or says `as Shown` or another [`FieldKind`].

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

pub use serde_json::Value;

use crate::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// Taken and shown as it is.
    Shown,
    /// Never shown. Of a map, the names are.
    Secret,
    /// A list of which only the length is shown.
    Counted,
    /// A map that is shown as the list of its names.
    NamesOnly,
    /// One name or more from a fixed set, in any letter case.
    Choice,
    /// Made absolute.
    Path,
    /// Shown without its query and user.
    Url,
    /// The same, for a URL that a model's key is sent to.
    Endpoint,
    /// `env:NAME`, `file:PATH`, `command:COMMAND` or `anonymous`.
    Credential,
}

/// A value that is given, with the names and list positions that lead to it.
pub type GivenValue<'a> = (Vec<String>, FieldKind, &'a mut Value);

pub trait FieldType {
    /// The values in JSON that is meant to have this type. It need not be valid.
    fn values(path: Vec<String>, json: &mut Value) -> Vec<GivenValue<'_>>;
}

macro_rules! kinds {
    ($($kind:ident: $($type:ty),+;)*) => {$($(
        impl FieldType for $type {
            fn values(path: Vec<String>, json: &mut Value) -> Vec<GivenValue<'_>> {
                vec![(path, FieldKind::$kind, json)]
            }
        }
    )+)*};
}

kinds! {
    Shown: bool, f64, u16, u32, u64, NonZeroU32, NonZeroU64;
    Path: PathBuf;
    Secret: Secret;
}

impl<T: FieldType> FieldType for Option<T> {
    fn values(path: Vec<String>, json: &mut Value) -> Vec<GivenValue<'_>> {
        T::values(path, json)
    }
}

impl<T: FieldType> FieldType for Vec<T> {
    fn values(path: Vec<String>, json: &mut Value) -> Vec<GivenValue<'_>> {
        members(&path, json).flat_map(|(path, item)| T::values(path, item)).collect()
    }
}

impl<T: FieldType> FieldType for BTreeMap<String, T> {
    fn values(path: Vec<String>, json: &mut Value) -> Vec<GivenValue<'_>> {
        Vec::<T>::values(path, json)
    }
}

/// Those of a list or an object, each with its path.
pub fn members<'a>(
    path: &[String],
    json: &'a mut Value,
) -> impl Iterator<Item = (Vec<String>, &'a mut Value)> {
    let members = match json {
        Value::Array(items) => {
            items.iter_mut().enumerate().map(|(at, item)| (at.to_string(), item)).collect()
        }
        Value::Object(fields) => fields.iter_mut().map(|(name, value)| (name.clone(), value)).collect(),
        _ => Vec::new(),
    };
    members.into_iter().map(move |(name, value)| ([path, &[name]].concat(), value))
}

/// Whether a path ends in the field of this name in Rust.
pub fn ends_in(path: &[String], field: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase())
    }
    path.last().is_some_and(|name| letters(name).eq(letters(field.trim_start_matches("r#"))))
}

/// Declares a struct of the configuration. `as KIND` after a field's type gives it that [`FieldKind`].
#[macro_export]
macro_rules! section {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$field_meta:meta])* pub $field:ident: $type:ty $(as $kind:ident)?,)*
    }) => {
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $crate::config::FieldType for $name {
            fn values(path: Vec<String>, json: &mut $crate::config::Value) -> Vec<$crate::config::GivenValue<'_>> {
                // Serde also reads a struct from a list, in which no field can be told by its name.
                if json.is_array() {
                    return vec![(path, $crate::config::FieldKind::Counted, json)];
                }
                let values = $crate::config::members(&path, json).flat_map(|(path, json)| {
                    $(if $crate::config::ends_in(&path, stringify!($field)) {
                        return $crate::section!(@values path, json, $type $(, $kind)?);
                    })*
                    // Serde may know a field by another name, so what cannot be told is not shown.
                    vec![(path, $crate::config::FieldKind::Secret, json)]
                });
                values.collect()
            }
        }
    };
    (@values $path:ident, $json:ident, $type:ty) => {
        <$type as $crate::config::FieldType>::values($path, $json)
    };
    (@values $path:ident, $json:ident, $type:ty, $kind:ident) => {
        vec![($path, $crate::config::FieldKind::$kind, $json)]
    };
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    section! {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[expect(dead_code, reason = "only the declaration is read")]
        pub struct Example {
            pub r#type: String as Shown,
            #[serde(rename = "$schema")]
            pub schema: String as Shown,
            pub work_folder: PathBuf,
            #[serde(rename = "token")]
            pub access: Secret,
        }
    }

    #[test]
    fn a_field_under_another_name_counts_as_a_secret() {
        let mut json = json!({"type": "a", "$schema": "b", "workFolder": "c", "token": "d"});
        let values = Example::values(Vec::new(), &mut json);
        let kinds: BTreeMap<_, _> = values.iter().map(|(path, kind, _)| (path[0].as_str(), *kind)).collect();
        let expected = [
            ("type", FieldKind::Shown),
            ("$schema", FieldKind::Shown),
            ("workFolder", FieldKind::Path),
            ("token", FieldKind::Secret),
        ];
        assert_eq!(kinds, BTreeMap::from(expected));
    }
}
