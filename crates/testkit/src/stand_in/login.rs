//! A login, read, locked, renewed and saved as the real agents were seen to do it.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{peers, text};
use crate::Vendor;
use crate::tokens::now;

const RETRY: Duration = Duration::from_millis(100);

/// A test uses one too, as a session of the user's own.
#[derive(Clone)]
pub struct Login {
    pub vendor: Vendor,
    pub home: PathBuf,
    /// The address of the token server.
    pub server: String,
}

impl Login {
    fn file(&self) -> PathBuf {
        self.home.join(self.vendor.login_file())
    }

    fn read(&self) -> Value {
        fs::read(self.file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    fn access_in(&self, login: &Value) -> String {
        let [entry, access, ..] = self.vendor.fields();
        text(&login[entry][access]).into()
    }

    /// The token for the stand-in's next request. Codex keeps it until it is refused.
    pub(super) fn token(&self, refused: Option<&str>) -> io::Result<String> {
        static KEPT: Mutex<Option<String>> = Mutex::new(None);
        fs::write("asks", "")?;
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let token = match (self.vendor, kept.take(), refused) {
            (Vendor::Codex, None, _) => self.access_at_start()?,
            (Vendor::Codex, Some(token), None) => token,
            _ => self.access(refused)?,
        };
        Ok(kept.insert(token).clone())
    }

    fn access_at_start(&self) -> io::Result<String> {
        let token = self.access_in(&self.read());
        let claims = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
        if claims["exp"].as_u64().is_some_and(|time| time <= now()) {
            self.access(Some(&token))
        } else {
            Ok(token)
        }
    }

    /// The access token, renewed if it has expired or is the one that was `refused`.
    pub fn access(&self, refused: Option<&str>) -> io::Result<String> {
        let (login, [entry, .., expiry]) = (self.read(), self.vendor.fields());
        let old = self.access_in(&login);
        let has_expired = login[entry][expiry].as_u64().is_some_and(|time| time <= now() * 1000);
        if !has_expired && refused != Some(&old) {
            return Ok(old);
        }
        let renew_if_unchanged = || match self.read() {
            login if self.access_in(&login) == old => self.renew(login),
            login => Ok(self.access_in(&login)),
        };
        match self.vendor {
            Vendor::Codex | Vendor::OpenCode => self.renew(login),
            Vendor::Claude => {
                let locks = [".claude/.oauth_refresh.lock", ".claude.lock"].map(|name| self.home.join(name));
                loop {
                    if fs::create_dir(&locks[0]).is_ok() {
                        let renewed = fs::create_dir(&locks[1]).map(|()| renew_if_unchanged());
                        locks[..1 + usize::from(renewed.is_ok())]
                            .iter()
                            .rev()
                            .try_for_each(fs::remove_dir)?;
                        if let Ok(renewed) = renewed {
                            return renewed;
                        }
                    }
                    std::thread::sleep(RETRY);
                    if let Some(new) = Some(self.access_in(&self.read())).filter(|new| *new != old) {
                        return Ok(new);
                    }
                }
            }
        }
    }

    fn renew(&self, mut login: Value) -> io::Result<String> {
        let [entry, access, refresh, expiry] = self.vendor.fields();
        let request = json!({"refresh_token": login[entry][refresh]}).to_string();
        let answer = peers::post(&self.server, "/oauth/token", "", &request);
        let is_refused = !answer["status"].is_null();
        if !is_refused || self.vendor == Vendor::Claude {
            login[entry][access] = json!(text(&answer["access_token"]));
            login[entry][refresh] = json!(text(&answer["refresh_token"]));
            if let Some(time) = login[entry].get_mut(expiry) {
                *time = json!(answer["expires_in"].as_u64().map_or(0, |life| (now() + life) * 1000));
            }
            self.save(&login)?;
        }
        if is_refused { Err(io::Error::other("Token refresh failed")) } else { Ok(self.access_in(&login)) }
    }

    pub(super) fn save(&self, login: &Value) -> io::Result<()> {
        let file = match self.vendor {
            Vendor::OpenCode => return fs::write(self.file(), login.to_string()),
            Vendor::Codex => self.file().canonicalize().unwrap_or(self.file()),
            Vendor::Claude => self.file(),
        };
        let temporary = file.with_extension("new");
        fs::write(&temporary, login.to_string()).and_then(|()| fs::rename(temporary, file))
    }
}
