//! Tenon's turn loop: it asks the model, has the host run the calls, and records both.
//!
//! It knows no files, processes, HTTP or SQL. Start at [`Engine::turn`].

mod answer;
mod calls;
mod capacity;
mod checks;
mod compaction;
mod context;
mod delegation;
mod history;
mod injection;
mod log;
mod materials;
mod old_prompts;
mod recovery;
mod repetition;
mod request;
mod settings;
mod steering;
mod subagents;
mod text_call;
mod turn;

pub use answer::AnswerForm;
pub use context::{BYTES_PER_TOKEN, ContextPart, ContextReport};
pub use delegation::{Subagent, SubagentSource};
pub use history::History;
pub use recovery::unknown_outcome;
pub use settings::{OnEmptyReply, OnToolFailure, Settings, TurnBudget, WaveRules};
pub use steering::Steering;
pub use turn::{Engine, Observations, Outcome, Parts};
