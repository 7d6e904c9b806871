//! What Tenon adds to an outside agent. The agent is the stand-in, whose own start is too short to hide it.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::team::Home;
use super::{LAUNCHES, mebibytes, memory_of, milliseconds, row, tree};
use crate::Result;

/// With this first argument, this program is the agent.
pub const AS_AGENT: &str = "--stand-in";

pub fn run(binary: &Path, folder: &Path) -> Result {
    let agent = std::env::current_exe()?;
    for driver in ["codex", "claude", "acp"] {
        // One for each, since the times grow with the number of requests that it keeps.
        let model = ScriptedModel::start(|request| match request.user_texts.last() {
            Some(text) if text.contains("First") => Answer::text("Ready."),
            _ => Answer::silence(),
        });
        let mut own = Vec::new();
        let home = Home::new(binary, folder.join(driver))?;
        let env = json!({"STAND_IN_MODEL": model.address().to_string()});
        let entry = json!({"driver": driver, "command": agent, "args": [AS_AGENT], "env": env});
        fs::write(home.folder.join(".tenon/config.json"), json!({"agents": {"it": entry}}).to_string())?;
        let (mut times, mut added, mut all) = (Vec::new(), Vec::new(), Vec::new());
        for task in 1..=LAUNCHES {
            own.push(alone(&agent, &home.folder, &model)?);
            // A draft's Leader waits for a message. Its first turn makes the workspace, so the second is timed.
            home.tenon("task create --project app --title Bench --agent it --allow-network")?;
            let send = |text: &str| {
                let (count, started) = (model.requests().len(), Instant::now());
                home.tenon(&format!("task message send task-{task} {text}"))?;
                Result::Ok(model.wait_for(count + 1).received_at - started)
            };
            let controller = home.tenon("controller status")?["pid"].as_u64().ok_or("no Controller")? as u32;
            let of_tenon = || -> u64 {
                let is_tenon =
                    |id: &u32| fs::read_link(format!("/proc/{id}/exe")).map_or(true, |exe| exe != agent);
                tree(controller).into_iter().filter(is_tenon).flat_map(memory_of).sum()
            };
            send("First")?;
            while home.tenon(&format!("task wake show task-{task}"))?["status"] != "done" {}
            let idle = of_tenon();
            times.push(send("Second")?);
            all.push(of_tenon());
            added.push(of_tenon().saturating_sub(idle));
            home.tenon(&format!("task cancel task-{task}"))?;
            while home.folder.join(format!(".tenon/work/task-{task}")).exists() {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        let more = milliseconds(&times) - milliseconds(&own);
        row(
            &format!("`{driver}`: from `task message send` to the agent's request, beyond its own start"),
            format!("{more:+.2} ms"),
        );
        row(
            &format!("`{driver}`: memory that a turn adds beyond the agent's own, and with the Controller"),
            format!("{}, {}", mebibytes(&added), mebibytes(&all)),
        );
        row(&format!("`{driver}`: the stand-in's own start"), format!("{:.2} ms", milliseconds(&own)));
    }
    Ok(())
}

/// From its launch to its request, with no sandbox and no tools of a role.
fn alone(agent: &Path, home: &Path, model: &ScriptedModel) -> Result<Duration> {
    let (count, mut command) = (model.requests().len(), Command::new(agent));
    command
        .args([AS_AGENT, "-p"])
        .env_clear()
        .env("HOME", home)
        .env("STAND_IN_MODEL", model.address().to_string());
    let started = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    writeln!(
        child.stdin.as_ref().ok_or("no pipe")?,
        "{}",
        json!({"type": "user", "message": {"content": "Hello"}})
    )?;
    let time = model.wait_for(count + 1).received_at - started;
    child.wait().map(|_| Ok(time))?
}
