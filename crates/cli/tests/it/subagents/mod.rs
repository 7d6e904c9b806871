//! The `Agent` tool.

mod crashes;
mod kinds;

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use crate::audit::{audited, story};
use crate::world::{ALL, KEY, World, bash, call, holds, lacks, read};

pub const WRITER: &str = "general-purpose";

/// The arguments for a subagent whose prompt is the name of its job.
pub fn job(name: &str, kind: &str) -> (&'static str, Value) {
    ("Agent", json!({"description": format!("Do {name}"), "prompt": name, "subagent_type": kind}))
}

pub fn start(name: &str, kind: &str) -> Answer {
    Answer::calls([job(name, kind)])
}

/// The job of the subagent that made a request.
pub fn job_of(request: &Request) -> Option<&str> {
    let name = request.user_texts.iter().flat_map(|text| text.lines()).find(|line| line.starts_with("job-"));
    name.filter(|_| request.system.contains("You are a subagent"))
}

/// Gives the parent and each job their answers in order. Then the parent says `done`, and a job reports.
pub fn cast(parent: Vec<Answer>, jobs: Vec<(&'static str, Vec<Answer>)>) -> ScriptedModel {
    let mut parent = parent.into_iter();
    let mut jobs: Vec<_> = jobs.into_iter().map(|(name, answers)| (name, answers.into_iter())).collect();
    ScriptedModel::start(move |request| match job_of(request) {
        None => parent.next().unwrap_or_else(|| Answer::text("done")),
        Some(name) => {
            let next = jobs.iter_mut().find(|(other, _)| *other == name).and_then(|(_, it)| it.next());
            next.unwrap_or_else(|| Answer::text(format!("report of {name}")))
        }
    })
}

fn last_of<'a>(requests: &'a [Request], name: &str) -> &'a Request {
    requests.iter().rfind(|request| job_of(request) == Some(name)).unwrap()
}

fn write(path: &str, content: &str) -> Answer {
    call("Write", json!({"path": path, "content": content, "overwrite": true}))
}

#[test]
fn the_default_kind_reads_in_a_window_of_its_own_and_only_its_last_message_comes_back() {
    for api in Api::ALL {
        let mut world = World::new();
        world.api = api;
        world.write("AGENTS.md", "Use tabs.");
        let steps = vec![
            read("README.md").with_text("Thinking aloud."),
            write("made", "x"),
            bash("touch made"),
            start("job-b", ""),
            Answer::text(format!("Found it: {KEY}")),
        ];
        let ran = world.run(cast(vec![start("job-a", "")], vec![("job-a", steps)]), ALL).exits(0);
        let child = last_of(&ran.requests, "job-a");
        holds(&child.raw, &["Use tabs.", "a small project"]);
        lacks(&child.raw, &["Do the job."]);
        child.tool_results[1..].iter().for_each(|result| holds(result, &["There is no tool"]));
        assert!(!world.has("made") && ran.requests.len() == 7);
        holds(&ran.results()[0], &["no authority of the user's", "Found it: [masked:"]);
        lacks(&ran.requests[6].raw, &["a small project", "Thinking aloud."]);
        lacks(&world.stored(), &[KEY]);
        assert_eq!(ran.json()["result"]["steps"], 7);
    }
}

#[test]
fn several_run_at_once_and_their_results_keep_the_order_of_the_calls() {
    let (world, log) = audited(json!({}));
    // The first cannot end until the second has, and both give their calls the same id.
    let same_id = |path| read(path).with_ids(["same"]);
    let model = world.serve(cast(
        vec![Answer::calls([job("job-a", ""), job("job-b", "")])],
        vec![("job-a", vec![same_id("README.md"), Answer::silence()]), ("job-b", vec![same_id("absent")])],
    ));
    let running = world.start(&["run", "go"]);
    model.wait_for(5);
    crate::world::wait_until("the second has ended", || world.stored().contains("report of job-b"));
    let ran = running.signal(rustix::process::Signal::INT).finish().exits(130);
    holds(&ran.err, &["› Agent Do job-a", "Do job-a › Read README.md", "Do job-b › Read absent"]);
    lacks(&ran.out, &["report of"]);
    let ends =
        |tool: &str| story(&log).iter().filter(|it| it.starts_with(&format!("{tool} tool_finished"))).count();
    assert_eq!([ends("Agent"), ends("Read")], [2, 2]);

    let next = world.play(Vec::new(), &["--continue"]).exits(0);
    assert_eq!(next.requests.len(), 1, "one that was cancelled does not go on");
    holds(&next.results()[0], &["subagent was cancelled"]);
    holds(&next.results()[1], &["report of job-b"]);
}

#[test]
fn it_has_only_its_parents_grants_and_its_changes_are_undone_with_the_turn() {
    let world = World::new();
    let script = || {
        let jobs = vec![("job-a", vec![write("a", "x")]), ("job-b", vec![bash("echo x > b")])];
        cast(vec![Answer::calls([job("job-a", WRITER), job("job-b", WRITER)])], jobs)
    };
    let refused = world.run(script(), &[]).exits(0);
    assert_eq!(refused.json()["observations"]["missingGrants"], json!(["write", "command"]));
    assert_eq!(world.git("status --porcelain"), "");

    let ran = world.run(script(), ALL).exits(0);
    assert_eq!(ran.json()["result"]["changedFiles"], json!(["a", "b"]));
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.git("status --porcelain"), "");
}

#[test]
fn what_it_read_or_changed_does_not_let_its_parent_overwrite_a_file() {
    let world = World::new();
    world.write("other", "kept\n");
    let steps = vec![read("other"), read("README.md"), write("README.md", "the subagent's\n")];
    let parent =
        vec![read("README.md"), start("job-a", WRITER), write("README.md", "x"), write("other", "x")];
    let ran = world.run(cast(parent, vec![("job-a", steps)]), ALL).exits(0);
    holds(&ran.results()[2], &["has changed since"]);
    holds(&ran.results()[3], &["you have not read it"]);
    assert_eq!([world.read("README.md"), world.read("other")], ["the subagent's\n", "kept\n"]);
}

/// Two subagents that never end, each of whose requests takes 1,000 tokens.
pub fn endless() -> ScriptedModel {
    ScriptedModel::start(|request| match job_of(request) {
        None => Answer::calls([job("job-a", ""), job("job-b", "")]).with_usage(900, 100),
        Some(_) => read(&format!("absent-{}", request.tool_results.len())).with_usage(900, 100),
    })
}

#[test]
fn all_spend_from_one_budget_while_they_run() {
    let by_steps = World::new().run(endless(), &["--max-steps", "6"]).exits(3);
    assert_eq!((by_steps.requests.len(), &by_steps.error()["code"]), (6, &json!("step_limit_exceeded")));

    let by_tokens = World::new().run(endless(), &["--max-tokens", "4500"]).exits(3);
    // The sibling's request may be under way when the budget runs out.
    let requests = by_tokens.requests.len();
    assert!((5..=6).contains(&requests) && by_tokens.error()["code"] == "token_limit_exceeded", "{requests}");
    assert_eq!(by_tokens.json()["result"]["usage"]["outputTokens"], 100 * requests);
}

#[test]
fn a_task_counts_a_roles_subagents_and_gives_them_none_of_its_tools() {
    let team = crate::tasks::Team::new();
    let model = team.serve(endless());
    let task = team.tenon(&["task", "start", "The goal.", "--max-tokens", "4500", "--review", "leader"]);
    let requests = model.requests();
    assert!(task.exits(3).json()["pause"]["cause"] == "budget" && requests.len() <= 6, "{}", requests.len());

    let team = crate::tasks::Team::new();
    let parent = vec![start("job-a", WRITER), call("task_complete", json!({"summary": "Made."}))];
    let model = team.serve(cast(parent, vec![("job-a", vec![bash("echo x > made")])]));
    team.task(&["start", "The goal.", "--review", "leader"]);
    assert!(team.branch_files().contains(&"made".into()));
    lacks(&last_of(&model.requests(), "job-a").tool_names.join(" "), &["task_", "work_", "Agent"]);
}

#[test]
fn its_conversation_is_a_part_of_its_parents_wherever_that_goes() {
    let world = World::new();
    let script = cast(vec![start("job-a", "")], vec![("job-a", vec![read("README.md")])]);
    let id = world.run(script, &[]).exits(0).session();
    let listed = world.ok(&["sessions", "list"])["items"].clone();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["turns"]), (1, &json!(1)));
    holds(&world.ok(&["sessions", "search", "a small project"]), &[&id]);
    holds(
        &world.text(&["sessions", "timeline", &id]).out,
        &["Agent Do job-a › call_finished Read README.md: ok"],
    );

    world.ok(&["sessions", "archive", &id, "--yes"]);
    let markdown = world.text(&["sessions", "export", &id]).exits(0).out;
    holds(&markdown, &["> **Subagent**", "> job-a", "a small project"]);
    let file = world.home.join("talk.jsonl");
    world.ok(&["sessions", "export", &id, "-o", file.to_str().unwrap()]);
    world.ok(&["sessions", "delete", &id, "--yes"]);
    lacks(&world.stored(), &["a small project"]);

    world.ok(&["sessions", "import", file.to_str().unwrap()]);
    holds(
        &world.text(&["sessions", "replay", &id]).out,
        &["┆ Prompt", "┆ › Read README.md", "a small project"],
    );
    let next = world.play(Vec::new(), &["--continue"]).exits(0);
    assert_eq!(next.requests.len(), 1);
    holds(&next.requests[0].raw, &["report of job-a"]);
    lacks(&next.requests[0].raw, &["a small project"]);
}

#[test]
fn the_default_kind_reads_as_far_as_its_parent_and_a_long_report_is_saved() {
    let steps = vec![read("/usr/bin/ldd"), Answer::text("A line of the report.\n".repeat(3000))];
    let parent = vec![read("/usr/bin/ldd"), start("job-a", "")];
    let ran = World::new().run(cast(parent, vec![("job-a", steps)]), ALL).exits(0);
    lacks(&last_of(&ran.requests, "job-a").tool_results[0], &["outside the project"]);
    let note = ran.results()[1].lines().find(|line| line.contains("bytes cut here")).unwrap().to_owned();
    holds(&note, &["/"]);
}

#[test]
fn a_leaders_subagent_has_its_prompts_cached_for_the_usual_time() {
    let mut team = crate::tasks::Team::new();
    team.api = Api::Messages;
    let parent = vec![start("job-a", WRITER), call("task_complete", json!({"summary": "Made."}))];
    let model = team.serve(cast(parent, vec![("job-a", vec![bash("echo x > made")])]));
    team.task(&["start", "The goal.", "--review", "leader"]);
    let requests = model.requests();
    let lifetime = |request: &Request| request.body["system"][0]["cache_control"]["ttl"].clone();
    assert_eq!([&requests[0], last_of(&requests, "job-a")].map(lifetime), [json!("1h"), json!(null)]);
}

#[test]
fn one_that_was_meant_to_have_files_of_its_own_is_not_started() {
    let isolated = call("Agent", json!({"description": "Try", "prompt": "job-a", "isolation": "worktree"}));
    let ran = World::new().play(vec![isolated], ALL).exits(0);
    assert_eq!(ran.requests.len(), 2);
    holds(&ran.results()[0], &["`isolation` is not supported"]);
}
