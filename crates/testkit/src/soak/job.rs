//! The jobs of a trial: what a user types to see one through, and how it must end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::script::{self, CLASH, FROM_BASE, LINKED, SHARED};
use super::trial::{Figures, Harm, Trial};
use super::weather::Weather;
use super::{ledger, merging};
use crate::world::{ALL, Ran, World, wait_until};
use crate::{Answer, Request, ScriptedModel};

const TASK: &str = "task-1";
const BRANCH: &str = "tenon/task-1";

#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// A `tenon run` that reads, edits, writes and runs commands.
    Run,
    /// A task with a Leader, a Worker for each item, a check, a review and a delivery.
    Task { items: usize, setup: Option<&'static str> },
    /// Such a task whose two items conflict, and whose base gets a commit that conflicts with the Leader's work.
    Conflicts,
    /// A task over one or two projects that is synced, completed, and merged into a base that has moved again.
    Merge { projects: usize },
}

impl Job {
    pub const TEAM: Self = Self::Task { items: 2, setup: None };
    pub const TEAM_WITH_SETUP: Self = Self::Task { items: 2, setup: Some("echo ready > from-setup") };

    fn answer(self, request: &Request) -> Answer {
        match self {
            Self::Run => script::run(request),
            Self::Task { items, .. } => script::team(items, false, request),
            Self::Conflicts => script::team(2, true, request),
            Self::Merge { .. } => Answer::error(400, "no agent has a part in it"),
        }
    }

    fn carry_out(self, trial: &mut Trial) {
        let items = match self {
            Self::Run => None,
            Self::Task { items, .. } => Some(items),
            Self::Conflicts => Some(2),
            Self::Merge { projects } => return merging::sync_and_merge(trial, projects),
        };
        trial.world.write(SHARED, script::shared(items.unwrap_or(0)));
        if items.is_none() {
            trial.world.write(LINKED, script::shared(0));
            std::fs::hard_link(trial.world.project.join(LINKED), trial.world.home.join(LINKED)).unwrap();
        }
        ["add -A", "commit -qm shared"].into_iter().for_each(|words| drop(trial.world.git(words)));
        let mut before = ledger::files(&trial.world.project);
        let mut after: BTreeMap<_, _> = before.clone().into_iter().chain(script::expected(items)).collect();
        match self {
            Self::Run => run(trial, &after),
            Self::Task { items, setup } => task(trial, items, setup, &after),
            Self::Conflicts => {
                let (file, line) = FROM_BASE;
                before.insert(file.into(), line.into());
                after.entry(file.into()).or_default().insert_str(0, line);
                after.insert(CLASH.into(), "all\n".into());
                task(trial, 2, None, &after);
            }
            Self::Merge { .. } => {}
        }
        assert_eq!(ledger::files(&trial.world.project), before, "the user's files are not as they were");
        assert_eq!(trial.world.git("status --porcelain --branch"), "## main\n");
        if !trial.had_trouble() {
            let requests = trial.model.requests();
            for result in requests.iter().flat_map(|it| &it.tool_results).filter(|it| script::is_error(it)) {
                let is_due = script::is_void(result)
                    || script::is_review_pending(result)
                    || matches!(self, Self::Conflicts)
                        && ["integration_conflict", "items_open"].iter().any(|code| result.contains(code))
                    || result.contains("The outcome of this call is unknown");
                assert!(is_due, "a call failed: {result}");
            }
        }
    }
}

/// Carries a job through a harm. If it panics, it leaves the world's folder to be looked at.
pub fn trial(mut world: World, job: Job, harm: &Harm) -> Figures {
    let (seed, mishaps) = match *harm {
        Harm::Weather { seed, mishaps } => (seed, mishaps),
        Harm::Kills { seed, .. } => (seed, &[][..]),
        _ => (0, &[][..]),
    };
    world.fields = json!({"contextTokens": 10_000_000, "retry": {"baseDelayMs": 10, "maxDelayMs": 200}});
    if !mishaps.is_empty() {
        (world.fields["stallTimeoutMs"], world.fields["modelTimeoutMs"]) = (json!(300), json!(20_000));
    }
    let mut weather = Weather::new(seed, mishaps);
    let spoilt = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&spoilt);
    let (file, line) = FROM_BASE;
    let mut commit = world.program("sh");
    commit.args(["-ec", &format!("printf '{line}' > {file}; git add {file}; git commit -qm moved")]);
    // The first request comes when the task has its base.
    let mut moving_base = matches!(job, Job::Conflicts).then_some(commit);
    let model = world.serve(ScriptedModel::start(move |request| {
        if let Some(mut commit) = moving_base.take() {
            assert!(commit.status().unwrap().success());
        }
        let answer = job.answer(request);
        weather
            .spoil(request, &answer)
            .inspect(|_| _ = count.fetch_add(1, Ordering::Relaxed))
            .unwrap_or(answer)
    }));
    let mut trial = Trial::new(&format!("{job:?}"), world, model, harm.clone(), seed);
    job.carry_out(&mut trial);
    let events: Vec<_> = trial.ledger.events().collect();
    Figures {
        unknown: events.iter().filter(|event| event["result"]["error"]["code"] == "unknown_outcome").count(),
        events: events.len(),
        requests: trial.model.requests().len(),
        spoilt_requests: spoilt.load(Ordering::Relaxed),
        ..std::mem::take(&mut trial.figures)
    }
}

/// Runs until a turn completes, and then undoes all turns.
fn run(trial: &mut Trial, after: &BTreeMap<String, String>) {
    let mut printed = Vec::new();
    loop {
        let session = trial.ledger.sessions().next().map(String::from);
        let resume: Vec<_> = session.iter().flat_map(|id| ["--session", id]).collect();
        let kills = trial.figures.kills;
        let ran = trial.tenon(&[&["run", "Do the job.", "--events"], ALL, &resume].concat());
        printed.extend(settled_calls(&ran));
        match ran.code {
            Some(0) => break,
            None => assert!(trial.figures.kills > kills, "it died by itself"),
            Some(1) if ran.err.contains("tenon sessions recover") => {
                let ran = trial.tenon(&["sessions", "recover", &session.unwrap(), "--yes"]);
                assert!(ran.code.is_none_or(|code| code == 0) || trial.mend_after(&ran), "it cannot recover");
            }
            Some(_) => assert!(trial.mend_after(&ran), "the run failed"),
        }
    }
    trial.relent();
    trial.close();
    let finished = trial.ledger.calls_with("call_finished");
    printed
        .iter()
        .for_each(|id| assert!(finished.contains(id), "the result of {id} was printed, and is lost"));
    assert_eq!(ledger::files(&trial.world.project), *after);
    let refusal = std::iter::repeat_with(|| trial.world.tenon(&["undo", "--yes"]))
        .take(100)
        .find(|ran| ran.code != Some(0));
    assert_eq!(refusal.unwrap().error()["code"], "nothing_to_undo");
}

/// The calls whose result a run printed before it went on. Output does not wait for the disk, so the very
/// last result may be shown and not yet stored.
fn settled_calls(ran: &Ran) -> Vec<String> {
    let events: Vec<Value> = ran.out.lines().flat_map(serde_json::from_str).collect();
    let went_on = |event: &Value| {
        ["tool_call_requested", "assistant_delta", "assistant_message"]
            .iter()
            .any(|it| event["event_type"] == *it)
    };
    let settled = &events[..events.iter().rposition(went_on).unwrap_or(0)];
    settled.iter().filter_map(|event| Some(event["payload"]["tool_call_id"].as_str()?.into())).collect()
}

fn task(trial: &mut Trial, items: usize, setup: Option<&str>, after: &BTreeMap<String, String>) {
    let check = format!("test -s {SHARED}");
    let mut start = vec!["task", "start", "The goal.", "--check", &check, "--request-id", "the-task"];
    start.extend(setup.into_iter().flat_map(|command| ["--setup", command]));
    let mut printed = String::new();
    let mut command = start.clone();
    loop {
        let kills = trial.figures.kills;
        let ran = trial.tenon(&command);
        printed += &ran.err;
        command = match ran.code {
            Some(0) if command == start => break,
            Some(0) => start.clone(),
            _ if trial.figures.kills > kills
                && ran.err.contains("Run `tenon controller run` to see why")
                && !trial.had_trouble() =>
            {
                command
            }
            _ => {
                assert!(trial.mend_after(&ran), "the task failed");
                let advised = ["resume", "deliver"]
                    .into_iter()
                    .find(|verb| ran.out.contains(&format!("`tenon task {verb} {TASK}`")));
                advised.map_or(start.clone(), |verb| vec!["task", verb, TASK])
            }
        };
    }
    // The cleanup is still under way, and may be harmed too.
    let mut is_restarted = false;
    wait_until("the workspaces are removed", || {
        // A cleanup that has failed is left to the next Controller.
        if trial.had_trouble() && !std::mem::replace(&mut is_restarted, true) {
            trial.relent();
            trial.tenon(&["controller", "stop"]).exits(0);
        }
        let ran = trial.tenon(&["task", "show", TASK, "--json"]);
        ran.code == Some(0) && ran.json()["workspaces"].as_array().unwrap().is_empty()
    });
    trial.tenon(&["controller", "stop"]);
    trial.relent();

    let mut read = |arguments: &[&str]| trial.tenon(&[arguments, &["--json"]].concat()).exits(0).json();
    let view = read(&["task", "show", TASK]);
    let log = read(&["task", "events", TASK, "--limit", "1000"]);
    let runs = read(&["task", "run", "list", TASK]);
    let tasks = read(&["task", "list"]);
    read(&["controller", "stop"]);
    trial.close();
    let list = |page: &Value| page["items"].as_array().unwrap().clone();
    assert!(view["status"] == "completed" && view["unverified"] == false, "{view}");
    assert!(list(&tasks).len() == 1 && list(&view).len() == items, "a task or an item was made twice");
    assert!(list(&view).iter().all(|item| item["status"] == "accepted"), "{view}");
    if !trial.had_trouble() {
        assert_eq!(list(&runs).len(), items + 1, "each item and the review are to take one Run: {runs}");
        let rescues =
            list(&log).into_iter().filter(|event| event["text"].to_string().contains("Unsaved work"));
        assert_eq!(rescues.collect::<Vec<_>>(), [] as [Value; 0], "no work was left unsaved");
    }
    require_printed(&printed, &list(&log));

    let world = &trial.world;
    let tree = world.git(&format!("ls-tree -r --name-only {BRANCH}"));
    let delivered = tree.lines().map(|path| (path.into(), world.git(&format!("show {BRANCH}:{path}"))));
    assert_eq!(delivered.collect::<BTreeMap<_, _>>(), *after);
    let subjects = world.git(&format!("log --reverse --format=%s main..{BRANCH}"));
    assert_eq!(subjects, format!("Update count-0\n{}", "An item\n".repeat(items)));
    assert_eq!(world.git(&format!("rev-parse {BRANCH}~{}", items + 1)), world.git("rev-parse main"));
    assert_eq!(world.git("for-each-ref --format=%(refname:short)"), format!("main\n{BRANCH}\n"));
    assert!(!world.state.join("work").join(TASK).exists(), "a workspace is left");
}

/// Each event that was shown, after its time and label, must be in the task's log.
fn require_printed(printed: &str, log: &[Value]) {
    let stored: String =
        log.iter().map(|event| event["text"].as_str().unwrap().replace("task-1/", "") + "\n").collect();
    let events = printed.lines().filter_map(|line| {
        let (time, rest) = line.trim_start().split_once("  ")?;
        time.split(':').all(|part| part.parse::<u32>().is_ok()).then_some(rest.split_once("  ")?.1.trim())
    });
    let count = events
        .inspect(|text| {
            assert!(stored.contains(&text.replace("task-1/", "")), "{text:?} was printed, and is lost")
        })
        .count();
    assert!(count > 0 || printed.contains(TASK), "nothing was printed: {printed}");
}
