//! The tools that only talk: `Todo` keeps a checklist, and `AskUser` puts questions.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{
    Approver, CallContext, Checklist, Code, Fault, Inquiry, InquiryOption, InquiryOutcome, Object, Secrets,
    ToolResult, ToolSpec, async_trait, text,
};

use crate::scope::Scope;
use crate::tool::{Tool, parse};

const MOST_QUESTIONS: usize = 10;
const MOST_OPTIONS: usize = 30;

/// `AskUser` is one of them only where there is a user.
pub(crate) fn tools(scope: &Scope) -> Vec<Arc<dyn Tool>> {
    let mut tools: Vec<Arc<dyn Tool>> = vec![Arc::new(Todo)];
    if let Some(user) = scope.user() {
        tools.push(Arc::new(AskUser { user, secrets: Arc::clone(&scope.secrets) }));
    }
    tools
}

struct Todo;

#[async_trait]
impl Tool for Todo {
    fn spec(&self) -> ToolSpec {
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
        let item = json!({
            "type": "object",
            "properties": {"content": {"type": "string"}, "status": status},
            "required": ["content", "status"],
        });
        ToolSpec {
            name: Checklist::TOOL.into(),
            description:
                "Keep a checklist for work of many steps. The user sees it. Send the whole list each \
                time, along with your next calls."
                    .into(),
            input_schema: json!({
                "type": "object",
                "properties": {"todos": {"type": "array", "items": item}},
                "required": ["todos"],
            }),
            read_only: true,
        }
    }

    async fn run(&self, input: &Object, _: &CallContext) -> ToolResult {
        Checklist::parse(input)
            .map_or_else(Into::into, |list| ToolResult::ok(format!("Noted: {}.", list.tally())))
    }
}

struct AskUser {
    user: Arc<dyn Approver>,
    secrets: Arc<Secrets>,
}

#[derive(Deserialize)]
struct Questions {
    questions: Vec<GivenQuestion>,
}

#[derive(Deserialize)]
struct GivenQuestion {
    question: String,
    header: Option<String>,
    options: Option<Vec<GivenOption>>,
    #[serde(rename = "multiSelect")]
    takes_several: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an option with a `label`")]
enum GivenOption {
    Label(String),
    Described { label: String, description: Option<String> },
}

impl AskUser {
    fn inquiries(&self, input: &Object, context: &CallContext) -> Result<Vec<Inquiry>, Fault> {
        let questions = match input.contains_key("question") && !input.contains_key("questions") {
            true => vec![parse(input)?],
            false => parse::<Questions>(input)?.questions,
        };
        let is_unfit = |it: &GivenQuestion| {
            it.question.trim().is_empty() || it.options.as_ref().is_some_and(|all| all.len() > MOST_OPTIONS)
        };
        if !(1..=MOST_QUESTIONS).contains(&questions.len()) || questions.iter().any(is_unfit) {
            let hint = format!(
                "Give 1 to {MOST_QUESTIONS} questions, each with a text and up to {MOST_OPTIONS} options."
            );
            return Err(Fault::new(Code::INVALID_INPUT, "The questions cannot be put").hint(hint));
        }
        let option = |given| match given {
            GivenOption::Label(label) => InquiryOption::new(label),
            GivenOption::Described { label, description } => {
                InquiryOption { label, description: description.unwrap_or_default() }
            }
        };
        let inquiry = |GivenQuestion { question, header, options, takes_several }| {
            let about = header.filter(|it| !it.trim().is_empty()).map(|it| format!(": {it}"));
            let inquiry = Inquiry {
                call_id: Some(context.call_id.clone()),
                heading: format!("The agent asks{}", about.unwrap_or_default()),
                text: question,
                options: options.into_iter().flatten().map(option).collect(),
                takes_several: takes_several == Some(true),
                takes_words: true,
                if_empty: None,
            };
            inquiry.fit_to_show(|words| self.secrets.mask(words).into())
        };
        Ok(questions.into_iter().map(inquiry).collect())
    }

    async fn ask(&self, input: &Object, context: &CallContext) -> Result<ToolResult, Fault> {
        let mut text = String::new();
        for inquiry in self.inquiries(input, context)? {
            let answer = match context.cancel.run_until_cancelled(self.user.inquire(inquiry.clone())).await {
                Some(InquiryOutcome::Answered(answer)) => {
                    let chosen = answer.chosen.iter().filter_map(|at| inquiry.options.get(*at));
                    let parts: Vec<_> = chosen.map(|it| it.label.clone()).chain(answer.words).collect();
                    format!("The user answered: {}", parts.join("; "))
                }
                Some(InquiryOutcome::Declined) => {
                    "The user gave no answer. Choose reasonably, or end your turn with the question.".into()
                }
                Some(InquiryOutcome::NobodyToAsk) => {
                    "No answer can come here. Choose reasonably, or end your turn with the question.".into()
                }
                None => {
                    let fault = Fault::new(Code::TOOL_CANCELLED, "The user cancelled the turn");
                    return Ok(ToolResult { text, ..fault.into() });
                }
            };
            text += &format!("{}\n{answer}\n", text::line(&inquiry.text, 300));
        }
        Ok(ToolResult::ok(text))
    }
}

#[async_trait]
impl Tool for AskUser {
    fn spec(&self) -> ToolSpec {
        let text = json!({"type": "string"});
        let option = json!({
            "type": "object",
            "properties": {"label": text, "description": text},
            "required": ["label"],
        });
        let question = json!({
            "type": "object",
            "properties": {
                "question": text,
                "header": {"type": "string", "description": "Its topic, in a word or two"},
                "options": {"type": "array", "items": option},
                "multiSelect": {"type": "boolean"},
            },
            "required": ["question", "options"],
        });
        ToolSpec {
            name: Inquiry::TOOL.into(),
            description:
                "Ask the user about a choice that only they can make, and wait for the answer. Put the \
                option that you recommend first. They can also answer in their own words. Never ask for \
                permission with it."
                    .into(),
            input_schema: json!({
                "type": "object",
                "properties": {"questions": {"type": "array", "items": question}},
                "required": ["questions"],
            }),
            read_only: true,
        }
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        self.ask(input, context).await.unwrap_or_else(ToolResult::from)
    }
}
