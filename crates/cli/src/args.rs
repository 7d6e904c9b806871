//! The command line's top level. Each command keeps its own arguments.

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use serde_json::json;
use tenon_types::text;

use crate::commands::{
    chat, config, demo, doctor, eval, mcp, provider, run, sessions, setup, team, tools, undo,
};
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

const EXAMPLES: &str = "\
Examples:
  tenon
  tenon demo
  tenon run \"explain src/main.rs\"
  tenon run \"fix the failing test\" --allow-write --allow-command --check \"cargo test\"
  tenon task start \"add CSV export, with tests\" --check \"cargo test\"";

/// A coding agent for any model: sandboxed, crash-safe and fast
#[derive(Parser)]
#[command(name = "tenon", version, after_help = EXAMPLES, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    /// Print exactly one JSON object on stdout
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    #[command(subcommand)]
    pub command: Command,
}

// Only the command that is named has its arguments built, which saves a fifth of a launch.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Work with the agent in this terminal; `tenon` alone does the same
    Chat(chat::Args),
    /// The same in plain lines, for screen readers, dumb terminals and pipes
    Repl(chat::Args),
    /// Give the agent a job, and wait for its answer
    Run(run::Args),
    #[command(flatten)]
    Team(team::Invocation),
    /// Follow and direct tasks in a browser
    Web(crate::commands::web::Args),
    /// Start and steer all your tasks from one conversation
    Operator(crate::commands::operator::Args),
    /// Watch an agent, then a team, work on a throw-away project; needs no key or network
    Demo(demo::Args),
    /// Find keys and local servers, and save a model
    Setup(setup::Args),
    /// Check, describe or edit the configuration
    Config(config::Args),
    /// Check the configuration, the store, Git, the sandbox and the extensions
    Doctor(doctor::Args),
    /// Show the tools that a model can get
    Tools(tools::Args),
    /// Find the operations on tasks and projects, with who may call each
    Capability(crate::commands::capability::Args),
    /// Add, inspect and use MCP servers
    Mcp(mcp::Args),
    /// List, search, read, branch, export and clean up stored sessions
    Sessions(sessions::Args),
    /// Revert what the last turn did to files, also by its commands
    Undo(undo::Args),
    /// Show and free what tasks keep on disk and no longer need
    Gc(crate::commands::gc::Args),
    /// Check and read the log of tool calls
    Audit(crate::commands::audit::Args),
    /// Run a folder of cases on one or more models, and tabulate the results
    Eval(eval::Args),
    /// List and test providers; run a local server and manage its models
    Provider(provider::Args),
    /// Check, install and manage plugins
    Plugins(crate::commands::plugins::Args),
    /// Serve the Agent Client Protocol to an editor such as Zed
    Acp(crate::commands::acp::Args),
    /// Serve the host/engine protocol on standard input and output
    Engine(crate::commands::engine::Args),
    /// See, run or stop the process that carries tasks out
    Controller(team::controller::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where to, such as ~/.local/share/man/man1
        folder: std::path::PathBuf,
    },
}

impl Cli {
    /// With no command before its flags, or with several words as one in its place, it is `chat`.
    pub fn of_process() -> Result<Self, clap::Error> {
        let mut words: Vec<_> = std::env::args_os().collect();
        // Building the parser would be a tenth of the time to the first frame.
        if words.len() == 1 {
            return Ok(Self { json: false, command: Command::Chat(chat::Args::default()) });
        }
        let first = words.iter().skip(1).find(|word| *word != "--json").map(|word| word.to_string_lossy());
        if first.is_none_or(|word| {
            word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&&*word)
                || word.trim().contains(char::is_whitespace)
        }) {
            words.insert(words.len().min(1), "chat".into());
        }
        Self::try_parse_from(words)
    }

    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Text }
    }
}

/// Shows help, or says what is wrong with the arguments.
pub fn explain(error: &clap::Error) -> (Format, Result<Exit, Failure>) {
    let wants_json =
        std::env::args_os().take_while(|argument| argument != "--").any(|argument| argument == "--json");
    if !wants_json {
        let done = match error.print() {
            _ if error.use_stderr() => Ok(Exit::Usage),
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(Exit::Success),
        };
        return (Format::Text, done);
    }
    let rendered = error.to_string();
    if !error.use_stderr() {
        let answer = match error.kind() {
            ErrorKind::DisplayVersion => json!({"version": env!("CARGO_PKG_VERSION")}),
            _ => json!({"help": rendered}),
        };
        return (Format::Json, out::json(&answer).map(|()| Exit::Success).map_err(Failure::from));
    }
    let message = match error.kind() {
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => "A command is missing",
        _ => &rendered,
    };
    (Format::Json, Err(misuse(message)))
}

fn misuse(rendered: &str) -> Failure {
    let message = rendered.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    Failure::usage(text::line(message, 500), "Add --help to see the usage.")
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        misuse(&error.to_string())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn a_conversation_without_flags_has_the_default_arguments() {
        let parsed = <super::Cli as clap::Parser>::parse_from(["tenon", "chat"]).command;
        let super::Command::Chat(parsed) = parsed else { panic!("it is another command") };
        assert_eq!(format!("{parsed:?}"), format!("{:?}", super::chat::Args::default()));
    }

    #[test]
    fn every_argument_is_explained() {
        fn unexplained(command: &clap::Command) -> Vec<String> {
            let bare = command.get_arguments().filter(|it| !it.is_hide_set());
            let bare = bare.filter(|it| it.get_help().is_none_or(|help| help.to_string().is_empty()));
            let own = bare.map(|it| format!("{}: {}", command.get_name(), it.get_id()));
            own.chain(command.get_subcommands().flat_map(unexplained)).collect()
        }
        let mut tenon = <super::Cli as clap::CommandFactory>::command();
        tenon.build();
        assert_eq!(unexplained(&tenon), [""; 0]);
    }

    /// The doc comment of a flattened struct would replace it.
    #[test]
    fn a_command_keeps_its_description_once_it_is_built() {
        let abouts = |tenon: &clap::Command| -> Vec<_> {
            let commands = tenon.get_subcommands().filter(|command| command.get_name() != "help");
            commands.map(|command| command.get_about().map(ToString::to_string)).collect()
        };
        let mut tenon = <super::Cli as clap::CommandFactory>::command();
        let before = abouts(&tenon);
        tenon.build();
        assert_eq!(abouts(&tenon), before);
    }
}
