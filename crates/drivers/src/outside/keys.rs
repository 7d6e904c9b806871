//! Which key variables an agent gets. A key that is set for other programs is never billed in a login's place.

use std::path::Path;

use tenon_agent::config::DriverName;

use super::{AgentSetup, known_agents};

/// The variable that many programs read, and that this agent prefers to its login or can be told to use.
fn shared(setup: &AgentSetup) -> Option<&'static str> {
    match setup.program.fields.driver {
        DriverName::Claude => Some("ANTHROPIC_API_KEY"),
        DriverName::Codex => Some("OPENAI_API_KEY"),
        DriverName::Acp | DriverName::Native => None,
    }
}

/// The [`shared`] variable, if it is set and the login is to be used instead. It blocks.
pub(super) fn passed_over(setup: &AgentSetup) -> Option<&'static str> {
    let name = shared(setup)?;
    let fields = &setup.program.fields;
    let is_named = fields.keys.iter().any(|key| key == name) || fields.env.contains_key(name);
    (setup.variable(name).is_some() && !is_named && has_login(setup)).then_some(name)
}

/// One that has died counts too: the user is to hear of that, and not to be billed.
fn has_login(setup: &AgentSetup) -> bool {
    let known = known_agents::of(&setup.program);
    let mut logins = known.logins(setup).into_iter().map(|login| login.source);
    if setup.program.fields.driver == DriverName::Codex {
        let settings = known.source(setup, Path::new(".codex/config.toml"));
        let settings = settings.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        return logins.next().is_some_and(|file| file.is_file())
            || setup.variable("CODEX_ACCESS_TOKEN").is_some()
            || settings.lines().any(names_the_keyring);
    }
    let has = |field: &str| {
        known.excerpt(setup).is_some_and(|(_, state)| state.get(field).is_some_and(|it| !it.is_null()))
    };
    logins.any(|file| known_agents::read_login(&file).get("claudeAiOauth").is_some_and(|login| login.is_object()))
        || setup.variable("CLAUDE_CODE_OAUTH_TOKEN").is_some()
        || has("primaryApiKey")
        // There the tokens are in the keychain.
        || cfg!(target_os = "macos") && has("oauthAccount")
}

fn names_the_keyring(line: &str) -> bool {
    let mut words = line.split(|letter: char| !letter.is_alphanumeric() && !"_#".contains(letter));
    let mut next = || words.find(|word| !word.is_empty());
    next() == Some("cli_auth_credentials_store") && matches!(next(), Some("auto" | "keyring"))
}

/// The key that Codex is to be given, since its `app-server` reads none from the environment. It blocks.
pub(super) fn for_codex(setup: &AgentSetup) -> Option<String> {
    let shared = || setup.variable(shared(setup).filter(|_| passed_over(setup).is_none())?);
    setup.variable("CODEX_API_KEY").or_else(shared).map(String::from)
}
