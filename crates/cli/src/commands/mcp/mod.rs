//! `tenon mcp`.

mod ask;
mod entries;
mod import;
mod login;
mod serve;
pub mod shell;
mod show;
mod trust;

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use tenon_agent::Config;
use tenon_agent::mcp::{Server, Servers};
use tenon_types::{Code, Fault, Place, Secrets};

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::{self, Format};

type FileFlag = ConfigFlags<{ group::NONE }>;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: FileFlag,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Add a server to your configuration, or import another client's
    Add(entries::Add),
    /// Remove a server from your configuration, with its login
    Remove(entries::Remove),
    /// List the servers, without starting any
    List,
    /// Use the servers in this project's .mcp.json, as it is now
    Trust(trust::Args),
    /// Log in to a server with OAuth
    Login(login::Args),
    /// Delete a server's stored login
    Logout(entries::Remove),
    #[command(flatten)]
    Ask(ask::Verb),
    /// Print the candidates for the last of these words after `tenon mcp`, for a shell
    #[command(hide = true)]
    Candidates {
        /// As they have been typed
        #[arg(last = true)]
        words: Vec<String>,
    },
    /// Serve the operations on tasks to another agent, on standard input and output
    Serve(serve::Args),
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let here = || ConfiguredServers::new(&args.config, format);
    match args.verb {
        Verb::Add(add) => entries::add(add, &args.config, format),
        Verb::Remove(remove) => entries::remove(remove, &args.config, format).await,
        Verb::List => entries::list(&here()?).await,
        Verb::Trust(trust) => trust::execute(trust, &here()?).await,
        Verb::Login(login) => login::execute(login, &here()?).await,
        Verb::Logout(removal) => login::logout(removal, &here()?).await,
        Verb::Ask(verb) => ask::execute(verb, &here()?).await,
        Verb::Candidates { words } => shell::candidates(&words, &here()?).await,
        Verb::Serve(own) => serve::execute(own).await,
    }
}

/// The servers that a session in the current place would have.
struct ConfiguredServers {
    config: Config,
    place: Place,
    servers: Servers,
    secrets: Arc<Secrets>,
    format: Format,
}

impl ConfiguredServers {
    fn new(flags: &FileFlag, format: Format) -> Result<Self, Failure> {
        let config = flags.load()?;
        let place = config.place().map_err(Failure::misuse)?;
        let secrets = Arc::new(config.secrets_in(&place));
        secrets.learn(&config.all_secrets());
        Ok(Self { servers: config.servers(&place, &secrets), config, place, secrets, format })
    }

    fn server(&self, name: &str) -> Result<&Arc<Server>, Failure> {
        let all = self.servers.all();
        all.iter().find(|server| server.definition.name == name).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|server| server.definition.name.as_str()).collect();
            let hint = match (self.servers.notices(), &names[..]) {
                ([notice, ..], _) => format!("{notice}."),
                (_, []) => "`tenon mcp add` adds one.".into(),
                (_, names) => format!("The servers are: {}.", names.join(", ")),
            };
            Failure::misuse(unknown_server(name).hint(hint))
        })
    }

    /// Prints one object, or the text that `describe` makes of it, with secrets masked.
    fn print(
        &self,
        value: impl Serialize,
        describe: impl FnOnce(&serde_json::Value) -> String,
    ) -> Result<(), Failure> {
        let mut value = json!(value);
        value.as_object_mut().into_iter().for_each(|object| self.secrets.mask_object(object));
        Ok(match self.format {
            Format::Json => out::json(&value),
            Format::Text => match describe(&value).trim_end() {
                "" => Ok(()),
                words => out::data(&format!("{words}\n")),
            },
        }?)
    }
}

fn unknown_server(name: &str) -> Fault {
    Fault::new(Code::new("unknown_server"), format!("There is no MCP server {name}"))
}
