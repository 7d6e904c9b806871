//! The protocol's smallest values. One that has been read is valid.

use std::borrow::Cow;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Number;

/// The largest integer that JavaScript keeps exact.
const SAFE: i64 = (1 << 53) - 1;

/// A string with a character that is not white space. It is never trimmed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = r"\S"))]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("a name is blank") } else { Ok(Self(text)) }
    }
}

/// A string that is not empty.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("minLength" = 1))]
pub struct Text(pub String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() { Err("a text is empty") } else { Ok(Self(text)) }
    }
}

/// Gives a type the schema that is written here.
macro_rules! schema {
    ([$($generics:tt)*] $type:ty, |$generator:pat_param| $schema:expr) => {
        impl<$($generics)*> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

/// A safe integer within bounds. `1.0` is one, as JSON does not tell it from `1`.
#[derive(Clone, Copy, Debug)]
pub struct Integer<const MIN: i64 = { -SAFE }, const MAX: i64 = SAFE>(pub i64);

pub type Positive = Integer<1>;

impl<'de, const MIN: i64, const MAX: i64> Deserialize<'de> for Integer<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        let number = Number::deserialize(given)?.as_f64().filter(|number| number.fract() == 0.0);
        let integer = number.map(|number| number as i64).filter(|integer| (MIN..=MAX).contains(integer));
        integer.map(Self).ok_or_else(|| D::Error::custom(format!("expected an integer from {MIN} to {MAX}")))
    }
}

schema!([const MIN: i64, const MAX: i64] Integer<MIN, MAX>, |_| json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX}));

/// Exactly `true`, or exactly `false`.
#[derive(Clone, Copy, Debug)]
pub struct Is<const VALUE: bool>;

impl<'de, const VALUE: bool> Deserialize<'de> for Is<VALUE> {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        (bool::deserialize(given)? == VALUE)
            .then_some(Self)
            .ok_or_else(|| D::Error::custom(format!("expected {VALUE}")))
    }
}

schema!([const VALUE: bool] Is<VALUE>, |_| json_schema!({"const": VALUE}));

/// A field that may be left out, but is never `null`. It needs `#[serde(default)]`.
#[derive(Clone, Debug)]
pub struct Optional<T>(pub Option<T>);

impl<T> Default for Optional<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Optional<T> {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        T::deserialize(given).map(|value| Self(Some(value)))
    }
}

schema!([T: JsonSchema] Optional<T>, |generator| generator.subschema_for::<T>());

/// A field that must be left out. It needs `#[serde(default)]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absent;

impl<'de> Deserialize<'de> for Absent {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom("a field is out of place"))
    }
}

schema!([] Absent, |_| false.into());

/// What a list tells its items apart by.
pub trait HasName {
    fn name(&self) -> &Name;
}

impl HasName for Name {
    fn name(&self) -> &Name {
        self
    }
}

/// A list in which no name occurs twice.
#[derive(Clone, Debug)]
pub struct Distinct<T>(pub Vec<T>);

impl<T> Deref for Distinct<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + HasName> Deserialize<'de> for Distinct<T> {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        let items = Vec::<T>::deserialize(given)?;
        let mut seen = std::collections::HashSet::new();
        let are_distinct = items.iter().all(|item| seen.insert(item.name().clone()));
        are_distinct.then_some(Self(items)).ok_or_else(|| D::Error::custom("a name occurs twice in a list"))
    }
}

schema!([T: JsonSchema] Distinct<T>, |generator| {
    json_schema!({"type": "array", "items": generator.subschema_for::<T>(), "uniqueItems": true})
});
