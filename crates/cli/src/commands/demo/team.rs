//! The demo's second part: a real Controller, real Git and a scripted team.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use tenon_agent::Environment;
use tenon_control::{Controller, Lifetime};
use tenon_ops::{TaskOptions, TaskSettings, TaskStart, TaskView};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, Fault, Model};

use super::CHECK;
use super::scripted_team::ScriptedTeam;
use crate::commands::team::follow::Follower;
use crate::commands::team::{client_in, start, text};
use crate::exit::Failure;
use crate::out::{self, Format, Style};
use crate::signals::Signals;

const GOAL: &str = "add tax and shipping";
const FILES: &[(&str, &str)] = &[
    (
        "lib/price.sh",
        "# The price in cents after a discount in percent.\ndiscounted() { echo $(($1 - $1 * $2 / 100)); }\n",
    ),
    ("tests/price.sh", "expect 1500 discounted 2000 25\n"),
    (
        "test.sh",
        "expect() {\n    want=$1; shift; got=$(\"$@\")\n    [ \"$got\" = \"$want\" ] || { echo \"$*: wanted $want, got $got\"; exit 1; }\n}\n\
         for file in lib/*.sh tests/*.sh; do . \"./$file\"; done\n",
    ),
];
/// How long each reply takes on a terminal, so that a person can follow.
const PACE: Duration = Duration::from_millis(600);

/// Gives the task as it ended, or `None` if there is no Git.
pub async fn run(
    folder: &Path,
    environment: Environment,
    no_sandbox: bool,
    format: Format,
    signals: &Signals,
) -> Result<Option<TaskView>, Failure> {
    let project = folder.join("shop");
    let home = folder.join("home");
    for (name, content) in FILES {
        fs::create_dir_all(project.join(name).with_file_name(""))?;
        fs::write(project.join(name), content)?;
    }
    let environment = Environment { current_dir: project, ..environment };
    match git(&environment, "init --quiet").await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            out::warning("Git is not installed, so the demo of a team is left out.");
            return Ok(None);
        }
        other => other?,
    };
    git(&environment, "add --all").await?;
    git(&environment, "-c user.name=Tenon -c user.email=tenon@localhost commit --quiet --message Start")
        .await?;
    if format == Format::Text {
        out::data("\nNow a team. Its models are scripts too; the merges and checks are real.\n\n")?;
        out::note(&[(Style::Bold, &format!("$ tenon task start \"{GOAL}\" --check \"{CHECK}\""))]);
    }

    let pace = if out::can_ask(format) { PACE } else { Duration::ZERO };
    let models = Box::new(move |_: &_| Box::new(ScriptedTeam { pace }) as Box<dyn Model>);
    let controller = Controller::start(&home, environment.clone(), Some(models)).await?;
    let client = client_in(environment.clone(), &home, None)?;
    let options = TaskOptions {
        no_sandbox,
        adapter: Some("fake".into()),
        model: Some("scripted".into()),
        settings: TaskSettings { check: vec![CHECK.into()], ..TaskSettings::default() },
        ..TaskOptions::default()
    };
    let stop = CancellationToken::new();
    let watched = async {
        let _stop = stop.drop_guard_ref();
        let input = TaskStart::with_defaults(GOAL.into(), options);
        let view = client.call(&input, None).await?;
        start::announce(&view, format);
        let watch = Follower { client: &client, format, keys: "Ctrl-C ends the demo" };
        let seen = view.task.events;
        watch.until_user_is_needed(view, seen, &signals.cancel).await
    };
    let view = tokio::join!(watched, controller.serve(Lifetime::UntilStopped, &stop)).0?;
    if signals.cancel.is_cancelled() {
        let fault = Fault::new(Code::CANCELLED, "The demo was cancelled");
        return Err(Failure { fault, exit: signals.exit() });
    }
    if format == Format::Text {
        let diff = format!("diff --stat HEAD tenon/{}", view.task.id);
        let changes = git(&environment, &diff).await.map(|stat| format!("$ git {diff}\n{stat}"));
        out::data(&format!(
            "\n{}",
            text::paragraphs([
                text::task::outcome(&view),
                changes.or_warn("show the demo's changes").unwrap_or_default()
            ])
        ))?;
    }
    Ok(Some(view))
}

/// Without the user's configuration, whose hooks and signing are not meant for a throw-away project.
async fn git(environment: &Environment, arguments: &str) -> io::Result<String> {
    let output = tokio::process::Command::new("git")
        .args(arguments.split(' '))
        .current_dir(&environment.current_dir)
        .env_clear()
        .envs(environment.get("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .stdin(Stdio::null())
        .output()
        .await?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => {
            Err(io::Error::other(format!("git {arguments}: {}", String::from_utf8_lossy(&output.stderr))))
        }
    }
}
