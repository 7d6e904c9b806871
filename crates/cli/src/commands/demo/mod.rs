//! `tenon demo`: the real loop, tools, sandbox and store on a throw-away project, with a scripted model.

mod scripted_team;
mod team;

use std::fs;

use serde::Serialize;
use serde_json::{Value, json};
use tenon_agent::config::Flag;
use tenon_agent::{Authority, Config, Confinement, Environment, PlainHttp};
use tenon_engine::OnToolFailure;
use tenon_ops::TaskView;
use tenon_types::{
    Call, Grant, Message, Model, ModelError, ModelProgress, ModelRequest, Reply, Status, async_trait,
};

use crate::commands::run::{Report, Run, View};
use crate::commands::team::follow;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format, Style};
use crate::signals::Signals;

const PROMPT: &str = "fix the failing test";
const CHECK: &str = "sh test.sh";
const INVITATION: &str = "
Now try it in your own project, with a real model:
  tenon                   a conversation; it asks before it changes anything
  tenon run \"…\"           one agent, in this folder
  tenon task start \"…\"    a team, on a branch of its own
";
const FILES: &[(&str, &str)] = &[
    (
        "price.sh",
        "# The price in cents after a discount in percent.\ndiscounted() {\n    echo $(($1 + $1 * $2 / 100))\n}\n",
    ),
    (
        "test.sh",
        ". ./price.sh\ngot=$(discounted 2000 25)\n[ \"$got\" = 1500 ] || { echo \"discounted 2000 25: wanted 1500, got $got\"; exit 1; }\n",
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run the demo's commands unconfined, on a system that has no sandbox
    #[arg(long)]
    no_sandbox: bool,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let signals = Signals::watch()?;
    let folder = tempfile::Builder::new().prefix("tenon-demo-").tempdir()?;
    let project = folder.path().join("project");
    fs::create_dir(&project)?;
    FILES.iter().try_for_each(|(name, content)| fs::write(project.join(name), content))?;
    // The user's own configuration and store play no part.
    let own = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"TENON_"));
    let variables = own.chain([("TENON_HOME".into(), folder.path().join("home").into())]).collect();
    let flags = [Flag { field: "adapter", name: String::new(), text: "fake".into() }];
    let environment = Environment { variables, current_dir: project };
    let config = Config::load(environment.clone(), None, &flags)?;
    let mut chain = config.chain(PlainHttp::Loopback)?;
    chain.primary.name = "scripted".into();
    chain.on_tool_failure = OnToolFailure::TellModel;
    let view = View::from(format);
    if view == View::Steps {
        out::data("A demo on a throw-away project. The model is a script; the tools are real.\n\n")?;
        out::note(&[(
            Style::Bold,
            &format!("$ tenon run \"{PROMPT}\" --allow-write --allow-command --check \"{CHECK}\""),
        )]);
    }
    let authority = Authority {
        grants: [Grant::Write, Grant::Command].into(),
        confinement: if args.no_sandbox { Confinement::None } else { Confinement::Sandbox },
        ..Authority::default()
    };
    let run = Run {
        config,
        chain,
        authority,
        prompt: PROMPT.into(),
        checks: vec![CHECK.into()],
        answer_form: None,
        session: None,
        view,
    };
    let run = run.with_model(Some(Box::new(|_, _| Box::new(Script))), &signals).await?;
    if view == View::Steps || run.result.status != Status::Completed {
        let exit = run.print(view, &signals)?;
        if exit != Exit::Success {
            return Ok(exit);
        }
    }
    let team = team::run(folder.path(), environment, args.no_sandbox, format, &signals).await?;
    let exit = team.as_ref().map_or(Exit::Success, follow::exit);
    match format {
        Format::Json => out::json(&Outcome { run, team })?,
        Format::Text if exit == Exit::Success => out::data(INVITATION)?,
        Format::Text => {}
    }
    Ok(exit)
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    run: Report,
    team: Option<TaskView>,
}

fn say(text: &str, calls: Vec<(&str, Value)>) -> Reply {
    let calls = calls
        .into_iter()
        .map(|(name, input)| Call::new(name, input.as_object().cloned().unwrap_or_default()));
    Reply { text: text.into(), calls: calls.collect(), ..Reply::default() }
}

struct Script;

#[async_trait]
impl Model for Script {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        progress: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        let step = request.messages.iter().filter(|message| matches!(message, Message::Assistant(_))).count();
        let (text, calls): (&str, Vec<(&str, Value)>) = match step {
            0 => ("I am a scripted model. First I run the test.", vec![("Bash", json!({"command": CHECK}))]),
            1 => (
                "",
                vec![("Search", json!({"pattern": "discounted"})), ("Read", json!({"path": "price.sh"}))],
            ),
            2 => (
                "The discount is added to the price, where it should be taken off.",
                vec![("Edit", json!({"path": "price.sh", "find": "$1 + $1", "replace": "$1 - $1"}))],
            ),
            _ => ("`discounted` in price.sh now subtracts the discount.", Vec::new()),
        };
        progress(ModelProgress::Text(text));
        Ok(say(text, calls))
    }
}
