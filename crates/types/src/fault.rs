//! The one shape of a failure, for models, people and scripts.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A stable name for a kind of failure. The set is open, because other hosts bring their own codes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Code(Cow<'static, str>);

impl Code {
    pub const CHECK_FAILED: Self = Self::new("check_failed");
    /// Whether input reached an agent cannot be proved.
    pub const DELIVERY_UNKNOWN: Self = Self::new("delivery_unknown");
    pub const INVALID_INPUT: Self = Self::new("invalid_input");
    pub const NETWORK_REQUIRED: Self = Self::new("network_required");
    /// The system has no process, descriptor or memory to spare.
    pub const OUT_OF_RESOURCES: Self = Self::new("out_of_resources");
    pub const PERMISSION_DENIED: Self = Self::new("permission_denied");
    pub const RECORDING_FAILED: Self = Self::new("recording_failed");
    /// The process ended while the call's subagent worked, which goes on in the next turn.
    pub const SUBAGENT_INTERRUPTED: Self = Self::new("subagent_interrupted");
    pub const TOOL_CANCELLED: Self = Self::new("tool_cancelled");
    pub const TOOL_EXCEPTION: Self = Self::new("tool_exception");
    /// The process ended before the call took effect.
    pub const TOOL_INTERRUPTED: Self = Self::new("tool_interrupted");
    /// Whether the call took effect cannot be proved.
    pub const UNKNOWN_OUTCOME: Self = Self::new("unknown_outcome");
    /// Work cannot go on until someone has looked at what such a call did.
    pub const UNKNOWN_EFFECTS: Self = Self::new("unknown_effects");
    pub const UNKNOWN_ROLE: Self = Self::new("unknown_role");
    pub const UNKNOWN_TOOL: Self = Self::new("unknown_tool");
    pub const USAGE: Self = Self::new("usage");
    pub const CANCELLED: Self = Self::new("cancelled");
    pub const COMMAND_FAILED: Self = Self::new("command_failed");
    pub const CONFIRMATION_REQUIRED: Self = Self::new("confirmation_required");
    pub const CONTROLLER_UNAVAILABLE: Self = Self::new("controller_unavailable");
    pub const COST_LIMIT_EXCEEDED: Self = Self::new("cost_limit_exceeded");
    pub const EMPTY_REPLY: Self = Self::new("empty_reply");
    pub const INTERNAL_ERROR: Self = Self::new("internal_error");
    pub const INTERRUPTED: Self = Self::new("interrupted");
    pub const INVALID_CONFIGURATION: Self = Self::new("invalid_configuration");
    pub const INVALID_CURSOR: Self = Self::new("invalid_cursor");
    pub const IO_ERROR: Self = Self::new("io_error");
    pub const MCP_LOGIN_FAILED: Self = Self::new("mcp_login_failed");
    pub const MODEL_REFUSED: Self = Self::new("model_refused");
    pub const NO_PROGRESS: Self = Self::new("no_progress");
    pub const NOT_FOUND: Self = Self::new("not_found");
    pub const OUTPUT_LIMIT: Self = Self::new("output_limit");
    pub const SANDBOX_UNAVAILABLE: Self = Self::new("sandbox_unavailable");
    pub const SESSION_BUSY: Self = Self::new("session_busy");
    pub const SESSION_NOT_FOUND: Self = Self::new("session_not_found");
    pub const STEP_LIMIT_EXCEEDED: Self = Self::new("step_limit_exceeded");
    pub const STORE_NOT_FOUND: Self = Self::new("store_not_found");
    pub const TOKEN_LIMIT_EXCEEDED: Self = Self::new("token_limit_exceeded");
    pub const TURN_NOT_FOUND: Self = Self::new("turn_not_found");
    pub const UNKNOWN_OPERATION: Self = Self::new("unknown_operation");

    /// For the codes that only one place raises and none looks for.
    pub const fn new(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Code {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

/// What went wrong, and what to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub code: Code,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<Circumstances>>,
}

/// How a team's agent failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Circumstances {
    pub phase: Phase,
    /// Whether it had taken the turn's input.
    pub accepted: bool,
    /// The failure in its own format, if it sent one.
    pub payload: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Its program or its conversation was being opened.
    Start,
    /// It was being given the input.
    Submit,
    Turn,
}

impl Fault {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None, agent: None }
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// For a program that did not start, or failed: a shortage of the system's takes the place of the code and
    /// the hint. It goes by the C library's words, since the error often comes from another process.
    #[must_use]
    pub fn or_shortage(self) -> Self {
        const SHORTAGES: [(&[&str], &str); 3] = [
            (
                &["Resource temporarily unavailable"],
                "No more processes can start. End some, or raise `ulimit -u` or the container's limit",
            ),
            (
                &["Too many open files", "No file descriptors available"],
                "No more files can be opened. Run less at once, or raise `ulimit -n`",
            ),
            (
                &["Cannot allocate memory", "Out of memory"],
                "Memory has run out. Free some, or run less at once",
            ),
        ];
        match SHORTAGES.iter().find(|(words, _)| words.iter().any(|words| self.message.contains(words))) {
            Some((_, hint)) => {
                Self { code: Code::OUT_OF_RESOURCES, ..self.hint(format!("{hint}, then try again.")) }
            }
            None => self,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(f, "{}. {hint}", self.message.trim_end().trim_end_matches('.')),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Fault {}
