//! What a client sends to a session, and what it gets.

use serde::{Deserialize, Serialize};
use tenon_agent::{Binding, Mode, Prompt, SkillSummary};
use tenon_engine::{ContextReport, Outcome};
use tenon_host::ServerStatus;
use tenon_host::checkpoints::Direction;
use tenon_store::{Receipt, SessionInfo};
use tenon_types::{
    Action, CallId, Code, Event, Fault, Progress, SessionId, Status, Steer, ToolSpec, TurnId, TurnResult,
};

use crate::question::{Answer, Question, QuestionId, UndoPart};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandId(pub(crate) u64);

/// All but a request take effect at once, also during a turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Request(Request),
    /// Refused if no turn runs. `Event::Steered` says that the model has it.
    Steer(Steer),
    /// The first answer counts. A later one is refused, as is one that the question does not offer.
    Answer(QuestionId, Answer),
    /// One request, or the running one and all that wait.
    Cancel(Option<CommandId>),
    /// The reply comes once the processes of a wider mode have ended.
    SetMode(Mode),
    /// Those that the session's commands have left running.
    EndProcesses,
    ListSkills,
    /// What the user has allowed for the session.
    ListAllowed,
}

/// A session does one at a time, in their order, and first opens itself as far as each needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Request {
    /// Checks the spec, and stores nothing.
    Prepare,
    /// Starts any MCP servers while the user types. A failure shows at the first turn.
    StartServers,
    /// Creates the stored session, or takes it over.
    Open,
    /// Does all that must come before a turn, such as asking about a call in doubt.
    Resume,
    /// Its skill is named in any letter case, and left out if there is none such.
    Prompt(Prompt),
    /// As a person typed it: each `@path` that exists is attached. Its skill must exist.
    Message {
        text: String,
        skill: Option<String>,
    },
    /// It is safe to repeat: see [`tenon_engine::Engine::submit`].
    Turn {
        id: TurnId,
        text: String,
    },
    Shell(String),
    /// With what the summary is to keep.
    Compact(Option<String>),
    SetModel(String),
    /// Asks first, and without a part also which.
    Undo(Option<UndoPart>),
    Redo,
    ListTools,
    ListServers,
    Summarise,
    /// Ends the session's processes, and lets go of the stored session.
    Close,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Reply {
    Done,
    /// There was nothing to do, or the user said no.
    Unchanged,
    /// It was cancelled while it waited for an earlier request.
    Skipped,
    Compacted,
    NothingToCompact,
    Turn(Box<Outcome>),
    /// All else about an outside agent's turn is in its events.
    OutsideTurn(Status),
    NoSuchSkill {
        name: String,
        known: Vec<String>,
    },
    Skills(Vec<SkillSummary>),
    /// Each in words that follow "allow".
    Allowed(Vec<String>),
    Tools(Vec<ToolSpec>),
    Servers(Vec<ServerStatus>),
    Summary(Box<Summary>),
}

impl Reply {
    pub fn into_outcome(self) -> Result<Outcome, Fault> {
        match self {
            Self::Turn(outcome) => Ok(*outcome),
            _ => Err(Fault::new(Code::INVALID_INPUT, "The request ended without a turn")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub binding: Binding,
    /// As the store gives it back.
    pub receipt: Result<Receipt, Fault>,
    pub last_confirmed: Receipt,
}

impl Summary {
    /// A turn that cannot be read back from the store has failed, and has no receipt.
    pub fn receipt_for(&self, turn: &mut TurnResult) -> Option<Receipt> {
        let unsaved = turn.error.clone().filter(|fault| fault.code == Code::RECORDING_FAILED);
        let Some(fault) = unsaved.or(self.receipt.clone().err()) else { return self.receipt.clone().ok() };
        turn.status = Status::Failed;
        turn.error = Some(Fault { code: Code::RECORDING_FAILED, ..fault });
        None
    }
}

/// Secrets are masked in it. Control sequences are the client's to remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Update {
    /// A request is taken up.
    Started(CommandId),
    /// It comes after all other updates of that request.
    Ended(CommandId, Result<Reply, Fault>),
    /// An earlier event, while a stored session is opened.
    Stored(Event),
    /// The session is stored and owned, and its earlier events have been given.
    Opened(SessionId),
    Progress(Progress),
    /// A file's change that needs no approval. It may come before its call does.
    WillChange(CallId, Action),
    Asked(QuestionId, Question),
    /// Without an answer, it was withdrawn.
    QuestionClosed(QuestionId, Option<Answer>),
    ModeChanged(Mode),
    ModelChanged(String),
    /// What the next model request would hold, after each request of a session that has a user.
    Context(ContextReport),
    /// `kept` words each change that stays.
    FilesReverted {
        direction: Direction,
        summary: String,
        kept: Vec<String>,
    },
    /// The conversation goes on in a fork, which ends before the turn with this number and prompt.
    Rewound {
        fork: Box<SessionInfo>,
        turn: usize,
        prompt: String,
    },
}
