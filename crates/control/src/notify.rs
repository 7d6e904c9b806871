//! The user's `notify` command, which hears of a task's bulletins.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tenon_git::ProgramRunner;
use tenon_tasks::{Bulletin, Topic};
use tenon_types::log::OrWarn;
use tenon_types::text;

use crate::task::LoadedTask;
use crate::{Result, release};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs it once for each. A failure is only logged, and holds up no work.
pub(crate) async fn run(task: Arc<LoadedTask>, bulletins: Vec<Bulletin>) {
    for bulletin in bulletins {
        tell(&task, &bulletin).await.or_warn(&format!("run the notify command for {}", task.id));
    }
}

async fn tell(task: &LoadedTask, bulletin: &Bulletin) -> Result {
    let topic = match bulletin.topic {
        Topic::Question { .. } => "question",
        Topic::Plan => "plan",
        Topic::Pause => "pause",
        Topic::Outcome => "outcome",
        Topic::Message => return Ok(()),
    };
    // Whatever needs the configuration next says what is wrong with it.
    let Ok(config) = task.config.load().await else { return Ok(()) };
    let Some(command) = &config.fields.notify else { return Ok(()) };
    let words = format!("{} {} {}", bulletin.task, bulletin.text, bulletin.quote);
    let own = [
        ("TENON_TASK", bulletin.task.to_string()),
        ("TENON_TOPIC", topic.into()),
        ("TENON_MESSAGE", text::line(&text::plain(&words), 1000)),
    ];
    let inherited = config.environment.variables.iter();
    let inherited =
        inherited.filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
    let variables = inherited.chain(own.map(|(name, value)| (name.into(), value))).collect();
    let environment = release::environment(task, variables).await?;
    let runner = ProgramRunner { timeout: TIMEOUT, ..environment.for_queries(&task.services.stopping) };
    let input = format!("{}\n", json!(bulletin));
    let output = runner.run("sh", ["-c", command.expose()], Path::new("/"), &input).await?;
    output.success("It").map(drop).map_err(|fault| environment.masked(fault))
}
