//! Reading JSON whose shape is not promised.

use serde_json::Value;

/// A text, or an empty one for any other value.
pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list, or an empty one for any other value.
pub fn list_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
