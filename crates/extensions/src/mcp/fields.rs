//! A server as the configuration gives it, in the shape that other clients use.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One MCP server: a `command`, or a `url`. `${VAR}` and `${VAR:-default}` are expanded in its texts.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ServerFields {
    /// The transport. The default is `stdio` for a command and `http` for a URL.
    #[serde(rename = "type")]
    pub kind: Option<Kind>,
    /// The program: a path, or a name in `PATH`.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    /// Further variables of its environment. Their values are never shown.
    pub env: BTreeMap<String, String>,
    /// Its folder; `${TENON_ROOT}` is the project. The default is one of its own, or in `.mcp.json` the project.
    pub cwd: Option<String>,
    /// The server's address.
    pub url: Option<String>,
    /// Further HTTP headers. Their values are never shown.
    pub headers: BTreeMap<String, String>,
    /// Allows plain HTTP to another machine.
    pub allow_http: bool,
    /// For a server that does not register clients by itself.
    pub oauth: Option<OAuthFields>,
    /// A turn waits for it, and fails without it.
    pub required: bool,
    /// It is not started.
    pub disabled: bool,
    /// Resources and prompts to put into sessions.
    pub context: Vec<ContextItem>,
    /// The time to start and list its tools. The default is 120,000.
    pub startup_timeout_ms: Option<NonZeroU64>,
    /// The time for one request. The default is 120,000.
    pub timeout_ms: Option<NonZeroU64>,
}

impl ServerFields {
    /// The error is a field, and what is wrong with it.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let is_flawed = |item: &ContextItem| item.resource.is_some() == item.prompt.is_some();
        let is_illegal = |name: &String| name.is_empty() || name.contains(['=', '\0']);
        match (&self.command, &self.url, self.kind) {
            _ if self.context.iter().any(is_flawed) => {
                Err(("context", "each item has a `resource` or a `prompt`"))
            }
            _ if self.env.keys().any(is_illegal) => Err(("env", "a variable's name is empty or holds `=`")),
            (Some(_), Some(_), _) => Err(("url", "a server has a `command` or a `url`, not both")),
            (None, None, _) => Err(("command", "a server needs a `command` or a `url`")),
            (Some(command), ..) if command.trim().is_empty() => Err(("command", "it is empty")),
            (Some(_), _, Some(Kind::Http | Kind::Sse)) => {
                Err(("type", "a server with a `command` is `stdio`"))
            }
            (_, Some(_), Some(Kind::Stdio)) => Err(("type", "a server with a `url` is `http` or `sse`")),
            _ => Ok(()),
        }
    }

    pub fn transport(&self) -> Kind {
        self.kind.unwrap_or(if self.command.is_some() { Kind::Stdio } else { Kind::Http })
    }
}

impl fmt::Debug for ServerFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerFields").field("kind", &self.kind).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Stdio,
    /// Streamable HTTP.
    #[serde(alias = "streamable-http", alias = "streamablehttp")]
    Http,
    /// HTTP with server-sent events, which Streamable HTTP has replaced.
    Sse,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OAuthFields {
    /// A client that is registered already, or the URL of a client ID metadata document.
    pub client_id: Option<String>,
    /// That client's secret. It is never shown.
    pub client_secret: Option<String>,
    /// The scopes to ask for. The default is what the server names.
    pub scopes: Vec<String>,
    /// The port of the redirect to 127.0.0.1. The default is a free one.
    pub callback_port: Option<u16>,
}

/// Either a `resource` or a `prompt`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ContextItem {
    /// A resource's URI.
    pub resource: Option<String>,
    /// A prompt's name.
    pub prompt: Option<String>,
    /// The prompt's arguments.
    pub arguments: BTreeMap<String, String>,
}
