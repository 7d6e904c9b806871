//! The fields of the configuration. Their doc comments are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenon_extensions::mcp::ServerFields;
use tenon_host::audit::AuditSettings;
use tenon_host::{Reviewed, ToolName};
use tenon_models::{Adapter, Effort, Preset, Prices, RateLimit, RetryPolicy};

use super::agents::AgentFields;
use super::roles::RoleFields;

use super::LocalServerFields;

/// Defines a struct that has the fields of one model, and further ones.
macro_rules! with_model_fields {
    ($(#[$meta:meta])* pub struct $name:ident { $($further:tt)* }) => {
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        $(#[$meta])*
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            /// The model's name. With no `adapter`, `PROVIDER/NAME` picks a preset.
            pub model: Option<String>,
            /// The API that the endpoint speaks.
            pub adapter: Option<Adapter>,
            /// The full URL that requests go to.
            pub endpoint: Option<String>,
            /// Where the key is: `env:NAME`, `file:PATH` or `anonymous`.
            pub credential_ref: Option<String>,
            /// Further HTTP headers. Their values are never shown.
            pub headers: Option<BTreeMap<String, String>>,
            /// Whether replies are streamed.
            pub stream: Option<bool>,
            /// How much the model reasons.
            pub effort: Option<Effort>,
            /// The longest reply.
            pub max_output_tokens: Option<NonZeroU32>,
            /// The sampling temperature.
            pub temperature: Option<f64>,
            /// What the model costs.
            pub prices: Option<Prices>,
            $($further)*
        }
    };
}

with_model_fields! {
    /// One model.
    pub struct ModelFields {}
}

with_model_fields! {
    /// Tenon's configuration.
    #[schemars(title = "Tenon configuration")]
    pub struct Fields {
        /// For editors: the path of the file that `tenon config schema` writes.
        #[serde(rename = "$schema")]
        pub schema: Option<String>,
        /// The format of this file.
        #[schemars(range(min = 1, max = 1))]
        pub schema_version: Option<u32>,
        /// Further presets, by name.
        pub providers: Option<BTreeMap<String, Preset>>,
        /// Models to try, in order, when the first cannot answer.
        pub fallbacks: Option<Vec<ModelFields>>,
        /// How failed requests are repeated.
        pub retry: Option<RetryPolicy>,
        /// Throttles all requests of a process.
        pub rate_limit: Option<RateLimit>,
        /// The server that `tenon provider start` starts.
        pub local_server: Option<LocalServerFields>,
        /// The time for one request with its retries.
        pub model_timeout_ms: Option<NonZeroU64>,
        /// How long a reply that has begun may stand still before it is retried.
        pub stall_timeout_ms: Option<NonZeroU64>,
        /// The folder that the agent works in.
        pub root: Option<PathBuf>,
        /// Where relative paths and commands start, inside `root`.
        pub cwd: Option<PathBuf>,
        /// The folder of the store.
        pub state_dir: Option<PathBuf>,
        /// The tools that may be offered, as far as the grants allow.
        pub tools: Option<Vec<ToolName>>,
        /// Reviewed commands, which replace `Bash`.
        pub command: Option<Reviewed>,
        /// What is refused whatever the grants.
        pub permissions: Option<Permissions>,
        /// What commands may see.
        pub sandbox: Option<Sandbox>,
        /// The log of tool calls and of the decisions on them.
        pub audit: Option<AuditSettings>,
        /// MCP servers, by name.
        pub mcp_servers: Option<BTreeMap<String, ServerFields>>,
        /// Model calls per turn.
        pub max_steps: Option<NonZeroU32>,
        /// Tokens per turn, without cache reads.
        pub max_tokens: Option<NonZeroU64>,
        /// Cost per turn. It needs `prices`.
        pub max_cost: Option<f64>,
        /// The context window in tokens.
        pub context_tokens: Option<NonZeroU64>,
        /// The context window in bytes, instead.
        pub context_bytes: Option<NonZeroU64>,
        /// The part of the window that is kept free for the reply.
        pub output_reserve_bytes: Option<u64>,
        /// Replaces the built-in system prompt.
        pub system_prompt: Option<String>,
        /// Adds to the system prompt.
        pub instructions: Option<String>,
        /// The agent of a team's roles that name none: native, codex, claude, opencode or one of `agents`.
        pub default_agent: Option<String>,
        /// The agents that a team's roles can name.
        pub agents: Option<BTreeMap<String, AgentFields>>,
        /// A team's roles: leader, worker, reviewer, and further kinds of Worker.
        pub roles: Option<BTreeMap<String, RoleFields>>,
        /// Workers that run at once; the rest queue.
        pub max_parallel: Option<NonZeroU32>,
    }
}

/// The fields that belong to one provider, and must not be sent to or assumed of another.
pub const PROVIDER_FIELDS: &[&str] =
    &["endpoint", "credentialRef", "headers", "prices", "contextTokens", "contextBytes"];

pub(crate) const MAX_STEPS: u32 = 200;
pub(crate) const MODEL_TIMEOUT_MS: u64 = 600_000;

/// The defaults that depend on no other field.
pub(super) fn defaults() -> [(&'static str, Value); 3] {
    [("stream", json!(true)), ("maxSteps", json!(MAX_STEPS)), ("modelTimeoutMs", json!(MODEL_TIMEOUT_MS))]
}

impl Fields {
    /// The first model of the chain.
    pub(super) fn primary(&self) -> ModelFields {
        ModelFields {
            model: self.model.clone(),
            adapter: self.adapter,
            endpoint: self.endpoint.clone(),
            credential_ref: self.credential_ref.clone(),
            headers: self.headers.clone(),
            stream: self.stream,
            effort: self.effort,
            max_output_tokens: self.max_output_tokens,
            temperature: self.temperature,
            prices: self.prices,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Permissions {
    /// Path globs, as in a `.gitignore`, and starts of commands. Each entry is tried as both.
    pub deny: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sandbox {
    /// The processes and threads that one sandbox's commands may have together.
    #[serde(rename = "maxProcesses", skip_serializing_if = "Option::is_none")]
    pub max_processes: Option<NonZeroU64>,
    /// The memory that they may use together.
    #[serde(rename = "maxMemoryMiB", skip_serializing_if = "Option::is_none")]
    pub max_memory_mib: Option<NonZeroU64>,
    /// Further files and folders that commands may read.
    pub read: Vec<PathBuf>,
    /// The names of variables that commands get although they hold secrets.
    pub env: Vec<String>,
}

impl Sandbox {
    pub(crate) fn limits(&self) -> tenon_sandbox::Limits {
        let [processes, memory_mib] =
            [self.max_processes, self.max_memory_mib].map(|most| most.map(u64::from));
        tenon_sandbox::Limits { processes, memory_mib }
    }
}
