//! The live view and its questions, on a terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use portable_pty::{Child, CommandBuilder, PtySize, native_pty_system};
use serde_json::json;
use tenon_testkit::{Answer, Api};

use super::{START, Team, alone, asking};
use crate::world::{World, holds, lacks, wait_until};

struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    screen: Arc<Mutex<vt100::Parser>>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    fn run(world: &World, arguments: &[&str], cols: u16, rows: u16) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_tenon"));
        command.args(arguments);
        command.cwd(&world.project);
        command.env_clear();
        world.env.iter().for_each(|(name, value)| command.env(name, value));
        let screen = Arc::new(Mutex::new(vt100::Parser::new(rows, cols, 0)));
        let (mut output, shown) = (pair.master.try_clone_reader().unwrap(), screen.clone());
        let child = pair.slave.spawn_command(command).unwrap();
        let reader = std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().process(&bytes[..length]);
            }
        });
        Self { child, keyboard: pair.master.take_writer().unwrap(), screen, reader: Some(reader) }
    }

    fn shown(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    #[track_caller]
    fn press_at(&mut self, words: &str, keys: &str) {
        wait_until(&format!("{words:?} is shown"), || self.shown().contains(words));
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// What it leaves on the screen.
    #[track_caller]
    fn exits(mut self, code: u32) -> String {
        let status = self.child.wait().unwrap();
        self.reader.take().unwrap().join().unwrap();
        assert_eq!(status.exit_code(), code, "{}", self.shown());
        self.shown()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.reader.is_some() {
            let _ = self.child.kill();
        }
    }
}

#[test]
fn a_question_is_answered_right_there_by_its_number() {
    let team = Team::new(asking);
    let mut terminal = Terminal::run(&team, &START, 80, 60);
    terminal.press_at("Answer (a number", "\n2\n");
    let shown = terminal.exits(0);
    holds(&shown, &["2  semicolon", "Answered: semicolon", "Branch  tenon/task-1"]);
    lacks(&shown, &["Ctrl-C pauses"]);
}

#[test]
fn a_question_that_is_answered_elsewhere_stops_being_asked() {
    let team = Team::new(asking);
    let mut terminal = Terminal::run(&team, &START, 80, 60);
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
    let mut terminal = Terminal::run(&team, &START, 40, 16);
    wait_until("the region is whole", || {
        let shown = terminal.shown();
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
    let mut terminal = Terminal::run(&team, &START, 100, 60);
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
        let mut terminal = Terminal::run(&team, &START, 80, 60);
        terminal.press_at("Answer (a number", pasted);
        // A person presses Enter well after the paste.
        std::thread::sleep(std::time::Duration::from_millis(200));
        terminal.press_at("", typed);
        terminal.exits(0);
        let questions = team.ok(&["task", "question", "list", "task-1"]);
        assert_eq!(questions["items"][0]["answer"], "one\n\ntwo\nthree");
    }
}
