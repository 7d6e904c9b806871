//! The modes of a session, by the names that a client sees.

use agent_client_protocol::v1::schema::{SessionMode, SessionModeId, SessionModeState};
use tenon_agent::Mode;
use tenon_types::{Code, Fault, text};

const MODES: [Mode; 3] = [Mode::ReadOnly, Mode::Ask, Mode::Sandbox];

fn describe(mode: Mode) -> SessionMode {
    let (id, name, about) = match mode {
        Mode::ReadOnly => ("read-only", "Read only", "Every change and command is refused"),
        Mode::Ask => ("ask", "Ask", "Asks before each change and command"),
        Mode::Sandbox => ("sandbox", "Sandbox", "Changes files and runs sandboxed commands without asking"),
    };
    SessionMode::new(id, name).description(about)
}

pub fn state(now: Mode) -> SessionModeState {
    SessionModeState::new(describe(now).id, MODES.map(describe).into())
}

pub fn named(id: &SessionModeId) -> Result<Mode, Fault> {
    MODES.into_iter().find(|mode| describe(*mode).id == *id).ok_or_else(|| {
        Fault::new(Code::INVALID_INPUT, format!("There is no mode {:?}", text::line(&id.0, 60)))
            .hint("The modes are read-only, ask and sandbox.")
    })
}
