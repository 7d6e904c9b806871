//! Why a server could not be reached, or did not answer.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use rmcp::transport::auth::WWWAuthenticateParams;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde::Serialize;
use tenon_types::log::debug;
use tenon_types::{Code, Fault, Secrets, text};
use url::Url;

use super::names;

pub(super) const UNAVAILABLE: Code = Code::new("mcp_unavailable");
pub(super) const LOGIN_REQUIRED: Code = Code::new("mcp_login_required");
/// The server answered with an error.
pub(super) const REFUSED: Code = Code::new("mcp_error");
pub(super) const TIMED_OUT: Code = Code::new("mcp_timeout");
pub(super) const LOST: Code = Code::new("mcp_connection_lost");
pub(super) const INVALID_RESPONSE: Code = Code::new("mcp_invalid_response");

const STDERR: &str = "Its stderr says:";

/// The steps of a start, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum McpPhase {
    Configuration,
    /// Starting the process.
    Spawn,
    Connect,
    Authorization,
    Initialize,
    /// Listing the tools.
    Tools,
}

/// A start that failed. Secrets are masked in it.
#[derive(Clone, Debug, Serialize)]
pub struct McpFailure {
    pub phase: McpPhase,
    #[serde(rename = "error")]
    pub fault: Fault,
    /// The end of what the process wrote there.
    pub stderr: String,
    /// The server's `WWW-Authenticate` header.
    #[serde(skip)]
    pub(super) challenge: Option<String>,
    /// The server answered, so it may speak another edition of the protocol.
    #[serde(skip)]
    pub(super) was_refused: bool,
    /// The fault has passed through a [`FaultWriter`].
    #[serde(skip)]
    pub(super) is_worded: bool,
}

impl McpFailure {
    pub(super) fn new(phase: McpPhase, cause: impl Into<String>) -> Self {
        let fault = Fault::new(UNAVAILABLE, cause);
        Self { phase, fault, stderr: String::new(), challenge: None, was_refused: false, is_worded: false }
    }

    pub(super) fn unauthorized(challenge: Option<&str>) -> Self {
        let failure = Self::new(McpPhase::Authorization, "");
        Self { fault: needs_login(challenge), challenge: challenge.map(String::from), ..failure }
    }

    /// Of the first request over HTTP, or of the first write to a process.
    pub(super) fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let Some(http) = find::<StreamableHttpError<reqwest::Error>>(error) else {
            return Self::new(McpPhase::Initialize, "it ended before it answered");
        };
        match http {
            _ if let Some(challenge) = http.auth_challenge() => Self::unauthorized(Some(challenge)),
            StreamableHttpError::UnexpectedServerResponse(words) if words.starts_with("HTTP 401") => {
                Self::unauthorized(None)
            }
            StreamableHttpError::Client(error) if error.status().is_some_and(|status| status == 401) => {
                Self::unauthorized(None)
            }
            StreamableHttpError::Client(error) if !error.is_status() => {
                Self::new(McpPhase::Connect, cause(http))
            }
            StreamableHttpError::Auth(_) => Self::new(McpPhase::Authorization, cause(http)),
            _ => Self { was_refused: true, ..Self::new(McpPhase::Initialize, cause(http)) },
        }
    }
}

impl From<McpFailure> for Fault {
    fn from(McpFailure { mut fault, stderr, .. }: McpFailure) -> Self {
        // A stack trace often follows the cause.
        let is_cause = |line: &&str| line.to_lowercase().contains("error") && !line.trim().starts_with("at ");
        let telling = stderr.lines().rfind(is_cause).or(stderr.lines().next_back());
        if let Some(line) = telling.filter(|_| !fault.message.contains(STDERR)) {
            fault.message += &format!(". {STDERR} {}", text::line(line, 300));
        }
        fault
    }
}

fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|error| error.downcast_ref())
}

/// An error and its causes on one line, uncut, and without any URL: that may hold a key.
pub(super) fn cause(error: &(dyn Error + 'static)) -> String {
    let start: &dyn Error = match find(error) {
        Some(StreamableHttpError::<reqwest::Error>::Client(inner)) => inner,
        Some(StreamableHttpError::UnexpectedServerResponse(words)) => return words.to_string(),
        Some(http) => http,
        None => error,
    };
    let mut line = String::new();
    for error in std::iter::successors(Some(start), |error| (*error).source()) {
        let words = error.to_string();
        let words = words.split(" for url (").next().unwrap_or_default();
        if !line.contains(words) {
            line += &format!("{}{words}", if line.is_empty() { "" } else { ": " });
        }
    }
    line
}

/// Awaits an HTTP request, and logs how it went. Only the origin is named, since many servers have a key in
/// their path.
pub(super) async fn logged<T, E: Error + 'static>(
    method: &str,
    url: &str,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let started = Instant::now();
    let outcome = request.await;
    debug!(
        "{method} {}: {} after {:.0?}",
        Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default(),
        outcome.as_ref().map_or_else(|error| cause(error), |_| "answered".into()),
        started.elapsed(),
    );
    outcome
}

/// Its hint ends the command `tenon mcp login NAME`.
pub(super) fn needs_login(challenge: Option<&str>) -> Fault {
    let asked = challenge.zip(Url::parse("https://server.invalid").ok());
    let asked = asked.map(|(challenge, base)| WWWAuthenticateParams::parse(challenge, &base));
    match asked.filter(WWWAuthenticateParams::is_insufficient_scope).and_then(|asked| asked.scope) {
        Some(scopes) => {
            let is_safe =
                |scope: &&str| scope.chars().all(|it| it.is_ascii_alphanumeric() || "_-.:/".contains(it));
            let flags = scopes.split(' ').filter(is_safe).take(32).map(|scope| format!(" --scope={scope}"));
            Fault::new(LOGIN_REQUIRED, "it wants more than the login allowed").hint(flags.collect::<String>())
        }
        None => Fault::new(LOGIN_REQUIRED, "it wants a login"),
    }
}

/// Words a server's faults: with its name and a remedy, on one line, and with none of its values.
pub(super) struct FaultWriter {
    pub name: String,
    /// All values of its headers and variables.
    pub values: Arc<Secrets>,
    pub secrets: Arc<Secrets>,
}

impl FaultWriter {
    pub fn mask(&self, words: &str) -> String {
        self.values.mask(&self.secrets.mask(words)).into_owned()
    }

    pub fn tell(&self, Fault { code, message, hint, .. }: Fault) -> Fault {
        let name = match self.name.chars().all(names::is_plain) {
            true => self.name.clone(),
            false => format!("'{}'", self.name.replace('\'', r"'\''")),
        };
        let hint = match hint {
            flags if code == LOGIN_REQUIRED => {
                Some(format!("Run `tenon mcp login {name}{}`.", flags.unwrap_or_default()))
            }
            None if code == UNAVAILABLE => Some(format!("`tenon mcp inspect {name}` shows more.")),
            hint => hint,
        };
        let message = format!("MCP server {name}: {}", text::line(&self.mask(&message), 2000));
        Fault { hint, ..Fault::new(code, message) }
    }
}
