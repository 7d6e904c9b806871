//! How the agents that Tenon knows renew their logins, and a turn's part in that. The sandbox does the rest.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::Value;
use tenon_agent::config::DriverName;
use tenon_host::tool::blocking;
use tenon_sandbox::{Claim, Locks, Login, RenewsOn, UserPath};
use tenon_types::log::OrWarn;
use tenon_types::{Fault, Object};
use tokio::time::{Instant, sleep};

use super::{AgentSetup, known_agents};

/// Codex renews a token this long before it expires, or at this age if that is not known.
const CODEX_EARLY: Duration = Duration::from_mins(5);
const CODEX_AGE: Duration = Duration::from_hours(8 * 24);
/// How long a session that has spent the refresh token may take to save the new one.
const SAVING: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

/// The user's logins at one time.
#[derive(PartialEq)]
pub(super) struct LoginSnapshot(Vec<Object>);

impl LoginSnapshot {
    pub async fn take(setup: &Arc<AgentSetup>) -> Result<Self, Fault> {
        let setup = Arc::clone(setup);
        blocking(move || {
            let logins = known_agents::of(&setup.program).logins(&setup);
            Self(logins.iter().map(|login| known_agents::read_login(&login.source)).collect())
        })
        .await
    }

    /// Whether an agent that started with these, and was refused, would now get others.
    pub async fn is_superseded(&self, setup: &Arc<AgentSetup>) -> Result<bool, Fault> {
        let started = Instant::now();
        let is_renewable = self.0.iter().any(has_refresh_token);
        loop {
            let present = Self::take(setup).await?;
            // A file that is being written in place reads as empty.
            if present.0.iter().zip(&self.0).any(|(now, before)| now != before && !now.is_empty()) {
                return Ok(true);
            } else if !is_renewable || started.elapsed() >= SAVING {
                return Ok(false);
            }
            sleep(PAUSE).await;
        }
    }
}

fn has_refresh_token(login: &Object) -> bool {
    login.iter().any(|(name, value)| match value.as_object() {
        Some(entry) => has_refresh_token(entry),
        None => name.starts_with("refresh") && value.as_str().is_some_and(|token| !token.is_empty()),
    })
}

/// The agent's logins, with the terms on which it gets them. It blocks.
pub(super) fn logins(setup: &AgentSetup) -> Vec<Login> {
    known_agents::of(&setup.program).logins(setup).into_iter().map(|file| login_terms(setup, file)).collect()
}

fn login_terms(setup: &AgentSetup, file: UserPath) -> Login {
    let is_own = known_agents::of(&setup.program).login.is_some_and(|own| file.place == Path::new(own));
    let (locks, renews_on) = match setup.program.fields.driver {
        DriverName::Codex if is_own => {
            let is_due =
                codex_due(&known_agents::read_login(&file.source)).is_some_and(|due| due <= Timestamp::now());
            (Locks::File { write: lock_of(&file.source) }, is_due.then_some(RenewsOn::NextRead))
        }
        DriverName::Claude if is_own => {
            let beside = |name| UserPath {
                place: file.place.with_file_name(name),
                source: file.source.with_file_name(name),
            };
            let second = UserPath { place: ".claude.lock".into(), source: lock_of(&beside("").source) };
            let first = beside(".oauth_refresh.lock");
            let write = beside(".storage-write.lock").source;
            (Locks::Folders { first, second, write }, None)
        }
        _ => (Locks::None, None),
    };
    Login { file, locks, renews_on }
}

/// Waits for the turn of an agent that has no sandbox, if it will renew its login as it starts. It blocks.
pub(super) fn claim_at_start(setup: &AgentSetup) -> Option<Claim> {
    let Login { file, renews_on, .. } = logins(setup).into_iter().next()?;
    renews_on?.claim(file.source)
}

/// The lock that is named after what a path leads to.
fn lock_of(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.into()).with_added_extension("lock")
}

fn codex_due(login: &Object) -> Option<Timestamp> {
    let token = login.get("tokens")?["access_token"].as_str()?;
    let expiry = || {
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
        Timestamp::from_second(claims["exp"].as_i64()?).ok()?.checked_sub(CODEX_EARLY).ok()
    };
    expiry().or_else(|| {
        login.get("last_refresh")?.as_str()?.parse::<Timestamp>().ok()?.checked_add(CODEX_AGE).ok()
    })
}

/// Tells the sandbox when an agent that has started, and takes no lock, will renew its login. Without
/// a sandbox, it waits for the agent's turn if that is now.
pub(super) async fn announce(
    setup: &Arc<AgentSetup>,
    model: Option<&str>,
    has_own_home: bool,
) -> Result<Option<Claim>, Fault> {
    let renews_on = match model.and_then(|model| model.split_once('/')) {
        // From now on it reads its login only when the token is due or was refused.
        _ if setup.program.fields.driver == DriverName::Codex => RenewsOn::EachRead,
        // It reads it for each request, and renews only the entry of the model's provider.
        Some((provider, _)) if known_agents::is_opencode(&setup.program) => {
            let minutes = match provider {
                "gitlab" => 5,
                "snowflake-cortex" | "xai" => 2,
                _ => 0,
            };
            RenewsOn::Expiry { pointer: format!("/{provider}/expires"), early: Duration::from_mins(minutes) }
        }
        _ => return Ok(None),
    };
    let setup = Arc::clone(setup);
    blocking(move || {
        let own = known_agents::of(&setup.program).logins(&setup).into_iter().next();
        let login = own.filter(|login| has_refresh_token(&known_agents::read_login(&login.source)))?;
        if !has_own_home {
            return renews_on.claim(login.source);
        }
        // If it fails, a turn that loses the race to renew still goes on with the winner's token.
        renews_on.announce(&setup.home, &login.place).or_warn("announce a login's renewal");
        None
    })
    .await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn codex_renews_by_its_tokens_expiry_or_else_by_its_age() {
        let due = |token: &str| {
            let login = json!({"tokens": {"access_token": token}, "last_refresh": "2026-01-01T00:00:00.5Z"});
            codex_due(login.as_object().unwrap()).unwrap().to_string()
        };
        let claims = BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 3600}"#);
        assert_eq!(due(&format!("header.{claims}.signature")), "1970-01-01T00:55:00Z");
        assert_eq!(due("opaque"), "2026-01-09T00:00:00.5Z");
    }
}
