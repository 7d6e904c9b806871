//! The live view and its questions, on a terminal.

use serde_json::json;
use tenon_testkit::{Answer, Api, Terminal};

use super::{START, Team, alone, asking};
use crate::world::{holds, lacks};

#[test]
fn a_question_is_answered_right_there_by_its_number() {
    let team = Team::new(asking);
    let mut terminal = Terminal::run(&team.command(&START), 80, 60);
    terminal.press_at("Answer (a number", "\n2\n");
    let shown = terminal.exits(0);
    holds(&shown, &["2  semicolon", "Answered: semicolon", "Branch  tenon/task-1"]);
    lacks(&shown, &["Ctrl-C pauses"]);
}

#[test]
fn a_question_that_is_answered_elsewhere_stops_being_asked() {
    let team = Team::new(asking);
    let mut terminal = Terminal::run(&team.command(&START), 80, 60);
    terminal.press_at("Answer (a number", "half");
    team.out("task question answer task-1/question-1 tab");
    holds(&terminal.exits(0), &["Answered: tab"]);
}

#[test]
fn two_hundred_items_fit_a_small_terminal_and_the_region_leaves_no_trace() {
    let team = Team::new(|request| {
        let create = ("work_create", json!({"title": "修好了 ".repeat(20), "objective": "Some"}));
        if request.tool_results.len() < 200 { Answer::calls(vec![create; 100]) } else { Answer::silence() }
    });
    let mut terminal = Terminal::run(&team.command(&START), 40, 16);
    terminal.until("the region is whole", |screen| {
        let shown = screen.contents();
        let lines: Vec<_> = shown.lines().skip_while(|line| !line.starts_with("task-1 Make")).collect();
        lines.len() == 7 && lines[4].contains("and 198 open") && lines[6].contains("spent")
    });
    terminal.press_at("", "\x03");
    let shown = terminal.exits(130);
    holds(&shown, &["task-1 (paused", "tenon task resume task-1"]);
    lacks(&shown, &["198 open", "○"]);
}

#[test]
fn a_first_start_confirms_the_proposals_and_finds_a_model() {
    let team = Team::new(alone);
    let preset = json!({"adapter": Api::Chat.adapter(), "endpoint": team.model.url(Api::Chat), "credentialRef": "anonymous"});
    // So that the search for a model reaches no real server.
    let presets: tenon_types::Object =
        tenon_models::presets().into_keys().map(|name| (name, preset.clone())).collect();
    team.configure(&json!({"providers": presets}));
    team.write("go.mod", "module example\n");
    let mut terminal = Terminal::run(&team.command(&START), 100, 60);
    terminal.press_at("Use them?", "n\n");
    terminal.press_at("Model (its number", "1\n");
    holds(
        &terminal.exits(0),
        &["go mod download", "with the network", "Saved the model", "(completed, unverified)"],
    );
}

#[test]
fn a_pasted_answer_keeps_all_its_lines() {
    for (pasted, typed) in [("one\r\rtwo\rthree\r", ""), ("one\r\rtwo\rthr", "ee\r")] {
        let team = Team::new(asking);
        let mut terminal = Terminal::run(&team.command(&START), 80, 60);
        terminal.press_at("Answer (a number", pasted);
        // A person presses Enter well after the paste.
        std::thread::sleep(std::time::Duration::from_millis(200));
        terminal.press_at("", typed);
        terminal.exits(0);
        let questions = team.ok(&["task", "question", "list", "task-1"]);
        assert_eq!(questions["items"][0]["answer"], "one\n\ntwo\nthree");
    }
}
