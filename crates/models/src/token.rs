//! A key that a command of the user's prints, and that expires.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use tenon_types::{Category, ModelError, Secret, Secrets, lock, log, text};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

/// For a token that does not say when it expires.
const LIFETIME: Duration = Duration::from_secs(300);
/// A token is renewed this long before it expires, but is used for at least as long.
const MARGIN: Duration = Duration::from_secs(30);
const COMMAND_WAIT: Duration = Duration::from_secs(60);
const OUTPUT_LIMIT: usize = 64 << 10;

/// A shell command, and the last token that it printed.
pub struct TokenCommand {
    command: String,
    cwd: PathBuf,
    env: Vec<(OsString, OsString)>,
    /// With the time until which it is used: by the wall clock, which goes on while the machine sleeps.
    last: Mutex<Option<(Secret, SystemTime)>>,
    running: tokio::sync::Mutex<()>,
}

impl fmt::Debug for TokenCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenCommand(…)")
    }
}

impl TokenCommand {
    pub fn new(command: String, cwd: PathBuf, env: Vec<(OsString, OsString)>) -> Self {
        Self { command, cwd, env, last: Mutex::default(), running: tokio::sync::Mutex::default() }
    }

    pub fn last_token(&self) -> Option<Secret> {
        lock(&self.last).as_ref().map(|(token, _)| token.clone())
    }

    /// Gets the token that the next request needs, so that it is masked from now on.
    pub async fn prepare(&self) {
        // The request reports a failure, and has fallbacks.
        let _ = self.token(None).await;
    }

    /// The last token, unless that has expired or is the one that the server `refused`.
    pub(crate) async fn token(&self, refused: Option<&Secret>) -> Result<Secret, ModelError> {
        let _running = self.running.lock().await;
        let last = lock(&self.last).clone();
        if let Some((token, until)) = last
            && SystemTime::now() < until
            && Some(&token) != refused
        {
            return Ok(token);
        }
        let printed = timeout(COMMAND_WAIT, self.run()).await;
        let token = printed.unwrap_or_else(|_| Err(format!("did not end within {COMMAND_WAIT:?}")));
        let token = token.map_err(|problem| ModelError {
            hint: Some("Run it yourself: it must print the token alone, without asking anything.".into()),
            ..ModelError::new(Category::Access, format!("The command of `credentialRef` {problem}"))
        })?;
        let mut secrets = Secrets::default();
        secrets.add_provider_key("API_KEY", &token);
        log::add_to_masks(&secrets);
        let now = SystemTime::now();
        let left = expiry(&token).map(|end| end.duration_since(now).unwrap_or_default());
        let lifetime = left.map_or(LIFETIME, |left| left.saturating_sub(MARGIN).max(MARGIN));
        *lock(&self.last) = Some((token.clone(), now + lifetime));
        Ok(token)
    }

    /// An error never repeats the standard output, which may hold the token.
    async fn run(&self) -> Result<Secret, String> {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.command).current_dir(&self.cwd).env_clear().envs(self.env.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| format!("cannot start: {error}"))?;
        let (printed, complaint) = tokio::join!(read(child.stdout.take()), read(child.stderr.take()));
        let status = child.wait().await.map_err(|error| format!("cannot be waited for: {error}"))?;
        let token = printed.trim_start_matches('\u{feff}').trim();
        if printed.len() > OUTPUT_LIMIT {
            return Err(format!("printed more than {} KiB", OUTPUT_LIMIT >> 10));
        }
        if !status.success() {
            let mut secrets = Secrets::default();
            secrets.add_provider_key("KEY", &Secret::new(token));
            let complaint = text::line(&secrets.mask(&text::plain(&complaint)), 500);
            return Err(format!("failed ({status}): {complaint}").trim_end_matches([':', ' ']).into());
        }
        match token {
            "" => Err("printed nothing".into()),
            _ if token.contains(char::is_whitespace) => Err("printed more than one word".into()),
            _ => Ok(Secret::new(token)),
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // The exit status tells whether the command worked.
        let _ = pipe.take(OUTPUT_LIMIT as u64 + 1).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// When a JSON Web Token expires. `None` for any other token.
pub(crate) fn expiry(token: &Secret) -> Option<SystemTime> {
    let claims = URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}
