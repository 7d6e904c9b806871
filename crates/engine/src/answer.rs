//! Whether a reply without calls is an answer.

use std::fmt::Debug;

use serde_json::Value;
use tenon_types::{Code, Fault};

use crate::turn::{CHANCES, Engine, LiveTurn};
use crate::{OnEmptyReply, text_call};

/// A form that the user requires of the answer, such as a JSON Schema.
pub trait AnswerForm: Debug + Send + Sync {
    /// For the model: what is required.
    fn request(&self) -> String;

    /// The answer in these words, without what stands around it. The error says why there is none.
    fn extract(&self, words: &str) -> Result<String, String>;
}

/// Why a reply does not end its turn.
pub(crate) enum NoAnswer {
    CallAsText,
    WrongForm { why: String, request: String },
}

impl Engine {
    /// Leaves only the answer as the turn's text, if it has one.
    pub(crate) fn take_answer(&self, turn: &mut LiveTurn<'_>) -> Result<(), NoAnswer> {
        let wrong_form = match &self.settings.answer_form {
            None => None,
            Some(form) => match form.extract(&turn.text) {
                // A call's arguments can have the form too.
                Ok(answer)
                    if (answer == turn.text.trim() && !self.names_a_tool(&answer))
                        || !self.is_call_as_text(&turn.text) =>
                {
                    turn.text = answer;
                    return Ok(());
                }
                Ok(_) => None,
                Err(why) => Some(NoAnswer::WrongForm { why, request: form.request() }),
            },
        };
        if self.is_call_as_text(&turn.text) {
            return Err(NoAnswer::CallAsText);
        }
        wrong_form.map_or(Ok(()), Err)
    }

    fn names_a_tool(&self, json: &str) -> bool {
        let value: Value = serde_json::from_str(json).unwrap_or_default();
        let name = value.get(0).unwrap_or(&value).get("name").and_then(Value::as_str);
        self.tools.iter().any(|tool| name == Some(tool.name.as_str()))
    }

    pub(crate) fn is_call_as_text(&self, words: &str) -> bool {
        let tools: Vec<_> = self.tools.iter().map(|tool| tool.name.as_str()).collect();
        self.settings.on_empty_reply == OnEmptyReply::AskAgain && text_call::is_in(words, &tools)
    }
}

impl NoAnswer {
    pub fn notice(&self) -> String {
        match self {
            Self::CallAsText => {
                "Your reply has a tool call written as text, so nothing ran. Make it as a real \
                tool call. If it was an example, give your answer again with the example in a code block, and a \
                sentence after it."
                    .into()
            }
            Self::WrongForm { why, request } => format!("Your answer was not accepted. {why}\n\n{request}"),
        }
    }

    pub fn fault(&self) -> Fault {
        match self {
            Self::CallAsText => Fault::new(
                Code::new("call_as_text"),
                "The model keeps writing its tool calls as text, so they cannot run",
            )
            .hint(
                "Its server may lack a parser or a chat template for this model's calls. Try `tenon provider \
                 contract-test`, or another model.",
            ),
            Self::WrongForm { why, .. } => Fault::new(
                Code::new("invalid_answer"),
                format!("The answer is still not as required after {CHANCES} more tries. {why}"),
            )
            .hint("Check that the schema can be met, or use another model."),
        }
    }
}
