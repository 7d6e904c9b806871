//! The flags that commands share: the configuration's fields, and the grants.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
pub use tenon_agent::config::group;
use tenon_agent::config::{FIELDS, Field, Flag};
use tenon_agent::{Authority, Config, Confinement, Environment, PlainHttp};
use tenon_store::Store;
use tenon_types::{Code, Fault, Grant};

use self::group::{ACCESS, SESSION, STORE};
use crate::exit::Failure;

/// `--config`, and the flags of these groups.
#[derive(Clone, Debug, Default)]
pub struct ConfigFlags<const GROUPS: u32 = SESSION> {
    pub file: Option<PathBuf>,
    pub fields: Vec<Flag>,
    /// The values after the first, of a flag that the command lets the user repeat.
    pub repeated: Vec<Flag>,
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

    /// The configuration file, which need not exist or be valid.
    pub fn path(&self) -> Result<PathBuf, Failure> {
        let environment = Environment::of_process().map_err(Failure::misuse)?;
        environment.config_file(self.file.as_deref()).map_err(Failure::misuse)
    }

    /// For a command that has no use for a new store, so that a mistyped `--state-dir` makes none.
    pub fn require_store(&self, config: &Config) -> Result<(), Fault> {
        let dir = config.state_dir();
        let is_named = self.fields.iter().any(|flag| flag.field == "stateDir");
        // Any other trouble is the store's to explain.
        if is_named && Store::file(dir).try_exists().is_ok_and(|exists| !exists) {
            return Err(Fault::new(Code::STORE_NOT_FOUND, format!("{} has no store", dir.display()))
                .hint("Correct --state-dir, or leave it out."));
        }
        Ok(())
    }

    fn table() -> impl Iterator<Item = &'static Field> {
        FIELDS.iter().filter(|field| GROUPS & field.group != 0)
    }
}

impl<const GROUPS: u32> Args for ConfigFlags<GROUPS> {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).global(true).help_heading("Configuration");
        let fields = Self::table().map(|field| {
            flag(&field.flag)
                .value_name(field.placeholder)
                .help(field.help())
                .hide_short_help(!field.is_common)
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
        let given = |Field { name, flag, .. }: &'static Field| {
            let texts = matches.get_many::<String>(flag).into_iter().flatten();
            texts.map(move |text| Flag { field: name, name: format!("--{flag}"), text: text.clone() })
        };
        Ok(Self {
            file: matches.get_one("config").cloned(),
            fields: Self::table().filter_map(|field| given(field).next()).collect(),
            repeated: Self::table().flat_map(|field| given(field).skip(1)).collect(),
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
