//! An OAuth server whose refresh tokens work once, and made-up logins at it.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::Request;
use crate::model::read_request;

/// How many seconds a new access token lasts.
const LIFE: u64 = 8 * 60 * 60;

/// A program whose way of keeping a login is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Codex,
    Claude,
    OpenCode,
}

impl Vendor {
    /// From the top of the home folder.
    pub fn login_file(self) -> &'static str {
        match self {
            Self::Codex => ".codex/auth.json",
            Self::Claude => ".claude/.credentials.json",
            Self::OpenCode => ".local/share/opencode/auth.json",
        }
    }

    /// The names of a login's entry, and in that of its access token, refresh token and time of expiry.
    pub fn fields(self) -> [&'static str; 4] {
        match self {
            Self::Codex => ["tokens", "access_token", "refresh_token", ""],
            Self::Claude => ["claudeAiOauth", "accessToken", "refreshToken", "expiresAt"],
            Self::OpenCode => ["xai", "access", "refresh", "expires"],
        }
    }
}

/// Each renewal voids both of the tokens before it. It serves for as long as the process lives.
#[derive(Clone)]
pub struct TokenServer {
    address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    /// The one that is valid.
    access: Option<String>,
    renewals: usize,
    refusals: usize,
    is_holding: bool,
}

pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Codex reads the account and the time of expiry from it.
fn web_token(serial: usize, expiry: u64) -> String {
    let account =
        json!({"chatgpt_account_id": "account", "chatgpt_user_id": "user", "chatgpt_plan_type": "pro"});
    let claims = json!({"jti": serial, "exp": expiry, "https://api.openai.com/auth": account});
    let parts = [json!({"alg": "none"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    parts.join(".") + ".unsigned"
}

fn refresh_token(serial: usize) -> String {
    format!("made-up-refresh-token-{serial:04}")
}

impl TokenServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port on loopback is free");
        let server = Self { address: listener.local_addr().expect("it is bound"), shared: Arc::default() };
        let own = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let own = own.clone();
                thread::spawn(move || own.serve(&stream));
            }
        });
        server
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The content of a login file, whose access token lasts for so many seconds or has expired.
    pub fn log_in(&self, vendor: Vendor, life: Option<u64>) -> Value {
        let mut state = self.state();
        let expiry = life.map_or(now() - 60, |life| now() + life);
        let access = web_token(state.renewals, expiry);
        let refresh = refresh_token(state.renewals);
        state.access = life.map(|_| access.clone());
        let (mut login, [entry, access_name, refresh_name, _]) = (json!({}), vendor.fields());
        login[entry] = match vendor {
            Vendor::Codex => {
                login["last_refresh"] = json!("2026-01-01T00:00:00Z");
                json!({"id_token": access, "account_id": "account"})
            }
            Vendor::Claude => {
                json!({"expiresAt": expiry * 1000, "scopes": ["user:inference", "user:profile"]})
            }
            Vendor::OpenCode => json!({"type": "oauth", "expires": expiry * 1000}),
        };
        (login[entry][access_name], login[entry][refresh_name]) = (json!(access), json!(refresh));
        login
    }

    /// Whether a model request carries the valid access token.
    pub fn accepts(&self, request: &Request) -> bool {
        let sent = request.headers.get("authorization").and_then(|value| value.strip_prefix("Bearer "));
        sent.is_some() && sent == self.state().access.as_deref()
    }

    /// Whether a login file holds the refresh token that is not spent.
    pub fn is_current(&self, login: &str) -> bool {
        login.contains(&refresh_token(self.renewals()))
    }

    /// Voids the access token before its time.
    pub fn revoke(&self) {
        self.state().access = None;
    }

    /// While it holds, a renewal spends the token and is not answered.
    pub fn hold(&self, is_holding: bool) {
        self.state().is_holding = is_holding;
        self.shared.1.notify_all();
    }

    pub fn renewals(&self) -> usize {
        self.state().renewals
    }

    /// How often it was sent a token that was spent, or none.
    pub fn refusals(&self) -> usize {
        self.state().refusals
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let (path, _, body) = read_request(&mut BufReader::new(stream))?;
        let mut state = self.state();
        let (status, answer) = if !path.ends_with("/token") {
            (404, json!({}))
        } else if body.contains(&refresh_token(state.renewals)) {
            state.renewals += 1;
            let access = web_token(state.renewals, now() + LIFE);
            let refresh = refresh_token(state.renewals);
            state.access = Some(access.clone());
            state =
                self.shared.1.wait_while(state, |it| it.is_holding).unwrap_or_else(PoisonError::into_inner);
            let scope = "user:inference user:profile";
            (
                200,
                json!({"access_token": access, "refresh_token": refresh, "expires_in": LIFE, "scope": scope}),
            )
        } else {
            state.refusals += 1;
            (400, json!({"error": "invalid_grant"}))
        };
        drop(state);
        let answer = answer.to_string();
        let headers = "connection: close\r\ncontent-type: application/json";
        let head =
            format!("HTTP/1.1 {status} Tokens\r\n{headers}\r\ncontent-length: {}\r\n\r\n", answer.len());
        stream.write_all((head + &answer).as_bytes())
    }
}
