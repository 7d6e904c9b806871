//! Carries an earlier caller's keys over to a later one, so that no key meets another caller's route.

use std::collections::{BTreeMap, BTreeSet};

use tenon_agent::Environment;

/// The endings of the variables that say where a vendor's keys are sent.
const ROUTES: &[&str] = &["_BASE_URL", "_CUSTOM_HEADERS"];
const KEYS: &[&str] = &["_KEY", "_TOKEN"];

/// Gives `later` those of `names` that only `earlier` has, each with its route. One is left out if `later` has
/// another route for its vendor, or has none and uses that vendor: by a key, or by one of its `models`.
pub(crate) fn keep(names: &[String], earlier: &Environment, later: &mut Environment, models: &[String]) {
    let mut kept = BTreeMap::new();
    for name in names.iter().filter(|name| later.get(name).is_none()) {
        let Some(value) = earlier.get(name) else { continue };
        let vendor = vendor_of(name);
        let old = variables(earlier, &vendor, ROUTES);
        let new = variables(later, &vendor, ROUTES);
        let is_in_use = !variables(later, &vendor, KEYS).is_empty()
            || names
                .iter()
                .filter(|it| later.get(it).is_some())
                .chain(models)
                .any(|it| vendor_of(it) == vendor);
        if old == new || new.is_empty() && !is_in_use {
            kept.extend(
                old.difference(&new).copied().chain([(&**name, value)]).map(|(a, b)| (a.into(), b.into())),
            );
        }
    }
    later.variables.retain(|(name, _)| !kept.contains_key(name));
    later.variables.extend(kept);
}

/// By the first word of a variable's or a model's name.
fn vendor_of(name: &str) -> String {
    match &*name.split(['_', '/', ':']).next().unwrap_or_default().to_ascii_uppercase() {
        "CLAUDE" => "ANTHROPIC".into(),
        "CODEX" => "OPENAI".into(),
        word => word.into(),
    }
}

/// Those that are set, name the vendor in any word and have one of these endings.
fn variables<'a>(
    environment: &'a Environment,
    vendor: &str,
    endings: &[&str],
) -> BTreeSet<(&'a str, &'a str)> {
    let names = environment.variables.iter().filter_map(|(name, _)| name.to_str());
    names
        .filter(|name| endings.iter().any(|ending| name.ends_with(ending)))
        .filter(|name| name.split('_').any(|word| vendor_of(word) == vendor))
        .filter_map(|name| Some((name, environment.get(name)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands for `ANTHROPIC_`.
    fn environment(text: &str) -> Environment {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        let variables = pairs.map(|(name, value)| (name.replace('@', "ANTHROPIC_").into(), value.into()));
        Environment { variables: variables.collect(), current_dir: "/".into() }
    }

    #[test]
    fn a_key_and_its_route_come_from_one_caller() {
        let names = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY", "DB"].map(String::from);
        let gateway = "@AUTH_TOKEN=old @BASE_URL=gate @CUSTOM_HEADERS=team";
        for (earlier, later, model, wanted) in [
            (gateway, "", "openai/one", gateway),
            (gateway, "@BASE_URL=", "fake", gateway),
            (gateway, "@BASE_URL=gate @CUSTOM_HEADERS=team", "fake", gateway),
            (gateway, "@BASE_URL=other", "fake", "@BASE_URL=other"),
            (gateway, "@API_KEY=new", "fake", "@API_KEY=new"),
            (gateway, "OWN=new", "anthropic/one", "OWN=new"),
            ("@API_KEY=old DB=1", "@BASE_URL=gate", "fake", "@BASE_URL=gate DB=1"),
            ("CODEX_API_KEY=old OPENAI_BASE_URL=gate", "", "fake", "CODEX_API_KEY=old OPENAI_BASE_URL=gate"),
        ] {
            let mut merged = environment(later);
            keep(&names, &environment(earlier), &mut merged, &[model.into()]);
            merged.variables.sort();
            assert_eq!(merged.variables, environment(wanted).variables, "{earlier}, then {later}");
        }
    }
}
