//! Workers on a machine that has only so many processes and open files.

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tenon_testkit::ScriptedModel;

use super::{TASK, Team, requests_of, worker};
use crate::world::{holds, wait_until};

#[test]
fn a_fork_loop_costs_only_its_own_command() {
    let mut team = Team::new();
    team.fields = json!({"sandbox": {"maxProcesses": 40}});
    let model = team.serve(ScriptedModel::start(worker));
    team.begin(&[]);
    let items = ["for i in {1..150}; do sleep 60 & done; wait", "touch one"].map(|it| team.item(it, &[]));
    for run in items.map(|item| team.dispatch(&item)) {
        assert_eq!(team.wait(&run)["status"], "completed");
    }
    let results: String =
        requests_of(&model, super::Role::Worker).iter().map(|it| it.tool_results.concat()).collect();
    holds(&results, &["Tenon killed this command", "sandbox.maxProcesses"]);
}

#[test]
fn workers_queue_at_the_limit_of_open_files() {
    let (team, _model) = Team::manual(&[]);
    let items: Vec<_> = (0..8).map(|_| team.item("until [ -e go ]; do sleep 0.05; done", &[])).collect();
    let first = team.dispatch(&items[0]);
    let controller = Pid::from_raw(team.ok(&["controller", "status"])["pid"].as_i64().unwrap() as i32);
    prlimit(controller, Resource::Nofile, Rlimit { current: Some(90), maximum: Some(90) }).unwrap();
    let runs: Vec<_> = [first].into_iter().chain(items[1..].iter().map(|item| team.dispatch(item))).collect();
    let statuses = || {
        let runs = team.task(&["run", "list", TASK])["items"].clone();
        ["running", "queued"]
            .map(|wanted| runs.as_array().unwrap().iter().filter(|run| run["status"] == wanted).count())
    };
    wait_until("two run and six wait", || statuses() == [2, 6]);
    for number in 1..=runs.len() {
        let workspace = team.workspace(&format!("work-{number}"));
        wait_until("it has its turn", || workspace.join("README.md").exists());
        team.write(workspace.join("go"), "");
    }
    runs.iter().for_each(|run| assert_eq!(team.wait(run)["status"], "completed"));
}

#[test]
fn a_shortage_pauses_the_task_with_its_own_hint_and_fails_no_run() {
    let mut team = Team::new();

    let short = team.workspace("work-1").join("short");
    team.before_git(&format!(
        "[ ! -e '{}' ] || {{ echo 'error: cannot fork(): Resource temporarily unavailable' >&2; exit 128; }}",
        short.display(),
    ));
    let _model = team.serve(ScriptedModel::start(worker));
    team.begin(&[]);
    let run = team.dispatch(&team.item("touch short", &[]));
    team.wait_for_task("it is paused", |task| task["status"] == "paused");
    holds(&team.show(), &["out_of_resources", "ulimit -u"]);
    std::fs::remove_file(short).unwrap();
    team.task(&["resume", TASK]);
    assert_eq!(team.wait(&run)["status"], "completed");
}
