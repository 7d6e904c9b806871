//! The job of a user who syncs a task, and later merges it into a base that has moved again.

use super::ledger;
use super::trial::Trial;
use crate::world::{World, wait_until};

const TASK: &str = "task-1";
/// Each project's folder from the first one's.
const FOLDERS: [&str; 2] = [".", "../second"];
const CHECK: &str = "test ! -f work || test -f first-news";

/// Only the sync and the merge are harmed. After a kill, the user gives the same command again.
pub(super) fn sync_and_merge(trial: &mut Trial, projects: usize) {
    let folders = &FOLDERS[..projects];
    begin(&trial.world, folders);
    move_bases(&trial.world, folders, "first-news");
    repeat_after_kills(trial, &["task", "sync", TASK]);
    repeat_after_kills(trial, &["task", "complete", TASK]);
    move_bases(&trial.world, folders, "second-news");
    repeat_after_kills(trial, &["task", "deliver", TASK, "--merge"]);
    trial.relent();
    wait_until("the workspaces are removed", || {
        let view = trial.tenon(&["task", "show", TASK, "--json"]).exits(0).json();
        assert!(view["status"] == "completed" && view["delivery"]["merged"] == true, "{view}");
        view["workspaces"].as_array().unwrap().is_empty()
    });
    trial.tenon(&["controller", "stop"]).exits(0);
    trial.close();

    for folder in folders {
        let git = |words: &str| trial.world.git(&format!("-C {folder} {words}"));
        assert_eq!(git("log --reverse --format=%s main"), "start\nfirst-news\nsecond-news\nThe goal.\n");
        assert_eq!(git("rev-parse main"), git("rev-parse tenon/task-1"));
        assert_eq!(git("status --porcelain -uall"), "");
        let files = ledger::files(&trial.world.project.join(folder));
        assert_eq!(Vec::from_iter(files.keys()), ["README.md", "first-news", "second-news", "work"]);
        assert_eq!(files["work"], "done\n");
    }
}

/// A task that the user leads, with a new file in each project. No Controller is left, since one that the trial
/// has not started would pass no failpoint.
fn begin(world: &World, folders: &[&str]) {
    let mut create = vec!["task", "create", "--title=The goal.", "--manual", "--review=leader"];
    for (folder, name) in folders.iter().zip(["first", "second"]) {
        if *folder != "." {
            world.git(&format!("clone -q . {folder}"));
        }
        world.ok(&["project", "add", folder, "--name", name, "--check", CHECK]);
        create.extend(["--project", name]);
    }
    world.ok(&create);
    for workspace in world.ok(&["task", "activate", TASK])["workspace"].as_array().unwrap() {
        world.write(format!("{}/work", workspace.as_str().unwrap()), "done\n");
    }
    world.ok(&["controller", "stop"]);
}

fn move_bases(world: &World, folders: &[&str], file: &str) {
    for folder in folders {
        world.write(format!("{folder}/{file}"), "");
        world.git(&format!("-C {folder} add {file}"));
        world.git(&format!("-C {folder} commit -qm {file}"));
    }
}

/// The request id lets a command be repeated that had taken effect.
fn repeat_after_kills(trial: &mut Trial, command: &[&str]) {
    loop {
        let kills = trial.figures.kills;
        if trial.tenon(&[command, &["--request-id", command[1]]].concat()).code == Some(0) {
            return;
        }
        assert!(trial.figures.kills > kills, "it failed without a kill");
    }
}
