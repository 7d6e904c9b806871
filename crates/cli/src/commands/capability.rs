//! `tenon capability`: the table of operations, with who may call each. It needs no Controller.

use serde_json::{Value, json};
use tenon_ops::protocol::CallerKind;
use tenon_ops::{OperationSpec, Role};
use tenon_types::text;

use super::team::text::{fields, paragraphs};
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the operations whose name or description has all these words
    Search {
        /// Such as `review` [default: list all]
        words: Vec<String>,
        /// Only those that this one may call
        #[arg(long)]
        caller: Option<Caller>,
    },
    /// Show an operation's effect, callers and input
    Describe {
        /// Its command, such as `task work dispatch`, or its tool, such as `work_dispatch`
        #[arg(required = true)]
        name: Vec<String>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Caller {
    User,
    /// An agent that acts as the user, through `tenon mcp serve`
    Client,
    Operator,
    Leader,
    Worker,
    Reviewer,
}

impl Caller {
    fn may_call(self, spec: &OperationSpec) -> bool {
        match self {
            Self::User => spec.is_for(CallerKind::User),
            Self::Client => spec.is_for(CallerKind::Client),
            Self::Operator => spec.is_for(CallerKind::Operator),
            Self::Leader => spec.roles.contains(&Role::Leader),
            Self::Worker => spec.roles.contains(&Role::Worker),
            Self::Reviewer => spec.roles.contains(&Role::Reviewer),
        }
    }
}

fn callers(spec: &OperationSpec) -> Vec<String> {
    let all = <Caller as clap::ValueEnum>::value_variants().iter();
    all.filter(|caller| caller.may_call(spec)).map(out::name).collect()
}

fn summary(spec: &OperationSpec) -> Value {
    json!({
        "name": spec.path,
        "tool": spec.tool_name(),
        "description": spec.about,
        "effect": spec.effect,
        "callers": callers(spec),
    })
}

pub fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    match args.verb {
        Verb::Search { words, caller } => search(&words.join(" ").to_lowercase(), caller, format)?,
        Verb::Describe { name } => describe(&text::line(&name.join(" ").to_lowercase(), 200), format)?,
    }
    Ok(Exit::Success)
}

fn search(words: &str, caller: Option<Caller>, format: Format) -> Result<(), Failure> {
    let is_wanted = |spec: &&OperationSpec| {
        let known = format!("{} {} {}", spec.path, spec.tool_name(), spec.about).to_lowercase();
        words.split_whitespace().all(|word| known.contains(word)) && caller.is_none_or(|it| it.may_call(spec))
    };
    let found: Vec<_> = tenon_ops::specs().filter(is_wanted).collect();
    let items: Vec<_> = found.iter().map(|spec| summary(spec)).collect();
    format.print(&json!({"items": items, "nextCursor": null}), |_| {
        if found.is_empty() {
            return "No operation matches. `tenon capability search` lists them all.".into();
        }
        let row = |spec: &&OperationSpec| {
            [spec.path.into(), out::name(&spec.effect), callers(spec).join(", "), spec.about.into()]
        };
        out::listing(["OPERATION", "EFFECT", "CALLERS", "DOES"], found.iter().map(row))
    })?;
    Ok(())
}

fn describe(name: &str, format: Format) -> Result<(), Failure> {
    let spec = match tenon_ops::specs().find(|spec| spec.tool_name() == name) {
        Some(spec) => spec,
        None => tenon_ops::spec(name).map_err(|fault| fault.hint("`tenon capability search` lists them."))?,
    };
    let mut details = summary(spec);
    details["inputSchema"] = spec.input_schema();
    format.print(&details, |_| {
        let facts = [
            ("Command", format!("tenon {}", spec.path)),
            ("Tool", spec.tool_name()),
            ("Effect", out::name(&spec.effect)),
            ("Callers", callers(spec).join(", ")),
        ];
        paragraphs([spec.about.into(), fields(facts), format!("{:#}", spec.input_schema())])
    })?;
    Ok(())
}
