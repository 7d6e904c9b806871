//! Which key variables an agent gets. A key that is set for other programs is never billed in a login's place.

use std::path::Path;

use tenon_agent::config::DriverName;

use super::{Post, habits};

/// The variable that many programs read, and that this agent prefers to its login or can be told to use.
fn shared(post: &Post) -> Option<&'static str> {
    match post.program.fields.driver {
        DriverName::Claude => Some("ANTHROPIC_API_KEY"),
        DriverName::Codex => Some("OPENAI_API_KEY"),
        DriverName::Acp | DriverName::Native => None,
    }
}

/// The [`shared`] variable, if it is set and the login is to be used instead. It blocks.
pub(super) fn passed_over(post: &Post) -> Option<&'static str> {
    let (name, fields) = (shared(post)?, &post.program.fields);
    let is_named = fields.keys.iter().any(|key| key == name) || fields.env.contains_key(name);
    (post.variable(name).is_some() && !is_named && has_login(post)).then_some(name)
}

/// One that has died counts too: the user is to hear of that, and not to be billed.
fn has_login(post: &Post) -> bool {
    let habits = habits::of(&post.program);
    let mut logins = habits.logins(post).into_iter().map(|login| login.source);
    if post.program.fields.driver == DriverName::Codex {
        let settings = habits.source(post, Path::new(".codex/config.toml"));
        let settings = settings.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        return logins.next().is_some_and(|file| file.is_file())
            || post.variable("CODEX_ACCESS_TOKEN").is_some()
            || settings.lines().any(names_the_keyring);
    }
    let has = |field: &str| {
        habits.excerpt(post).is_some_and(|(_, state)| state.get(field).is_some_and(|it| !it.is_null()))
    };
    logins.any(|file| habits::read_login(&file).get("claudeAiOauth").is_some_and(|login| login.is_object()))
        || post.variable("CLAUDE_CODE_OAUTH_TOKEN").is_some()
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
pub(super) fn for_codex(post: &Post) -> Option<String> {
    let shared = || post.variable(shared(post).filter(|_| passed_over(post).is_none())?);
    post.variable("CODEX_API_KEY").or_else(shared).map(String::from)
}
