//! Decides what the user's login takes over from a program's copy of it.

use std::collections::HashSet;

use serde_json::{Map, Value};

type Object = Map<String, Value>;

pub fn parse(login: &[u8]) -> Option<Object> {
    serde_json::from_slice(login).ok()
}

/// The tokens of each version of a login that a program was lent.
#[derive(Default)]
pub struct History(HashSet<String>);

impl History {
    pub fn add(&mut self, login: &Object) {
        self.0.extend(tokens(login).map(|(_, token)| token.into()));
        login.values().filter_map(Value::as_object).for_each(|entry| self.add(entry));
    }

    /// What the user's file is to hold. It held `lent` when the copy was made, and holds `user` now.
    pub fn merge(&self, lent: &[u8], copy: &[u8], user: &[u8]) -> Vec<u8> {
        match (parse(lent), parse(copy), parse(user)) {
            (Some(lent), Some(changed), Some(before)) => {
                let mut merged = before.clone();
                self.merge_entry(&lent, &changed, &mut merged);
                match merged {
                    _ if merged == before => user.into(),
                    _ if merged == changed => copy.into(),
                    _ => format!("{:#}", Value::from(merged)).into(),
                }
            }
            (None, ..) if user == lent && !copy.trim_ascii().is_empty() => copy.into(),
            _ => user.into(),
        }
    }

    /// The tokens of one object belong together. No field is removed or emptied, and no object is added.
    fn merge_entry(&self, lent: &Object, copy: &Object, user: &mut Object) {
        let differs = |one: &Object, other: &Object| {
            tokens(one).any(|(name, token)| other.get(name).is_none_or(|value| value != token))
        };
        let is_renewed = tokens(copy).any(|(_, token)| !self.0.contains(token));
        let is_older_or_emptier = !is_renewed && differs(lent, copy);
        let is_refused = is_older_or_emptier || differs(user, lent);
        for (name, value) in copy {
            match (value, lent.get(name), user.get_mut(name)) {
                (Value::Object(copy), Some(Value::Object(lent)), Some(Value::Object(user))) => {
                    self.merge_entry(lent, copy, user);
                }
                (Value::Object(_), ..) | (.., Some(Value::Object(_))) => {}
                _ if is_refused || is_empty(value) => {}
                // A session that was refused the spent token has blanked it.
                (_, lent, Some(present)) if Some(&*present) == lent || is_renewed => *present = value.clone(),
                (_, None, None) => drop(user.insert(name.clone(), value.clone())),
                _ => {}
            }
        }
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn tokens(entry: &Object) -> impl Iterator<Item = (&String, &str)> {
    let is_token =
        |name: &str| ["access", "key", "refresh", "secret", "token"].iter().any(|it| name.contains(it));
    let texts = entry.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
    texts.filter(move |(name, text)| !text.is_empty() && is_token(&name.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(number: u32) -> Value {
        json!({"access": format!("a{number}"), "refresh": format!("r{number}"), "expires": number})
    }

    fn blank() -> Value {
        json!({"access": "", "refresh": "", "expires": 0})
    }

    /// The program was lent version 1, and then version 2.
    fn merged(copy: Value, user: Value) -> Value {
        let versions = [1, 2].map(|number| json!({"one": entry(number), "other": entry(20)}));
        let mut history = History::default();
        versions.iter().for_each(|version| history.add(version.as_object().unwrap()));
        let [lent, copy, user] = [&versions[1], &copy, &user].map(Value::to_string);
        serde_json::from_slice(&history.merge(lent.as_bytes(), copy.as_bytes(), user.as_bytes())).unwrap()
    }

    #[test]
    fn an_entry_is_never_replaced_by_an_older_or_emptier_one() {
        for (copy, user, wanted) in [
            (entry(3), entry(2), entry(3)),
            (entry(3), blank(), entry(3)),
            (entry(3), entry(4), entry(4)),
            (entry(2), entry(4), entry(4)),
            (entry(2), blank(), blank()),
            (entry(1), entry(2), entry(2)),
            (blank(), entry(2), entry(2)),
            (blank(), entry(4), entry(4)),
            (json!({}), entry(2), entry(2)),
            (json!(null), entry(2), entry(2)),
            (json!("text"), entry(2), entry(2)),
            (
                json!({"access": "a3", "refresh": null}),
                entry(2),
                json!({"access": "a3", "refresh": "r2", "expires": 2}),
            ),
        ] {
            assert_eq!(
                merged(json!({"one": copy}), json!({"one": user})),
                json!({"one": wanted}),
                "{copy} {user}"
            );
        }
    }

    #[test]
    fn entries_are_merged_one_by_one_and_none_is_added() {
        let copy = json!({"one": entry(3), "other": entry(20), "added": entry(30)});
        let user = json!({"one": entry(2), "other": entry(21)});
        assert_eq!(merged(copy.clone(), user), json!({"one": entry(3), "other": entry(21)}));
        assert_eq!(merged(copy, json!({})), json!({}));
    }

    #[test]
    fn another_format_is_taken_whole_unless_the_user_has_changed_it() {
        for (copy, user, wanted) in [("new", "old", "new"), ("new", "own", "own"), ("\n", "old", "old")] {
            assert_eq!(History::default().merge(b"old", copy.as_bytes(), user.as_bytes()), wanted.as_bytes());
        }
    }
}
