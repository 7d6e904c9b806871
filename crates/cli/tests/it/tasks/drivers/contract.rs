//! What holds for all four drivers.

use serde_json::json;
use tenon_testkit::Answer;

use super::{Crew, NETWORK, play};
use crate::tasks::{REPORT, Role, TASK, has_called, input, role, text, worker};
use crate::world::{KEY, bash, call, holds, is_running, lacks, wait_until};

/// A command that counts its starts and does not end, with a grandchild that has left its session.
fn endless(driver: &str, test: u32) -> (String, Answer) {
    let marker = format!("600.{test}{}{}", driver.bytes().map(u32::from).sum::<u32>(), std::process::id());
    let command = format!("setsid sleep {marker} & echo x >> starts; sleep {marker}");
    (format!("sleep\0{marker}"), bash(&command))
}

fn await_start(crew: &Crew, marker: &str) {
    wait_until("the command runs", || {
        crew.team.workspace("work-1").join("starts").exists() && is_running(marker)
    });
}

for_drivers!(a_workers_change_is_merged_with_its_report_and_its_usage);
fn a_workers_change_is_merged_with_its_report_and_its_usage(driver: &str) {
    let answers = [
        bash("echo made | tee made.txt"),
        call("message_send", json!({"text": "A word."})),
        Answer::text(REPORT),
    ];
    let crew = Crew::new(driver, play(answers.map(|answer| answer.with_usage(100, 10)).into()));
    let (item, run) = crew.dispatch("The objective");
    let ended = crew.team.wait(&run);
    assert_eq!(ended["output"], REPORT, "{ended}");
    assert_eq!([&ended["usage"]["inputTokens"], &ended["usage"]["outputTokens"]], [300, 30]);
    holds(&crew.model.requests()[0].raw, &["You are a Worker", "The objective"]);
    holds(&crew.team.task(&["message", "list", TASK]), &["A word."]);
    holds(
        &text(&crew.team.task(&["run", "log", &run])["text"]),
        &["› Bash echo made", "made\n", "› message_send", "完成"],
    );
    let session = text(&crew.team.task(&["role", "session", "inspect", TASK, &item])["nativeId"]);
    assert_eq!(crew.team.ok(&["sessions", "show", &session])["status"], "ready");
    crew.team.task(&["work", "accept", &item]);
    assert!(crew.team.delivered().contains(&"made.txt".into()));
    wait_until("nothing of the task is left on disk", || !crew.team.state.join("work/task-1").exists());
}

for_drivers!(it_leads_delegates_reviews_and_completes);
fn it_leads_delegates_reviews_and_completes(driver: &str) {
    let mut leader = play(vec![
        call("work_create", json!({"title": "One", "objective": "«touch one»"})),
        call("work_dispatch", json!({"id": "task-1/work-1"})),
        Answer::text("Dispatched."),
        call("work_accept", json!({"id": "task-1/work-1"})),
        call("task_complete", json!({"summary": "Made one."})),
        Answer::text("In review."),
        call("task_complete", json!({"summary": "Made one."})),
    ]);
    let crew =
        Crew::new(
            driver,
            move |request| if role(request) == Role::Leader { leader(request) } else { worker(request) },
        );
    let done = crew.team.task(&["start", "Make one.", NETWORK, "--check", "test -f README.md"]);
    assert_eq!(done["summary"], "Made one.", "{done}");
    assert!(crew.team.branch_files().contains(&"one".into()));
    let last = crew.model.requests().into_iter().rfind(|request| role(request) == Role::Leader).unwrap();
    assert_eq!(last.raw.matches("You are the Leader").count(), 1);
    holds(&last.raw, &["Make one.", "Dispatched.", "完成"]);
}

for_drivers!(an_interrupt_ends_its_commands_and_the_conversation_goes_on);
fn an_interrupt_ends_its_commands_and_the_conversation_goes_on(driver: &str) {
    let (marker, command) = endless(driver, 1);
    let crew =
        Crew::new(driver, play(vec![command.with_usage(100, 1), Answer::text("Turned.").with_usage(100, 1)]));
    let (item, run) = crew.dispatch("The objective");
    await_start(&crew, &marker);
    let message = text(&crew.send(&item, "Do otherwise.", &["--interrupt"])["id"]);
    let ended = crew.team.wait(&run);
    assert!(ended["output"] == "Turned." && !is_running(&marker), "{ended}");
    assert_eq!(ended["usage"]["inputTokens"], 200);
    assert_eq!(crew.team.task(&["message", "show", &message])["status"], "delivered");
    assert_eq!(crew.last().raw.matches("The objective").count(), 1);
    holds(input(&crew.last()), &["Do otherwise."]);
}

for_drivers!(a_cancel_leaves_no_process_and_keeps_the_work);
fn a_cancel_leaves_no_process_and_keeps_the_work(driver: &str) {
    let (marker, command) = endless(driver, 2);
    let crew = Crew::new(driver, play(vec![command]));
    let (_, run) = crew.dispatch("The objective");
    await_start(&crew, &marker);
    crew.team.task(&["run", "cancel", &run]);
    wait_until("the command has gone", || !is_running(&marker));
    assert!(crew.team.workspace("work-1").join("starts").exists());
}

for_drivers!(after_a_pause_it_goes_on_without_getting_its_input_again);
fn after_a_pause_it_goes_on_without_getting_its_input_again(driver: &str) {
    let (marker, command) = endless(driver, 3);
    let crew = Crew::new(driver, play(vec![command]));
    let (_, run) = crew.dispatch("The objective");
    await_start(&crew, &marker);
    crew.team.task(&["pause", TASK]);
    wait_until("the command has gone", || !is_running(&marker));
    crew.team.task(&["resume", TASK]);
    assert_eq!(crew.team.wait(&run)["output"], "done");
    assert_eq!(crew.last().raw.matches("The objective").count(), 1);
    assert_eq!(crew.team.read(crew.team.workspace("work-1").join("starts")), "x\n");
}

for_drivers!(a_command_in_doubt_after_a_kill_fails_the_run_and_never_runs_again);
fn a_command_in_doubt_after_a_kill_fails_the_run_and_never_runs_again(driver: &str) {
    let (marker, command) = endless(driver, 4);
    let crew = Crew::new(driver, play(vec![command]));
    let (_, run) = crew.dispatch("The objective");
    await_start(&crew, &marker);
    crew.team.kill_controller();
    let failure = crew.team.wait(&run)["failure"].take();
    assert!(!is_running(&marker));
    assert_eq!(failure["code"], "unknown_effects");
    holds(&failure["message"], &["setsid sleep"]);
    assert_eq!(crew.team.wait(&crew.team.dispatch("task-1/work-1"))["output"], "done");
    holds(&crew.last().raw, &["setsid sleep", "all, some or none"]);
    assert_eq!(crew.team.read(crew.team.workspace("work-1").join("starts")), "x\n");
}

for_drivers!(a_command_in_doubt_that_the_user_has_settled_is_told_and_the_run_goes_on);
fn a_command_in_doubt_that_the_user_has_settled_is_told_and_the_run_goes_on(driver: &str) {
    let (marker, command) = endless(driver, 9);
    let crew = Crew::new(driver, play(vec![command]));
    let (item, run) = crew.dispatch("The objective");
    await_start(&crew, &marker);
    let session = text(&crew.team.task(&["role", "session", "inspect", TASK, &item])["nativeId"]);
    crew.team.kill_controller();
    assert_eq!(crew.team.ok(&["sessions", "recover", &session, "--yes"])["recovered"], true);
    assert_eq!(crew.team.wait(&run)["output"], "done");
    holds(&crew.last().raw, &["setsid sleep", "all, some or none"]);
    assert_eq!(crew.team.read(crew.team.workspace("work-1").join("starts")), "x\n");
}

#[test]
fn a_warning_in_a_role_is_logged_though_no_client_shows_it() {
    let crew = Crew::new("native", play(vec![]));
    crew.team.commit(&[(".agents/skills/broken/SKILL.md", "No front matter.\n")]);
    crew.run("The objective");
    wait_until("it is logged", || {
        std::fs::read_to_string(crew.team.state.join("logs/tenon.log"))
            .is_ok_and(|log| log.contains("broken"))
    });
}

for_drivers!(a_kill_between_calls_resumes_the_turn);
fn a_kill_between_calls_resumes_the_turn(driver: &str) {
    let crew = Crew::new(driver, play(vec![bash("echo x >> starts"), Answer::silence()]));
    let (_, run) = crew.dispatch("The objective");
    crew.model.wait_for(2);
    wait_until("the result is stored", || {
        !text(&crew.team.task(&["run", "log", &run])["text"]).trim_end().ends_with("starts")
    });
    crew.team.kill_controller();
    assert_eq!(crew.team.wait(&run)["output"], "done");
    assert_eq!((crew.last().raw.matches("The objective").count(), crew.last().tool_results.len()), (1, 1));
}

for_drivers!(steering_reaches_the_live_turn_or_is_refused);
fn steering_reaches_the_live_turn_or_is_refused(driver: &str) {
    let crew = Crew::new(driver, play(vec![bash("touch starts; until [ -e go ]; do sleep 0.01; done")]));
    let ((item, run), folder) = (crew.dispatch("The objective"), crew.team.workspace("work-1"));
    wait_until("the command runs", || folder.join("starts").exists());
    if driver == "acp" {
        crew.team.refused(&["message", "send", TASK, "Left!", "--to", &item, "--steer"], "cannot_steer");
        return lacks(&crew.team.task(&["message", "list", TASK]), &["Left!"]);
    }
    let message = text(&crew.send(&item, "Left!", &["--steer"])["id"]);
    wait_until("it has arrived", || driver == "native" || folder.join("steered").exists());
    crew.team.write(folder.join("go"), "");
    assert_eq!(crew.team.wait(&run)["turn"]["number"], 1);
    holds(input(&crew.last()), &["Left!"]);
    assert_eq!(crew.team.task(&["message", "show", &message])["status"], "delivered");
}

for_drivers!(steering_during_the_last_reply_is_part_of_the_turn: codex, claude);
fn steering_during_the_last_reply_is_part_of_the_turn(driver: &str) {
    let (release, released) = std::sync::mpsc::channel();
    let crew = Crew::new(driver, move |request| match request.user_texts.len() {
        1 => released.recv().map(|()| Answer::text("First.")).unwrap(),
        _ => Answer::text("Steered."),
    });
    let (item, run) = crew.dispatch("The objective");
    crew.model.wait_for(1);
    crew.send(&item, "Left!", &["--steer"]);
    wait_until("it has arrived", || crew.team.workspace("work-1").join("steered").exists());
    release.send(()).unwrap();
    assert_eq!(crew.team.wait(&run)["output"], "Steered.");
}

for_drivers!(it_is_held_to_its_workspace_and_gets_no_key);
fn it_is_held_to_its_workspace_and_gets_no_key(driver: &str) {
    let crew = Crew::with(
        driver,
        "",
        |request| match (
            request.tool_results.len(),
            input(request).split(['«', '»']).nth(1).unwrap().split_once('|').unwrap(),
        ) {
            (0, (project, state)) => bash(&format!(
                "env; touch '{project}/escaped' ../beside; cat '{project}/README.md' '{state}/config.json'"
            )),
            (1, (project, _)) => call("Write", json!({"path": format!("{project}/written"), "content": "x"})),
            (2, _) => bash("true && touch forbidden"),
            (3, _) => call("Write", json!({"path": "own", "content": "x"})),
            _ => Answer::text("done"),
        },
        |config| config["permissions"] = json!({"deny": ["touch forbidden"]}),
    );
    let (team, folder) = (&crew.team, crew.team.workspace("work-1"));
    assert_eq!(crew.run(&format!("{}|{}", team.project.display(), team.state.display()))["output"], "done");
    holds(&crew.last().tool_results[0], &["PATH=", "escaped"]);
    lacks(&crew.last().raw, &[KEY, "a small project", "credentialRef"]);
    assert!(!team.has("escaped") && !team.has("written") && !folder.with_file_name("beside").exists());
    assert!(!folder.join("forbidden").exists() && folder.join("own").exists());
}

for_drivers!(a_role_that_only_reads_changes_nothing);
fn a_role_that_only_reads_changes_nothing(driver: &str) {
    let answers = vec![
        bash("cat README.md; touch by-command"),
        call("Write", json!({"path": "by-tool", "content": "x"})),
    ];
    let crew = Crew::with(driver, "", play(answers), |config| {
        config["roles"] = json!({"worker": {"access": "read"}})
    });
    assert_eq!(crew.run("Look")["output"], "done");
    holds(&crew.last().tool_results[0], &["a small project"]);
    assert!(["by-command", "by-tool"].iter().all(|name| !crew.team.workspace("work-1").join(name).exists()));
}

for_drivers!(a_providers_refusal_fails_the_run_with_its_words_and_wakes_the_leader);
fn a_providers_refusal_fails_the_run_with_its_words_and_wakes_the_leader(driver: &str) {
    let mut leader = play(vec![
        call("work_create", json!({"title": "One", "objective": "Work"})),
        call("work_dispatch", json!({"id": "task-1/work-1"})),
    ]);
    let crew = Crew::new(driver, move |request| match role(request) {
        Role::Leader => leader(request),
        _ if has_called(request) => Answer::error(401, "The key has expired"),
        _ => bash("touch begun"),
    });
    crew.team.task(&["start", "The goal.", NETWORK, "--detach"]);
    let is_told = |request: &tenon_testkit::Request| {
        role(request) == Role::Leader && request.raw.contains("The key has expired")
    };
    wait_until("the Leader is told", || crew.model.requests().iter().any(is_told));
    let failure = crew.team.wait("task-1/run-1")["failure"].take();
    assert!(
        failure["code"] == "access"
            && failure["agent"]["phase"] == "turn"
            && failure["agent"]["accepted"] == true,
        "{failure}"
    );
    assert!(driver == "native" || failure["agent"]["payload"].to_string().contains("The key has expired"));
    assert!(crew.team.workspace("work-1").join("begun").exists());
}

for_drivers!(a_budget_stops_it_in_mid_turn: native, codex, claude);
fn a_budget_stops_it_in_mid_turn(driver: &str) {
    let crew = Crew::new(driver, |request| {
        bash(&format!("touch {}", request.tool_results.len())).with_usage(600, 1)
    });
    crew.team.begin(&[NETWORK, "--max-tokens", "1000"]);
    crew.team.dispatch(&crew.team.item("Go on", &[]));
    crew.team.wait_for_task("it has paused", |task| task["pause"]["cause"] == "budget");
    crew.team.ok(&["controller", "stop"]);
    let folder = crew.team.workspace("work-1");
    assert!(folder.join("0").exists() && !folder.join("1").exists());
}
