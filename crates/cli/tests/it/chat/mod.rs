//! The terminal UI in a pseudo-terminal, and the line UI.

mod approvals;
mod conversation;
pub mod inquiries;
mod lines;
mod prompt;
mod sessions;
mod terminal;

use std::ops::Deref;

use tenon_testkit::{Answer, Request, ScriptedModel, Terminal};

use crate::world::World;

const READY: &str = "Ask anything";
const ESC: &str = "\x1b[27u";
const SHIFT_TAB: &str = "\x1b[Z";
const UP: &str = "\x1b[A";

struct Chat {
    terminal: Terminal,
    model: ScriptedModel,
    world: World,
}

impl Deref for Chat {
    type Target = Terminal;

    fn deref(&self) -> &Terminal {
        &self.terminal
    }
}

/// Gives the answers in order, and then says what it was last told.
fn script(answers: Vec<Answer>) -> ScriptedModel {
    let mut answers = answers.into_iter();
    ScriptedModel::start(move |request| {
        answers
            .next()
            .unwrap_or_else(|| Answer::text(format!("Heard {}", tenon_types::text::line(told(request), 40))))
    })
}

fn told(request: &Request) -> &str {
    request.user_texts.last().map_or("", String::as_str)
}

impl Chat {
    fn new(answers: Vec<Answer>, flags: &[&str]) -> Self {
        Self::start(World::new(), script(answers), flags)
    }

    fn start(world: World, model: ScriptedModel, flags: &[&str]) -> Self {
        let model = world.serve(model);
        let terminal = Terminal::run(&world.command(flags), 80, 24);
        terminal.shows(READY);
        Self { terminal, model, world }
    }

    /// Sends a line, and waits until the words are shown and the session is idle.
    #[track_caller]
    fn say(&self, line: &str, words: &str) -> String {
        self.press(&format!("{line}\r"));
        self.settles(words)
    }

    #[track_caller]
    fn settles(&self, words: &str) -> String {
        let is_done = |shown: String| shown.contains(words) && shown.contains(READY);
        self.until(&format!("{words:?} is shown, and all is idle"), |screen| is_done(screen.contents()))
            .contents()
    }

    fn last_request(&self) -> Request {
        self.model.requests().pop().unwrap()
    }

    fn leave(&mut self) -> String {
        self.press("\x03");
        self.terminal.exits(0)
    }
}

/// A command that waits until the test writes the file `go`.
const WAITS: &str = "echo waiting; until [ -e go ]; do sleep 0.01; done";
