//! The flags that commands share: the configuration's fields, and the grants.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use tenon_agent::config::Flag;
use tenon_agent::{Authority, Config, Confinement, Environment, PlainHttp};
use tenon_store::Store;
use tenon_types::{Code, Fault, Grant};

use self::group::*;
use crate::exit::Failure;

/// The groups of flags, one bit each. A command names those that it honours, and is offered no others.
pub mod group {
    pub const NONE: u32 = 0;
    pub const ADDRESS: u32 = 1;
    pub const ACCESS: u32 = 1 << 1;
    pub const PRESETS: u32 = 1 << 2;
    pub const REQUEST: u32 = 1 << 3;
    pub const TIMEOUT: u32 = 1 << 4;
    pub const FALLBACKS: u32 = 1 << 5;
    pub const TURN: u32 = 1 << 6;
    pub const ROOT: u32 = 1 << 7;
    pub const CWD: u32 = 1 << 8;
    pub const TOOLS: u32 = 1 << 9;
    pub const GUARDS: u32 = 1 << 10;
    pub const AUDIT: u32 = 1 << 11;
    pub const MCP: u32 = 1 << 12;
    pub const LOCAL_SERVER: u32 = 1 << 13;
    pub const ROLES: u32 = 1 << 14;
    pub const TEAM: u32 = 1 << 15;
    pub const STORE: u32 = 1 << 16;

    /// What it takes to reach a provider.
    pub const PROVIDER: u32 = PRESETS | ADDRESS | ACCESS;
    pub const MODEL: u32 = PROVIDER | REQUEST | TIMEOUT;
    pub const ENGINE: u32 = MODEL | FALLBACKS | TURN;
    pub const CATALOG: u32 = ROOT | CWD | TOOLS | MCP;
    pub const SESSION: u32 = ENGINE | CATALOG | GUARDS | AUDIT | STORE;
    pub const ALL: u32 = u32::MAX;
}

/// The group of a field, the field, its flag, the name of its value, and its help.
type Field = (u32, &'static str, &'static str, &'static str, &'static str);

const STATE_DIR: Field =
    (STORE, "stateDir", "state-dir", "DIR", "The folder of the store [default: $TENON_HOME]");

/// The fields that `-h` shows.
const COMMON: &[Field] = &[
    (ADDRESS, "model", "model", "NAME", "PROVIDER/NAME, such as anthropic/NAME or ollama/NAME"),
    (ADDRESS, "adapter", "adapter", "API", "chat-completions, responses, messages or fake"),
    (ADDRESS, "endpoint", "endpoint", "URL", "The API's full URL"),
    (ACCESS, "credentialRef", "credential-ref", "REF", "Where the key is: env:NAME, file:PATH or anonymous"),
    (REQUEST, "effort", "effort", "LEVEL", "How much the model reasons: low, medium, high, …"),
    (ROOT, "root", "root", "DIR", "The folder that the agent works in [default: --cwd]"),
    (TURN, "maxSteps", "max-steps", "N", "Model calls per turn [default: 200]"),
    (TURN, "maxTokens", "max-tokens", "N", "Tokens per turn, without cache reads"),
    (TURN, "maxCost", "max-cost", "AMOUNT", "Cost per turn; needs prices"),
];

/// The fields that only `--help` shows.
const RARE: &[Field] = &[
    (CWD, "cwd", "cwd", "DIR", "Where relative paths and commands start [default: here]"),
    (TOOLS, "tools", "tools", "LIST", "The tools that may be offered, such as read,search"),
    (TURN, "instructions", "instructions", "TEXT", "Adds to the system prompt"),
    (TURN, "systemPrompt", "system-prompt", "TEXT", "Replaces the system prompt"),
    (REQUEST, "stream", "stream", "BOOL", "Whether replies are streamed [default: true]"),
    (REQUEST, "temperature", "temperature", "NUMBER", "The sampling temperature"),
    (REQUEST, "maxOutputTokens", "max-output-tokens", "N", "The longest reply"),
    (TURN, "contextTokens", "context-tokens", "N", "The context window"),
    (TURN, "contextBytes", "context-bytes", "N", "The context window, in bytes"),
    (
        TURN,
        "outputReserveBytes",
        "output-reserve-bytes",
        "N",
        "The part of the window that is kept for the reply",
    ),
    (
        TIMEOUT,
        "modelTimeoutMs",
        "model-timeout-ms",
        "MS",
        "The time for a request with its retries [default: 600000]",
    ),
    (REQUEST, "stallTimeoutMs", "stall-timeout-ms", "MS", "How long a reply may stand still"),
    (REQUEST, "prices", "prices", "JSON", "Prices per million tokens"),
    (ACCESS, "headers", "headers", "JSON", "Further HTTP headers"),
    (REQUEST, "retry", "retry", "JSON", "How failed requests are repeated"),
    (FALLBACKS, "fallbacks", "fallbacks", "JSON", "Models to try when the first cannot answer"),
    (REQUEST, "rateLimit", "rate-limit", "JSON", "Throttles requests"),
    (PRESETS, "providers", "providers", "JSON", "Further presets"),
    (LOCAL_SERVER, "localServer", "local-server", "JSON", "The server that `tenon provider start` starts"),
    (TOOLS, "command", "command", "JSON", "Reviewed commands, which replace Bash"),
    (GUARDS, "permissions", "permissions", "JSON", "What is always refused"),
    (AUDIT, "audit", "audit", "JSON", "The log of tool calls"),
    (MCP, "mcpServers", "mcp-servers", "JSON", "MCP servers, by name"),
    (TEAM, "defaultAgent", "default-agent", "NAME", "The agent of a team's roles that name none"),
    (ROLES, "agents", "agents", "JSON", "The agents that a team's roles can name"),
    (ROLES, "roles", "roles", "JSON", "A team's roles"),
    (TEAM, "maxParallel", "max-parallel", "N", "Workers that run at once [default: 8]"),
    (GUARDS, "sandbox", "sandbox", "JSON", "Further paths that commands may read"),
];

/// `--config`, and the flags of these groups.
#[derive(Clone, Debug, Default)]
pub struct ConfigFlags<const GROUPS: u32 = SESSION> {
    pub file: Option<PathBuf>,
    pub fields: Vec<Flag>,
    pub http: PlainHttp,
}

pub type StoreFlags = ConfigFlags<STORE>;

impl<const GROUPS: u32> ConfigFlags<GROUPS> {
    const HAS_HTTP: bool = GROUPS & ACCESS != 0;

    pub fn load(&self) -> Result<Config, Failure> {
        let environment = Environment::of_process().map_err(Failure::misuse)?;
        let config = Config::load(environment, self.file.as_deref(), &self.fields);
        config.inspect(crate::logger::follow).map_err(Failure::misuse)
    }

    /// For a command that has no use for a new store, so that a mistyped `--state-dir` makes none.
    pub fn require_store(&self, config: &Config) -> Result<(), Fault> {
        let (dir, is_named) = (config.state_dir(), self.fields.iter().any(|flag| flag.field == "stateDir"));
        // Any other trouble is the store's to explain.
        if is_named && Store::file(dir).try_exists().is_ok_and(|exists| !exists) {
            return Err(Fault::new(Code::new("store_not_found"), format!("{} has no store", dir.display()))
                .hint("Correct --state-dir, or leave it out."));
        }
        Ok(())
    }

    fn table() -> impl Iterator<Item = &'static Field> {
        COMMON.iter().chain(RARE).chain([&STATE_DIR]).filter(|(group, ..)| GROUPS & group != 0)
    }
}

impl<const GROUPS: u32> Args for ConfigFlags<GROUPS> {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).global(true).help_heading("Configuration");
        let fields = Self::table().map(|field @ &(.., name, value, help)| {
            flag(name).value_name(value).help(help).hide_short_help(RARE.contains(field))
        });
        let file = flag("config").value_name("FILE").value_parser(value_parser!(PathBuf));
        let http = flag("allow-http").action(ArgAction::SetTrue).hide_short_help(true);
        command
            .arg(file.help("The configuration file [default: $TENON_HOME/config.json]"))
            .args(fields)
            .args(Self::HAS_HTTP.then(|| http.help("Allow plain HTTP to an endpoint on another machine")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const GROUPS: u32> FromArgMatches for ConfigFlags<GROUPS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |&(_, field, name, ..): &Field| {
            Some(Flag { field, name: format!("--{name}"), text: matches.get_one::<String>(name)?.clone() })
        };
        Ok(Self {
            file: matches.get_one("config").cloned(),
            fields: Self::table().filter_map(given).collect(),
            http: if Self::HAS_HTTP && matches.get_flag("allow-http") {
                PlainHttp::Anywhere
            } else {
                PlainHttp::Loopback
            },
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Grants (what is not granted is asked, or in a run refused)")]
pub struct GrantFlags {
    /// Allow changes inside the root, by file tools and by commands
    #[arg(long, global = true)]
    allow_write: bool,
    /// Allow commands, in the sandbox
    #[arg(long, global = true)]
    allow_command: bool,
    /// Let commands write to .git, except its hooks and configuration
    #[arg(long, global = true)]
    allow_git: bool,
    /// Let commands use the network, and fill package download caches
    #[arg(long, global = true)]
    allow_network: bool,
    /// Let commands read the real values in .env and other secrets files, and private keys
    #[arg(long, global = true)]
    allow_secrets: bool,
    /// Allow changes to the project's memory, .agents/MEMORY.md
    #[arg(long, global = true)]
    allow_memory_write: bool,
    /// Allow calls to the extension tools that match, such as 'mcp__NAME__*' (repeatable)
    #[arg(long, global = true, value_name = "GLOB")]
    allow_tool: Vec<String>,
    /// Let commands have this variable although it is a secret; it stays masked (repeatable)
    #[arg(long, global = true, value_name = "NAME")]
    pass_env: Vec<String>,
    /// Treat a further folder like the root (repeatable)
    #[arg(long, global = true, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// Run commands unconfined, for use inside a container
    #[arg(long, global = true)]
    no_sandbox: bool,
}

impl GrantFlags {
    pub fn authority(&self) -> Authority {
        let grants = [
            (Grant::Write, self.allow_write),
            (Grant::Command, self.allow_command),
            (Grant::Git, self.allow_git),
            (Grant::Network, self.allow_network),
            (Grant::Secrets, self.allow_secrets),
            (Grant::MemoryWrite, self.allow_memory_write),
        ];
        Authority {
            grants: grants.into_iter().filter_map(|(grant, given)| given.then_some(grant)).collect(),
            tools: self.allow_tool.clone(),
            passed_env: self.pass_env.clone(),
            extra_dirs: self.add_dir.clone(),
            confinement: if self.no_sandbox { Confinement::None } else { Confinement::Sandbox },
        }
    }
}
