//! From a form that starts a task to its branch.

use serde_json::json;

use super::{page, press, serve, submit};
use crate::tasks::{TASK, Team, led_by};
use crate::world::{call, holds, lacks};

#[test]
fn a_task_is_started_answered_reviewed_and_merged_from_its_pages() {
    let team = Team::new();
    team.commit(&[("Cargo.toml", "[package]\nname = \"a\"\n")]);
    let _model = team.serve(led_by(vec![
        call("question_ask", json!({"text": "Which colour?", "option": ["Red", "Blue"]}))
            .with_text("I have asked."),
        crate::world::bash("echo made > made"),
        call("task_complete", json!({"summary": "It is **made**."})),
    ]));
    let web = serve(&team);
    holds(&page(&web, ""), &["No tasks yet"]);
    holds(&page(&web, "new"), &["cargo test"]);
    let typed =
        [("goal", "--Paint it\r\nwell"), ("check", "true\r\n\r\ntest -f README.md\r\n"), ("max_tokens", "")];
    assert_eq!(submit(&web, "new", "task start", &typed)["next"], TASK);
    let task = team.show();
    assert_eq!(task["brief"], "--Paint it\nwell");
    assert_eq!(task["recipes"]["my-project"]["checks"], json!(["true", "test -f README.md"]));

    holds(&web.follow(TASK).until("I have asked."), &["The Leader asks", "Which colour?"]);
    team.begin(&["--tag", "later"]);
    let tasks = page(&web, "");
    assert!(tasks.find("needs-task-1") < tasks.find("needs-task-2") && tasks.contains("<title>(2) Tasks"));
    lacks(&page(&web, "?tag=later"), &["task-1"]);
    holds(&page(&web, "?status=paused"), &["No task matches"]);
    press(&web, "", "task question answer", &[("answer", "Blue")]);

    let delivery = web.follow("task-1/delivery").until("Delivered as");
    holds(
        &delivery,
        &["<strong>made</strong>", "test -f README.md", "passed", "approves", "<code>made</code>"],
    );
    holds(&team.text(&["task", "checks", TASK]).out, &["test -f README.md  passed"]);
    holds(
        &team.text(&["task", "review", "list", TASK]).out,
        &["task-1/review-1  the whole  completed  approve"],
    );
    holds(&page(&web, "task-1/leader?q=ECHO++made"), &["1 step found"]);
    holds(&page(&web, TASK), &["Which colour?", "Blue", "Review 1"]);
    press(&web, "task-1/delivery", "task deliver", &[]);
    assert_eq!(team.read("made"), "made\n");
}

#[test]
fn a_candidate_that_fails_its_check_is_sent_back_and_the_next_is_accepted_and_delivered() {
    let (team, model) = Team::manual(&["--check", "! grep -r wrong --include=*.rs ."]);
    let (item, web) = (team.worked("echo 'fn wrong() {}' > a.rs"), serve(&team));
    let next = team.item("true", &["--after", &item]);
    holds(&page(&web, TASK), &[r#"class="edge"#, "work-1 · awaits a decision", r#"id="run-1""#]);
    holds(&page(&web, &item), &[r#"<span class="k">fn</span> <span class="n">wrong</span>"#, "not parsed"]);
    assert_eq!(submit(&web, &item, "task work accept", &[])["error"]["code"], "check_failed");
    holds(&page(&web, &item), &["fails the checks", "./a.rs:fn wrong() {}"]);

    press(&web, &item, "task work reject", &[("reason", "Rename it: «sed -i s/wrong/right/ a.rs»")]);
    holds(&web.follow(&item).until("Candidate 2"), &[">right<"]);
    holds(&model.requests().last().unwrap().raw, &["Rename it"]);
    let earlier = page(&web, &format!("{item}?candidate=1"));
    holds(&earlier, &["not current", ">wrong<"]);
    lacks(&earlier, &["task work reject"]);
    press(&web, &item, "task work accept", &[]);

    team.task(&["work", "retire", &next]);
    team.git("switch -qc tenon/task-1");
    team.commit(&[("mine", "mine")]);
    team.git("switch -q main");
    press(&web, "task-1/delivery", "task complete", &[]);
    holds(&web.follow("").until("not delivered"), &["Needs you", r#"href="task-1/delivery""#]);
    press(&web, "task-1/delivery", "task deliver", &[("branch", "other")]);
    assert_eq!(team.git("show other:a.rs"), "fn right() {}\n");

    // The Run's record outlasts its session.
    team.task(&["archive", TASK]);
    let session = team.task(&["usage", TASK])["sessions"][0]["nativeId"].clone();
    team.ok(&["sessions", "delete", session.as_str().unwrap(), "--yes"]);
    holds(&page(&web, "task-1/run-1"), &["completed", "No transcript"]);
}

#[test]
fn a_long_diff_is_paged_and_no_line_is_lost_between_pages() {
    let (team, _model) = Team::manual(&[]);
    let (item, web) = (team.worked("seq 50000 | sed 's/.*/line &./' > long.txt; echo end > z"), serve(&team));
    let pages = [1, 2, 101].map(|number| page(&web, &format!("{item}?page={number}")));
    holds(&pages[0], &["Page 1 of 101", "+50001", "line 498.<", "?page=101#file-"]);
    lacks(&pages[0], &["line 499.<"]);
    holds(&pages[1], &["continued", r#"<i data-n="499"></i><code>line 499.<"#]);
    holds(&pages[2], &["line 50000.<", "<code>end</code>"]);
    assert!(pages.iter().all(|page| page.len() < 100_000));
}

#[test]
fn lanes_stand_side_by_side_and_the_chosen_ones_are_synthesized() {
    let (team, _model) = Team::manual(&["--check", "grep lane-1 place"]);
    let (item, web) = (team.item("basename $(dirname \"$PWD\") > place", &[]), serve(&team));
    team.task(&["work", "dispatch", &item, "--lanes", "2"]);
    let lanes = web.follow(&item).until("2 of 2 ended");
    let (first, second) = lanes.split_once("<h3>Lane 2").unwrap();
    holds(first, &["<h3>Lane 1", "lane-1</code>", "passed"]);
    holds(second, &["lane-2</code>", "failed"]);
    holds(&page(&web, "task-1/run-2/diff"), &["lane-2</code>"]);
    press(&web, &item, "task work synthesize", &[("source_run", "task-1/run-2")]);
    assert_eq!(team.wait("task-1/run-3")["part"]["sources"], json!(["task-1/run-2"]));
}
