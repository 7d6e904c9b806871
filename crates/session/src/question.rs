//! What a session asks of its user. Each client words it in its own way.

use serde::{Deserialize, Serialize};
use tenon_types::{Approval, Call, Inquiry, InquiryAnswer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuestionId(pub(crate) u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Approval(Approval),
    /// Whether to record as unknown the outcome of this call, which a crash cut short.
    CallInDoubt(Call),
    /// The model's own, or an MCP server's.
    Inquiry(Inquiry),
    Undo(UndoOffer),
    Redo(FilePlan),
    /// A tool's own. Each section is a heading, and a text to be shown exactly.
    Confirm {
        title: String,
        sections: Vec<(String, String)>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UndoOffer {
    /// The number and the prompt of the last turn that changed files, or else of the last.
    pub turn: (usize, String),
    pub last_turn: (usize, String),
    pub files: Option<FilePlan>,
    pub parts: Vec<UndoPart>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FilePlan {
    pub summary: String,
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UndoPart {
    Files,
    Conversation,
    Both,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Yes,
    /// This call, and such calls for as long as the session is live.
    Always,
    Undo(UndoPart),
    Inquiry(InquiryAnswer),
    /// With words for the model, which only an approval passes on.
    No(Option<String>),
    /// A no, because no answer can come, as when piped input has ended.
    NobodyToAsk,
}

impl Question {
    pub(crate) fn offers(&self, answer: &Answer) -> bool {
        match (self, answer) {
            (_, Answer::No(_) | Answer::NobodyToAsk) => true,
            (Self::Undo(offer), Answer::Undo(part)) => offer.parts.contains(part),
            (Self::Inquiry(inquiry), Answer::Inquiry(answer)) => inquiry.takes(answer),
            (Self::Undo(_) | Self::Inquiry(_), _) => false,
            (Self::Approval(approval), Answer::Always) => approval.such_calls.is_some(),
            _ => *answer == Answer::Yes,
        }
    }
}
