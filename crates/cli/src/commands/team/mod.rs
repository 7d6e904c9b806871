//! `tenon project`, `tenon task` and `tenon controller`: a front on the table of operations.

pub mod controller;
pub mod follow;
mod goal;
mod live;
mod plan;
mod prompt;
mod release;
mod screen;
pub mod start;
pub mod text;
mod tree;

use std::path::{Path, PathBuf};

use clap::FromArgMatches;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_agent::config::{MISSING_KEY, NO_MODEL};
use tenon_agent::{Config, Environment};
use tenon_ops::protocol::{CallerContext, CallerKind};
use tenon_ops::{
    Client, Effect, Operation, OperationSpec, TaskCreate, TaskDeliver, TaskShow, TaskStart, TaskView,
    WorkflowResume, WorkflowRun,
};
use tenon_tasks::RecordId;
use tenon_types::{Code, Fault};

use self::release::ReleaseCommand;
use self::start::StartCommand;
pub use self::tree::Invocation;
use crate::commands::Consent;
use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, StoreFlags};
use crate::out::{self, Format};

pub async fn execute(Invocation { path, matches }: Invocation, format: Format) -> Result<Exit, Failure> {
    let flags = StoreFlags::from_arg_matches(&matches)?;
    let config = flags.load()?;
    if path == follow::PATH || tenon_ops::spec(&path)?.effect == Effect::Read {
        flags.require_store(&config)?;
    }
    let client = client(&config, &flags)?;
    let request_id = matches.try_get_one::<String>(tree::REQUEST_ID).ok().flatten().map(String::as_str);
    let release = ReleaseCommand { client: &client, request_id, format };
    match path.as_str() {
        follow::PATH => {
            return follow::execute(&client, FromArgMatches::from_arg_matches(&matches)?, format).await;
        }
        TaskStart::PATH => {
            let start = StartCommand { client: &client, config: &config, flags: &flags, request_id, format };
            let args = start::Args::from_arg_matches(&matches)?;
            return start.execute(TaskStart::from_arg_matches(&matches)?, args).await;
        }
        TaskDeliver::PATH if matches.get_flag("pr") => {
            let args = release::Args::from_arg_matches(&matches)?;
            let consent = Consent::from_arg_matches(&matches)?;
            return release.pull_request(TaskDeliver::from_arg_matches(&matches)?, args, consent).await;
        }
        WorkflowRun::PATH => {
            let input = WorkflowRun::from_arg_matches(&matches)?;
            return release.follow(input.id.task(), client.call(&input, request_id)).await;
        }
        WorkflowResume::PATH => {
            let input = WorkflowResume::from_arg_matches(&matches)?;
            return release.follow(input.id.task(), client.call(&input, request_id)).await;
        }
        _ => {}
    }
    let spec = tenon_ops::spec(&path)?;
    let input = (spec.input)(&matches)?;
    if spec.effect == Effect::Destroy {
        let plan = plan(spec, &input);
        if !Consent::from_arg_matches(&matches)?.given(format, &plan).await? {
            let report = json!({"dryRun": true, "operation": path, "input": input});
            format.print(&report, |_| format!("{plan}. Nothing was changed."))?;
            return Ok(Exit::Success);
        }
    }
    let output = client.call_path(&path, input, request_id).await.map_err(refusal)?;
    if path == TaskCreate::PATH {
        TaskView::deserialize(&output).iter().for_each(start::warn_of_changes_left_out);
    }
    match format {
        Format::Json => out::json(&output)?,
        Format::Text => {
            out::data(&text::describe(spec, &output))?;
            if spec.effect != Effect::Read {
                out::data(&next_step(&client, &output).await.unwrap_or_default())?;
            }
        }
    }
    Ok(Exit::Success)
}

/// That of the task which a changed record is part of.
async fn next_step(client: &Client, record: &Value) -> Option<String> {
    let view = match record["id"].as_str()?.split_once('/') {
        // A project may have a name like a task's.
        Some((_, rest)) if rest.starts_with("knowledge-") => return None,
        // It has said so itself.
        Some((_, rest)) if rest.starts_with("workflow-") => return None,
        Some((task, rest)) if rest.starts_with("grant-") && record["status"] == "valid" => {
            return Some(format!(
                "Next: Plan the release with `tenon task workflow create {task} --step …`.\n"
            ));
        }
        Some((task, _)) => client.call(&TaskShow { task: task.parse().ok()? }, None).await.ok()?,
        None => TaskView::deserialize(record).ok()?,
    };
    Some(text::task::next(&view))
}

pub fn client<const GROUPS: u32>(config: &Config, flags: &ConfigFlags<GROUPS>) -> Result<Client, Failure> {
    let file = flags.file.as_ref().map(|_| config.file.clone());
    client_in(Environment::clone(&config.environment), config.state_dir(), file)
}

pub fn client_in(
    environment: Environment,
    state_dir: &Path,
    config_file: Option<PathBuf>,
) -> Result<Client, Failure> {
    let state_dir = std::path::absolute(state_dir)?;
    let variables = environment.variables.into_iter();
    let variables =
        variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let current_dir = environment.current_dir;
    let caller =
        CallerContext { variables: variables.collect(), current_dir, config_file, speaker: CallerKind::User };
    Ok(Client { starter: controller::starter(&state_dir)?, state_dir, caller })
}

fn refusal(fault: Fault) -> Failure {
    if [Code::INVALID_CONFIGURATION, NO_MODEL, MISSING_KEY].contains(&fault.code) {
        Failure::misuse(fault)
    } else {
        fault.into()
    }
}

/// What an operation would do, and to what.
fn plan(spec: &OperationSpec, input: &Value) -> String {
    let names: Vec<_> =
        input.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str()).collect();
    format!("{}: {}", spec.about, names.join(", "))
}
