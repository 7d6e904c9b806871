//! Pages that keep themselves current.

use tenon_testkit::Answer;

use super::{page, press, serve, submit};
use crate::tasks::{TASK, Team};
use crate::world::{World, holds, lacks, read, wait_until};

const RUN: &str = "task-1/run-1";

#[test]
fn a_run_is_followed_and_takes_messages_in_each_mode() {
    let (team, model) = Team::manual(&[]);
    let (item, web) = (team.item("mkfifo gate; cat gate; rm gate", &[]), serve(&team));
    let mut overview = web.follow(TASK);
    overview.until("not dispatched");
    press(&web, &item, "task work dispatch", &[]);
    overview.until("Bash mkfifo gate");
    let mut transcript = web.follow(RUN);
    transcript.until("no result yet");

    let send = |path, text, mode| {
        press(&web, path, "task message send", &[("to", &item), ("text", text), (mode, "on")]);
    };
    send(RUN, "«rm gate; mkfifo second; cat second»", "interrupt");
    let gate = team.workspace("work-1").join("second");
    wait_until("the next command runs", || gate.exists());
    send(TASK, "later-words", "queue");
    send(RUN, "now-words", "steer");
    std::fs::write(gate, "what-it-printed").unwrap();
    let shown = transcript.until("Its Candidate");
    let order =
        ["what-it-printed", "<b>Steering", "now-words", "later-words"].map(|it| shown.find(it).unwrap());
    assert!(order.is_sorted(), "{shown}");
    lacks(&shown, &["no result yet", "task message send"]);
    holds(&model.requests().last().unwrap().raw, &["now-words", "later-words"]);
    let late =
        web.post("task message send", &[("task", TASK), ("to", &item), ("text", "x"), ("steer", "on")]);
    assert_eq!(late["error"]["code"], "no_live_turn");

    // The next Run of the same session shows only its own turns.
    press(&web, &item, "task work reject", &[("reason", "Once more: «true»")]);
    lacks(&web.follow("task-1/run-2").until("Its Candidate"), &["now-words"]);
    lacks(&page(&web, RUN), &["Once more"]);
}

#[test]
fn a_task_is_paused_given_a_budget_and_cancelled() {
    let (team, _model) = Team::manual(&["--max-tokens", "1"]);
    let web = serve(&team);
    let mut tasks = web.follow("");
    press(&web, TASK, "task pause", &[]);
    tasks.until(">paused</span>");
    press(&web, TASK, "task resume", &[]);
    team.dispatch(&team.item("true", &[]));
    tasks.until("Paused: its budget");
    assert!(submit(&web, TASK, "task update", &[("max_tokens", "0")])["error"].is_object());
    press(&web, TASK, "task update", &[("max_tokens", "2000000")]);
    holds(&web.follow(TASK).until("awaits a decision"), &["of 2.0M"]);
    press(&web, TASK, "task cancel", &[]);
    lacks(&tasks.until(">cancelled</span>"), &["Needs you"]);
}

#[test]
fn a_page_outlasts_a_killed_controller_and_leaves_a_stopped_one_alone() {
    let (team, _model) = Team::manual(&[]);
    let web = serve(&team);
    let mut feeds = [TASK, ""].map(|path| web.follow(path));
    let mut all_show = |words| feeds.iter_mut().for_each(|feed| drop(feed.until(words)));
    all_show("The goal.");
    team.kill_controller();
    team.task(&["update", TASK, "--title", "After a kill"]);
    all_show("After a kill");

    team.ok(&["controller", "stop"]);
    all_show("The Controller was stopped");
    assert_eq!(team.ok(&["controller", "status"])["running"], false);
    // A command that changes nothing is enough.
    team.show();
    all_show("After a kill");
}

#[test]
fn a_session_of_another_process_is_listed_followed_paged_and_searched() {
    let world = World::new();
    let web = serve(&world);
    let mut list = web.follow("sessions");
    list.until("No sessions yet");
    let steps = (0..80).map(|step| {
        world.write(format!("{step}.txt"), format!("content {step}."));
        read(&format!("{step}.txt")).with_text(format!("Step {step}."))
    });
    let id = world.play(steps.collect(), &["--max-steps", "100"]).exits(0).session();
    holds(&list.until("Do the job."), &[&id]);
    let path = format!("sessions/{id}");
    let mut feed = web.follow(&path);
    let latest = feed.until("162 steps");
    holds(&latest, &["content 79.", "?before=12"]);
    lacks(&latest, &["Step 0."]);
    holds(&page(&web, &format!("{path}?before=12")), &["Step 0.", "Latest steps"]);

    world.play(vec![Answer::text("One *more*.")], &["--session", &id]).exits(0);
    holds(&feed.until("One <em>more</em>."), &["content 79."]);
    assert!(feed.bytes < latest.len() / 10, "{} bytes for a step", feed.bytes);
    holds(&page(&web, &format!("{path}?q=CONTENT+3.")), &["1 step found", "3.txt"]);
    holds(&page(&web, &format!("{path}?q=zeppelin")), &["Nothing matches"]);
    holds(&page(&web, "sessions?q=step+41"), &[&format!("{path}?q=step+41")]);
    assert_eq!(world.ok(&["controller", "status"])["running"], false);
}

#[test]
fn a_session_shows_its_checklist_and_the_steps_of_its_subagents() {
    use crate::subagents::{cast, start};
    let world = World::new();
    let script = cast(
        vec![crate::checklist::todo(), start("job-<b>", "")],
        vec![("job-<b>", vec![read("README.md")])],
    );
    let id = world.run(script, &[]).exits(0).session();
    let shown = super::page(&serve(&world), &format!("sessions/{id}"));
    holds(&shown, &["1 of 3 done", "[ ] Test it", "Subagent: Do job-&lt;b&gt;", "a small project"]);
    lacks(&shown, &["no result yet", "job-<b>"]);
}
