//! A server as the configuration gives it, in the shape that other clients use.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_types::{Object, Secret, Secrets};
use url::{Position, Url};

tenon_types::section! {
    /// One MCP server: a `command`, or a `url`. `${VAR}` and `${VAR:-default}` are expanded in its texts.
    #[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    pub struct ServerFields {
        /// The transport. The default is `stdio` for a command and `http` for a URL.
        pub r#type: Option<Kind> as Shown,
        /// The program: a path, or a name in `PATH`.
        pub command: Option<String> as Shown,
        /// Its arguments.
        pub args: Vec<String> as Counted,
        /// Further variables of its environment. Their values are never shown.
        pub env: BTreeMap<String, String> as Secret,
        /// Its folder; `${TENON_ROOT}` is the project. The default is one of its own, or in `.mcp.json` the project.
        pub cwd: Option<String> as Shown,
        /// The server's address.
        pub url: Option<String> as Url,
        /// Further HTTP headers. Their values are never shown.
        pub headers: BTreeMap<String, String> as Secret,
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
}

impl ServerFields {
    /// The error is a field, and what is wrong with it.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let is_flawed = |item: &ContextItem| item.resource.is_some() == item.prompt.is_some();
        let is_illegal = |name: &String| name.is_empty() || name.contains(['=', '\0']);
        match (&self.command, &self.url, self.r#type) {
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

    /// Where the `url` leads, without its user and query. One that cannot be parsed yet is not cut, since a
    /// wrong cut could pass for another host.
    pub fn address(&self) -> Option<String> {
        let given = self.url.as_deref()?;
        Some(match Url::parse(given).ok().filter(|url| url.has_host() && !given.contains("${")) {
            Some(url) => {
                let query = if url.query().is_some() { "?[hidden]" } else { "" };
                format!("{}://{}{query}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
            }
            None => given.split_once('?').map_or(given.into(), |(address, _)| format!("{address}?[hidden]")),
        })
    }

    /// The words of its command line and address that look like secrets.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for (at, argument) in self.args.iter().enumerate() {
            let before = at.checked_sub(1).map_or("", |before| &self.args[before]);
            let (flag, value) = argument.split_once('=').unwrap_or((before, argument));
            secrets.add_variable("ARGUMENT", argument);
            if flag.starts_with('-')
                && Secrets::is_secret_name(flag.trim_start_matches('-'))
                && !value.starts_with(['-', '$', '/'])
            {
                secrets.add_provider_key("ARGUMENT", &Secret::new(value));
            }
        }
        let segments = self.url.iter().flat_map(|url| url.split('/').skip(3));
        segments.filter(|segment| is_opaque(segment)).for_each(|segment| secrets.add_token("URL", segment));
        secrets
    }

    /// Brings an entry as other clients write it into this shape. Their ways of approving tools grant nothing.
    pub fn tidy(entry: &mut Object) {
        const FOREIGN: &[&str] =
            &["alwaysAllow", "autoApprove", "description", "id", "name", "timeout", "transportType", "trust"];
        if let Some(Value::String(kind)) = entry.get_mut("type") {
            *kind = kind.trim().to_lowercase();
        }
        // Beside an `id` it can only mean the type, so a wrong one is reported as that.
        if let Some(kind) = entry.get("transport").and_then(Value::as_str) {
            let kind = Value::from(kind.trim().to_lowercase());
            if entry.contains_key("id") || Kind::deserialize(&kind).is_ok() {
                entry.shift_remove("transport");
                entry.entry("type").or_insert(kind);
            }
        }
        entry.retain(|field, value| !value.is_null() && !FOREIGN.contains(&field.as_str()));
        for alias in ["serverUrl", "httpUrl"] {
            if let Some(url) = entry.shift_remove(alias) {
                entry.entry("url").or_insert(url);
            }
        }
        expand_header_variables(entry);
        if entry.shift_remove("enabled") == Some(false.into()) {
            entry.insert("disabled".into(), true.into());
        }
        if entry.get("type").is_some_and(|kind| kind == "local" || kind == "remote") {
            entry.shift_remove("type");
        }
        for (_, list) in
            entry.iter_mut().filter(|(field, _)| ["args", "env", "headers"].contains(&field.as_str()))
        {
            let values: Vec<_> = match list {
                Value::Array(items) => items.iter_mut().collect(),
                Value::Object(named) => named.values_mut().collect(),
                _ => Vec::new(),
            };
            for value in values.into_iter().filter(|value| value.is_number() || value.is_boolean()) {
                *value = value.to_string().into();
            }
        }
    }

    pub fn transport(&self) -> Kind {
        self.r#type.unwrap_or(if self.command.is_some() { Kind::Stdio } else { Kind::Http })
    }
}

/// Some clients name the variable that holds a header in a field of its own.
fn expand_header_variables(entry: &mut Object) {
    let mut headers = Object::new();
    entry.retain(|field, value| {
        match (field.as_str(), &*value) {
            ("bearer_token_env" | "bearerTokenEnv", Value::String(variable)) => {
                headers.insert("Authorization".into(), format!("Bearer ${{{variable}}}").into());
            }
            ("headers_env" | "headersEnv", Value::Object(named)) if named.values().all(Value::is_string) => {
                for (name, variable) in named {
                    headers.insert(
                        name.clone(),
                        format!("${{{}}}", variable.as_str().unwrap_or_default()).into(),
                    );
                }
            }
            _ => return true,
        }
        false
    });
    if !headers.is_empty()
        && let Value::Object(given) = entry.entry("headers").or_insert(Object::new().into())
    {
        given.extend(headers);
    }
}

/// Whether a word looks like a token.
pub(super) fn is_opaque(word: &str) -> bool {
    word.len() >= 16
        && word.contains(|letter: char| letter.is_ascii_digit())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-+=".contains(letter))
}

impl fmt::Debug for ServerFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerFields").field("type", &self.r#type).finish_non_exhaustive()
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

tenon_types::section! {
    #[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    pub struct OAuthFields {
        /// A client that is registered already, or the URL of a client ID metadata document.
        pub client_id: Option<String> as Shown,
        /// That client's secret. It is never shown.
        pub client_secret: Option<String> as Secret,
        /// The scopes to ask for. The default is what the server names.
        pub scopes: Vec<String> as Shown,
        /// The port of the redirect to 127.0.0.1. The default is a free one.
        pub callback_port: Option<u16>,
    }
}

tenon_types::section! {
    /// Either a `resource` or a `prompt`.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, default)]
    pub struct ContextItem {
        /// A resource's URI.
        pub resource: Option<String> as Url,
        /// A prompt's name.
        pub prompt: Option<String> as Shown,
        /// The prompt's arguments. Their values are never shown.
        pub arguments: BTreeMap<String, String> as Secret,
    }
}
