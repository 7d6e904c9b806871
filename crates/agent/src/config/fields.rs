//! The fields of the configuration, each declared once.
//!
//! A field's name gives those of its flag and its variable. Its doc comment is its description in the JSON
//! Schema, and the first line of that its flag's help.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;
use tenon_extensions::mcp::ServerFields;
use tenon_host::audit::AuditSettings;
use tenon_host::{Reviewed, ToolName};
use tenon_models::{Adapter, Effort, Preset, Prices, RateLimit, RetryPolicy};
use tenon_types::{Secret, section};

use super::agents::AgentFields;
use super::field::{Field, flag};
use super::group::*;
use super::provider::LocalServerFields;
use super::roles::RoleFields;

/// Each entry is `name: Type [as Kind] [, default Type = value] => flag`. A default gives a method of that name.
macro_rules! fields {
    (of_a_model { $($model:tt)* } further { $($further:tt)* }) => {
        fields!(@struct ModelFields #[doc = "One model."] { $($model)* });
        fields!(@struct Fields #[schemars(title = "Tenon configuration")] { $($model)* $($further)* } FIELDS);

        impl Fields {
            /// The first model of the chain.
            pub(super) fn primary(&self) -> ModelFields {
                fields!(@copy self $($model)*)
            }
        }
    };
    (@copy $from:ident $($(#[$meta:meta])* $field:ident: $type:ty $(as $kind:ident)?
        $(, default $plain:ty = $default:literal)? => $flag:expr;)*) => {
        ModelFields { $($field: $from.$field.clone()),* }
    };
    (@struct $name:ident #[$about:meta] { $(#[doc = $help:literal] $(#[$meta:meta])* $field:ident: $type:ty
        $(as $kind:ident)? $(, default $plain:ty = $default:literal)? => $flag:expr;)* } $($table:ident)?) => {
        section! {
            #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
            #[serde(rename_all = "camelCase", deny_unknown_fields)]
            #[$about]
            pub struct $name {
                $(#[doc = $help] $(#[$meta])* pub $field: Option<$type> $(as $kind)?,)*
            }
        }

        impl $name {
            $($(pub fn $field(&self) -> $plain {
                self.$field.map_or($default, Into::into)
            })?)*
        }

        fields!(@table $($table)? [$($flag.declared(stringify!($field), $help, None$(.or(Some($default.into())))?)),*]);
    };
    (@table [$($field:expr),*]) => {};
    (@table $table:ident [$($field:expr),*]) => {
        pub static $table: LazyLock<Vec<Field>> = LazyLock::new(|| vec![$($field),*]);
    };
}

fields! {
    of_a_model {
        /// The model: PROVIDER/NAME, such as anthropic/NAME or ollama/NAME.
        /// With an `adapter`, it is only the name.
        model: String as Shown => flag(ADDRESS, "NAME").common();
        /// The endpoint's API: chat-completions, responses, messages or fake.
        adapter: Adapter as Choice => flag(ADDRESS, "API").common();
        /// The API's full URL.
        endpoint: String as Endpoint => flag(ADDRESS, "URL").common().per_provider();
        /// Where the key is: env:NAME, file:PATH, command:COMMAND or anonymous.
        credential_ref: String as Credential => flag(ACCESS, "REF").common().per_provider();
        /// Further HTTP headers. Their values are never shown.
        headers: BTreeMap<String, Secret> => flag(ACCESS, "JSON").per_provider();
        /// Whether replies are streamed.
        stream: bool, default bool = true => flag(REQUEST, "BOOL");
        /// How much the model reasons, such as low, medium or high.
        effort: Effort as Choice => flag(REQUEST, "LEVEL").common();
        /// The longest reply.
        max_output_tokens: NonZeroU32 => flag(REQUEST, "N");
        /// The sampling temperature.
        temperature: f64 => flag(REQUEST, "NUMBER").only(|it| it >= 0.0, "it cannot be negative");
        /// Prices per million tokens, in place of the catalog's.
        prices: Prices as Shown => flag(REQUEST, "JSON").per_provider();
    }
    further {
        /// For editors: the path of the file that `tenon config schema` writes.
        #[serde(rename = "$schema")]
        schema: String as Shown => flag(NONE, "");
        /// The format of this file.
        #[schemars(range(min = 1, max = 1))]
        schema_version: u32 => flag(NONE, "").only(|it| it == 1.0, "this Tenon reads version 1");
        /// Further presets, by name.
        providers: BTreeMap<String, Preset> => flag(PRESETS, "JSON");
        /// Models to try, in order, when the first cannot answer.
        fallbacks: Vec<ModelFields> => flag(FALLBACKS, "JSON");
        /// How failed requests are repeated.
        retry: RetryPolicy as Shown => flag(REQUEST, "JSON");
        /// Throttles all requests of a process.
        rate_limit: RateLimit as Shown => flag(REQUEST, "JSON");
        /// The server that `tenon provider start` starts.
        local_server: LocalServerFields => flag(LOCAL_SERVER, "JSON");
        /// The time for one request with its retries; without it, only silence times out.
        model_timeout_ms: NonZeroU64 => flag(TIMEOUT, "MS");
        /// How long a reply that has begun may stand still before it is retried.
        stall_timeout_ms: NonZeroU64 => flag(REQUEST, "MS");
        /// The folder that the agent works in, by default the cwd.
        root: PathBuf => flag(ROOT, "DIR").common();
        /// Where relative paths and commands start inside the root, by default the current folder.
        cwd: PathBuf => flag(CWD, "DIR");
        /// The folder of the store, by default $TENON_HOME.
        state_dir: PathBuf => flag(STORE, "DIR").common();
        /// The tools that may be offered, such as read,search.
        tools: Vec<ToolName> as Choice => flag(TOOLS, "LIST");
        /// Reviewed commands, which replace Bash.
        command: Reviewed => flag(TOOLS, "JSON");
        /// What is refused whatever the grants.
        permissions: PermissionFields => flag(GUARDS, "JSON");
        /// What commands may see and use.
        sandbox: SandboxFields => flag(GUARDS, "JSON");
        /// The log of tool calls and of the decisions on them.
        audit: AuditSettings => flag(AUDIT, "JSON");
        /// MCP servers, by name.
        mcp_servers: BTreeMap<String, ServerFields> => flag(MCP, "JSON");
        /// Model calls per turn.
        max_steps: NonZeroU32, default u32 = 200 => flag(TURN, "N").common();
        /// Tokens per turn, without cache reads.
        max_tokens: NonZeroU64 => flag(TURN, "N").common();
        /// Cost per turn, in US dollars or the currency of `prices`.
        max_cost: f64 => flag(TURN, "AMOUNT").common().only(|it| it > 0.0, "it must be above 0");
        /// The context window in tokens.
        context_tokens: NonZeroU64 => flag(TURN, "N").per_provider();
        /// The context window in bytes, instead.
        context_bytes: NonZeroU64 => flag(TURN, "N").per_provider();
        /// The part of the window that is kept free for the reply.
        output_reserve_bytes: u64 => flag(TURN, "N");
        /// Replaces the built-in system prompt.
        system_prompt: String as Shown => flag(TURN, "TEXT");
        /// Adds to the system prompt.
        instructions: String as Shown => flag(TURN, "TEXT");
        /// The agent of a team's roles that name none.
        /// It is native, codex, claude, opencode or one of `agents`.
        default_agent: String as Shown => flag(TEAM, "NAME");
        /// The agents that a team's roles can name.
        agents: BTreeMap<String, AgentFields> => flag(ROLES, "JSON");
        /// A team's roles: leader, worker, reviewer, and further kinds of Worker.
        roles: BTreeMap<String, RoleFields> => flag(ROLES, "JSON");
        /// Workers that run at once; the rest queue.
        max_parallel: NonZeroU32, default u32 = 8 => flag(TEAM, "N");
        /// A shell command that is run for each question, plan, pause and outcome of a task.
        /// It may hold a webhook's token, so it is never shown.
        notify: Secret => flag(TEAM, "CMD");
    }
}

/// The names of the fields that belong to one provider.
pub fn provider_fields() -> impl Iterator<Item = &'static str> {
    FIELDS.iter().filter(|field| field.is_per_provider).map(|field| field.name.as_str())
}

section! {
    #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, default)]
    pub struct PermissionFields {
        /// Path globs, as in a `.gitignore`, and starts of commands. Each entry is tried as both.
        pub deny: Vec<String> as Shown,
    }
}

section! {
    #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    pub struct SandboxFields {
        /// The processes and threads that one sandbox's commands may have together.
        pub max_processes: Option<NonZeroU64>,
        /// The memory that they may use together.
        #[serde(rename = "maxMemoryMiB")]
        pub max_memory_mib: Option<NonZeroU64>,
        /// Further files and folders that commands may read.
        pub read: Vec<PathBuf>,
        /// The names of variables that commands get although they hold secrets.
        pub env: Vec<String> as Shown,
    }
}
