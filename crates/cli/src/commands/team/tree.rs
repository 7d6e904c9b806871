//! The command lines of `project` and `task`, which come from the table of operations.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use tenon_ops::{Effect, GROUPS, Operation, OperationSpec, TaskDeliver, TaskStart, TaskUpdate, specs};

use super::{follow, release, start};
use crate::commands::Consent;
use crate::flags::StoreFlags;

pub const REQUEST_ID: &str = "request-id";

/// A command of the table, with its arguments still unread.
pub struct Invocation {
    pub path: String,
    pub matches: ArgMatches,
}

impl Subcommand for Invocation {
    /// A group's commands are built only when the command line reaches it.
    fn augment_subcommands(tenon: Command) -> Command {
        tenon.subcommands(GROUPS.iter().filter(|(path, _)| !path.contains(' ')).map(|&(name, about)| {
            Command::new(name).about(about).defer(|group| {
                let path = group.get_name().to_owned();
                StoreFlags::augment_args(fill(group, &path))
            })
        }))
    }

    fn augment_subcommands_for_update(tenon: Command) -> Command {
        Self::augment_subcommands(tenon)
    }

    fn has_subcommand(name: &str) -> bool {
        GROUPS.iter().any(|(path, _)| *path == name)
    }
}

impl FromArgMatches for Invocation {
    fn from_arg_matches(mut matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        while let Some((word, inner)) = matches.subcommand() {
            words.push(word);
            matches = inner;
        }
        if words.is_empty() {
            return Err(clap::Error::new(ErrorKind::MissingSubcommand));
        }
        Ok(Self { path: words.join(" "), matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|invocation| *self = invocation)
    }
}

fn fill(group: Command, path: &str) -> Command {
    let name =
        |child: &'static str| child.rsplit_once(' ').filter(|split| split.0 == path).map(|split| split.1);
    let operations = specs().filter_map(|spec| Some((spec, Command::new(name(spec.path)?))));
    let operations = operations.flat_map(|(spec, command)| {
        let follow = name(follow::PATH).filter(|_| spec.path == TaskStart::PATH);
        [deferred(command, spec)].into_iter().chain(follow.map(Command::new).map(follow::Args::augment_args))
    });
    let groups = GROUPS
        .iter()
        .filter_map(|&(inner, about)| Some(fill(Command::new(name(inner)?).about(about), inner)));
    group.subcommand_required(true).arg_required_else_help(true).subcommands(operations).subcommands(groups)
}

/// Its arguments are built only when the command line names it. The display name, which is the one that clap
/// would give, says then which operation it is.
fn deferred(command: Command, spec: &OperationSpec) -> Command {
    fn name(spec: &OperationSpec) -> String {
        format!("tenon-{}", spec.path.replace(' ', "-"))
    }
    command.about(spec.about).display_name(name(spec)).defer(|command| {
        let spec = specs().find(|spec| command.get_display_name() == Some(&name(spec)));
        spec.into_iter().fold(command, operation)
    })
}

fn operation(command: Command, spec: &OperationSpec) -> Command {
    let request_id = Arg::new(REQUEST_ID)
        .long(REQUEST_ID)
        .value_name("ID")
        .help("Makes it safe to repeat: a call with the same id changes nothing, and gets the same answer");
    let yes = Arg::new("yes").long("yes").short('y').action(ArgAction::SetTrue).hide(true);
    let kind = spec.path.rsplit(' ').nth(1).unwrap_or_default();
    let command = (spec.arguments)(command).mut_args(|arg| match arg.get_id().as_str() {
        _ if arg.get_help().is_some() => arg,
        "task" => arg.help("Such as task-1"),
        "id" if kind == "knowledge" => arg.help("Such as app/knowledge-2"),
        "id" => arg.help(format!("Such as task-1/{kind}-2")),
        _ => arg,
    });
    let command = command.mut_args(|arg| {
        let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        // What is left out of an update stays as it is.
        if spec.path == TaskUpdate::PATH {
            help.truncate(help.find(" [default:").unwrap_or(help.len()));
            help = help.replace("A label to list it by", "Replaces the labels");
        }
        let is_unmarked = matches!(arg.get_action(), ArgAction::Append) && !help.contains("repeatable");
        arg.help(if is_unmarked { help + " (repeatable)" } else { help })
    });
    let command = match spec.effect {
        Effect::Read => command,
        Effect::Change if spec.path == TaskStart::PATH => start::arguments(command).arg(request_id),
        Effect::Change if spec.path == TaskDeliver::PATH => release::arguments(command).arg(request_id),
        Effect::Change | Effect::Authorize => command.arg(yes).arg(request_id),
        Effect::Destroy => Consent::augment_args(command).arg(request_id),
    };
    command.about(spec.about).long_about(None)
}
