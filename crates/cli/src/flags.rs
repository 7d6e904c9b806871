//! The flags that commands share: the configuration's fields, and the grants.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use tenon_agent::config::Flag;
use tenon_agent::{Authority, Config, Confinement, Environment, PlainHttp};
use tenon_types::Grant;

use crate::exit::Failure;

/// A field, its flag, the name of its value, and its help.
type Field = (&'static str, &'static str, &'static str, &'static str);

const STATE_DIR: Field = ("stateDir", "state-dir", "DIR", "The folder of the store [default: $TENON_HOME]");

/// The fields that `-h` shows.
const COMMON: &[Field] = &[
    ("model", "model", "NAME", "PROVIDER/NAME, such as anthropic/NAME or ollama/NAME"),
    ("adapter", "adapter", "API", "chat-completions, responses, messages or fake"),
    ("endpoint", "endpoint", "URL", "The API's full URL"),
    ("credentialRef", "credential-ref", "REF", "Where the key is: env:NAME, file:PATH or anonymous"),
    ("effort", "effort", "LEVEL", "How much the model reasons: low, medium, high, …"),
    ("root", "root", "DIR", "The folder that the agent works in [default: --cwd]"),
    ("maxSteps", "max-steps", "N", "Model calls per turn [default: 200]"),
    ("maxTokens", "max-tokens", "N", "Tokens per turn, without cache reads"),
    ("maxCost", "max-cost", "AMOUNT", "Cost per turn; needs prices"),
];

/// The fields that only `--help` shows.
const RARE: &[Field] = &[
    ("cwd", "cwd", "DIR", "Where relative paths and commands start [default: here]"),
    ("tools", "tools", "LIST", "The tools that may be offered, such as read,search"),
    ("instructions", "instructions", "TEXT", "Adds to the system prompt"),
    ("systemPrompt", "system-prompt", "TEXT", "Replaces the system prompt"),
    ("stream", "stream", "BOOL", "Whether replies are streamed [default: true]"),
    ("temperature", "temperature", "NUMBER", "The sampling temperature"),
    ("maxOutputTokens", "max-output-tokens", "N", "The longest reply"),
    ("contextTokens", "context-tokens", "N", "The context window"),
    ("contextBytes", "context-bytes", "N", "The context window, in bytes"),
    ("outputReserveBytes", "output-reserve-bytes", "N", "The part of the window that is kept for the reply"),
    ("modelTimeoutMs", "model-timeout-ms", "MS", "The time for a request with its retries [default: 600000]"),
    ("stallTimeoutMs", "stall-timeout-ms", "MS", "How long a reply may stand still"),
    ("prices", "prices", "JSON", "Prices per million tokens"),
    ("headers", "headers", "JSON", "Further HTTP headers"),
    ("retry", "retry", "JSON", "How failed requests are repeated"),
    ("fallbacks", "fallbacks", "JSON", "Models to try when the first cannot answer"),
    ("rateLimit", "rate-limit", "JSON", "Throttles requests"),
    ("providers", "providers", "JSON", "Further presets"),
    ("localServer", "local-server", "JSON", "The server that `tenon provider start` starts"),
    ("command", "command", "JSON", "Reviewed commands, which replace Bash"),
    ("permissions", "permissions", "JSON", "What is always refused"),
    ("audit", "audit", "JSON", "The log of tool calls"),
    ("mcpServers", "mcp-servers", "JSON", "MCP servers, by name"),
    ("defaultAgent", "default-agent", "NAME", "The agent of a team's roles that name none"),
    ("agents", "agents", "JSON", "The agents that a team's roles can name"),
    ("roles", "roles", "JSON", "A team's roles"),
    ("maxParallel", "max-parallel", "N", "Workers that run at once [default: 8]"),
    ("sandbox", "sandbox", "JSON", "Further paths that commands may read"),
];

/// `--config`, `--state-dir` and, if `ALL`, a flag for every other field.
#[derive(Clone, Debug)]
pub struct ConfigFlags<const ALL: bool = true> {
    pub file: Option<PathBuf>,
    pub fields: Vec<Flag>,
    pub http: PlainHttp,
}

pub type StoreFlags = ConfigFlags<false>;

impl<const ALL: bool> ConfigFlags<ALL> {
    pub fn load(&self) -> Result<Config, Failure> {
        let environment = Environment::of_process().map_err(Failure::misuse)?;
        Config::load(environment, self.file.as_deref(), &self.fields).map_err(Failure::misuse)
    }

    fn table() -> impl Iterator<Item = &'static Field> {
        COMMON.iter().chain(RARE).filter(|_| ALL).chain([&STATE_DIR])
    }
}

impl<const ALL: bool> Args for ConfigFlags<ALL> {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).global(true).help_heading("Configuration");
        let fields = Self::table().map(|field @ &(_, name, value, help)| {
            flag(name).value_name(value).help(help).hide_short_help(RARE.contains(field))
        });
        let file = flag("config").value_name("FILE").value_parser(value_parser!(PathBuf));
        let http = flag("allow-http").action(ArgAction::SetTrue).hide_short_help(true);
        command
            .arg(file.help("The configuration file [default: $TENON_HOME/config.json]"))
            .args(fields)
            .args(ALL.then(|| http.help("Allow plain HTTP to an endpoint on another machine")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ALL: bool> FromArgMatches for ConfigFlags<ALL> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |&(field, name, ..): &Field| {
            Some(Flag { field, name: format!("--{name}"), text: matches.get_one::<String>(name)?.clone() })
        };
        Ok(Self {
            file: matches.get_one("config").cloned(),
            fields: Self::table().filter_map(given).collect(),
            http: if ALL && matches.get_flag("allow-http") {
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

#[derive(Args, Clone, Debug)]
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
    /// Allow changes to the project's memory, .agents/MEMORY.md
    #[arg(long, global = true)]
    allow_memory_write: bool,
    /// Allow calls to the extension tools that match, such as 'mcp__NAME__*' (repeatable)
    #[arg(long, global = true, value_name = "GLOB")]
    allow_tool: Vec<String>,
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
            (Grant::MemoryWrite, self.allow_memory_write),
        ];
        Authority {
            grants: grants.into_iter().filter_map(|(grant, given)| given.then_some(grant)).collect(),
            tools: self.allow_tool.clone(),
            extra_dirs: self.add_dir.clone(),
            confinement: if self.no_sandbox { Confinement::None } else { Confinement::Sandbox },
        }
    }
}
