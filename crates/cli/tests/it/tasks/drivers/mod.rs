//! Agents of every driver in a team. The outside ones are `tenon_testkit::stand_in`.

/// Makes a test of the function for each of the drivers.
macro_rules! for_drivers {
    ($test:ident) => {
        for_drivers!($test: native, codex, claude, acp);
    };
    ($test:ident: $($driver:ident),+) => {
        mod $test {
            $(#[test]
            fn $driver() {
                super::$test(stringify!($driver));
            })+
        }
    };
}

mod choice;
mod contract;
mod faults;
mod homes;
mod logins;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Request, ScriptedModel};

use super::{TASK, Team};

const NETWORK: &str = "--allow-network";

pub fn stand_in() -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_tenon")).with_file_name("stand-in-agent");
    assert!(path.exists(), "{} is missing: `cargo build --workspace` makes it", path.display());
    path
}

/// The entry of `agents` for a stand-in that asks this model.
pub fn entry(driver: &str, model: &ScriptedModel, quirks: &str) -> Value {
    let env = json!({"STAND_IN_MODEL": model.address().to_string(), "STAND_IN_QUIRKS": quirks});
    match driver {
        "native" => json!({"driver": driver}),
        _ => json!({"driver": driver, "command": stand_in(), "env": env}),
    }
}

/// A team whose every role has the agent `it`.
struct Crew {
    team: Team,
    model: ScriptedModel,
}

impl Crew {
    fn new(driver: &str, policy: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        Self::with(driver, "", policy, |_| {})
    }

    /// `adjust` gets the configuration.
    fn with(
        driver: &str,
        quirks: &str,
        policy: impl FnMut(&Request) -> Answer + Send + 'static,
        adjust: impl FnOnce(&mut Value),
    ) -> Self {
        let (mut team, model) = (Team::new(), ScriptedModel::start(policy));
        team.fields = json!({"defaultAgent": "it", "agents": {"it": entry(driver, &model, quirks)}});
        adjust(&mut team.fields);
        Self { model: team.serve(model), team }
    }

    /// Dispatches an item of a new task that the user leads, and gives it and its Run.
    fn dispatch(&self, command: &str) -> (String, String) {
        self.team.begin(&[NETWORK]);
        let item = self.team.item(command, &[]);
        (item.clone(), self.team.dispatch(&item))
    }

    fn run(&self, command: &str) -> Value {
        self.team.wait(&self.dispatch(command).1)
    }

    fn send(&self, item: &str, text: &str, flags: &[&str]) -> Value {
        self.team.task(&[&["message", "send", TASK, text, "--to", item], flags].concat())
    }

    fn last(&self) -> Request {
        self.model.requests().pop().unwrap()
    }
}

/// Gives these answers in order, and after them the text `done`.
fn play(answers: Vec<Answer>) -> impl FnMut(&Request) -> Answer + Send + 'static {
    let mut answers = answers.into_iter();
    move |_| answers.next().unwrap_or_else(|| Answer::text("done"))
}
