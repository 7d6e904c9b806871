//! Subagents that a kill cuts short.

use rustix::process::Signal;
use tenon_testkit::{Answer, ScriptedModel};

use super::{WRITER, cast, job, job_of, last_of, start};
use crate::world::{ALL, World, bash, holds, wait_until};

/// Kills a run once the condition holds, and gives its session.
fn kill_when(world: &World, model: ScriptedModel, is_due: impl Fn(&ScriptedModel) -> bool) -> String {
    let model = world.serve(model);
    let running = world.start(&[&["run", "go"], ALL].concat());
    wait_until("it is time for the kill", || is_due(&model));
    running.signal(Signal::KILL).finish();
    world.ok(&["sessions", "list"])["items"][0]["id"].as_str().unwrap().into()
}

#[test]
fn a_resume_goes_on_from_its_own_log_and_repeats_nothing() {
    let world = World::new();
    let jobs = vec![("job-a", vec![bash("echo a >> count; echo first-step"), Answer::silence()])];
    let script = cast(vec![Answer::calls([job("job-a", WRITER), job("job-b", "")])], jobs);
    let id = kill_when(&world, script, |model| {
        // The text is stored with the reply, and again with the end of the turn.
        model.requests().len() == 4 && world.stored().contains(r#""completed","text":"report of job-b""#)
    });
    assert_eq!(world.ok(&["sessions", "show", &id])["status"], "ready");

    let resume = [ALL, &["--continue"]].concat();
    let ran = world.run(cast(Vec::new(), vec![("job-a", vec![bash("echo b >> count")])]), &resume).exits(0);
    assert_eq!(ran.requests.iter().map(job_of).collect::<Vec<_>>(), [Some("job-a"), Some("job-a"), None]);
    holds(&ran.requests[0].tool_results[0], &["first-step"]);
    holds(&ran.results()[0], &["Do not start it again"]);
    holds(&ran.results()[1], &["report of job-b"]);
    holds(&ran.requests[2].user_texts.concat(), &["no authority", "report of job-a"]);
    assert_eq!((world.read("count").as_str(), &ran.json()["result"]["steps"]), ("a\nb\n", &3.into()));

    let later = world.play(Vec::new(), &resume).exits(0);
    assert_eq!((later.requests.len(), later.requests[0].raw.matches("report of job-a").count()), (1, 1));
}

#[test]
fn its_command_in_doubt_holds_up_the_session_until_that_is_recovered() {
    let world = World::new();
    // A sibling goes on after the command has begun, so the log does not end in that.
    let late = Answer::text("sibling-ended").after(std::time::Duration::from_millis(300));
    let jobs = vec![("job-a", vec![bash("echo x >> count; sleep 600")]), ("job-b", vec![late])];
    let script = cast(vec![Answer::calls([job("job-a", WRITER), job("job-b", "")])], jobs);
    let id = kill_when(&world, script, |_| {
        world.has("count") && !world.read("count").is_empty() && world.stored().contains("sibling-ended")
    });
    assert_eq!(world.ok(&["sessions", "show", &id])["status"], "needs_recovery");
    let refused = world.play(Vec::new(), &["--continue"]).exits(1);
    assert!(refused.error()["code"] == "unknown_effects" && refused.requests.is_empty());
    holds(&refused.error(), &["sleep 600"]);

    world.ok(&["sessions", "recover", &id, "--yes"]);
    assert_eq!(world.ok(&["sessions", "show", &id])["status"], "ready");
    // It has the grants of this run, and not those that it began with.
    let ran =
        world.run(cast(Vec::new(), vec![("job-a", vec![bash("echo x >> count")])]), &["--continue"]).exits(0);
    let results = &last_of(&ran.requests, "job-a").tool_results;
    holds(&results[0], &["outcome of this call is unknown"]);
    holds(&results[1], &["--allow-command"]);
    assert_eq!(world.read("count"), "x\n");
}

#[test]
fn one_that_can_no_longer_run_is_reported_as_such() {
    let world = World::new();
    let script = cast(vec![start("job-a", "")], vec![("job-a", vec![Answer::silence()])]);
    kill_when(&world, script, |model| model.requests().len() == 2);
    let ran = world.play(Vec::new(), &["--continue", "--tools", "read"]).exits(0);
    holds(&ran.requests[0].raw, &["which was interrupted, has ended", "no subagents now"]);
    assert_eq!(world.play(Vec::new(), &["--continue"]).exits(0).requests.len(), 1);
}
