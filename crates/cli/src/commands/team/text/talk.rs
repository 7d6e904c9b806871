//! Messages, questions and wakes.

use tenon_ops::{Cited, MessageView, Page, WakeView};
use tenon_tasks::{Message, MessageBody, Question, QuestionState, SendMode, WakeState};
use tenon_types::text;

use super::generic::fields;
use super::work::local;
use super::{joined, listing, paragraphs, quoted};
use crate::out;

pub fn messages(page: &Page<Cited<Message>>) -> String {
    let rows = page.items.iter().map(|Cited { record: message, .. }| {
        let words = text::line(&body(message), 60);
        [message.id.to_string(), local(message.from), local(message.to), out::name(&message.status), words]
    });
    listing("There are no messages.", ["MESSAGE", "FROM", "TO", "STATUS", "TEXT"], rows)
}

pub fn message(view: &MessageView) -> String {
    let message = &view.message.record;
    let Message { id, from, to, .. } = message;
    let mode = match message.mode {
        SendMode::Queue => "",
        SendMode::Steer => ", to steer it",
        SendMode::Interrupt => ", to interrupt it",
    };
    let status = out::name(&message.status);
    let age = out::age(message.at);
    paragraphs([
        quoted(&format!("{id} ({status}) from {from} to {to}{mode}, {age}"), &body(message)),
        quoted("It failed", view.failure.as_ref().map_or("", |fault| &fault.message)),
        quoted("Report", view.report.as_deref().unwrap_or_default()),
        fields([("Context ref", view.message.context_ref.clone().unwrap_or_default())]),
    ])
}

fn body(message: &Message) -> String {
    match &message.body {
        MessageBody::Text { text } => text.clone(),
        MessageBody::Result { run } => format!("The result of {run}"),
        MessageBody::Reminder => "A reminder that the task is unfinished".into(),
    }
}

pub fn questions(page: &Page<Cited<Question>>) -> String {
    let one = |Cited { record, .. }: &Cited<Question>| match &record.state {
        QuestionState::Open => format!("{}{}\n", question(record), how_to_answer(record)),
        QuestionState::Answered { answer } => question(record) + &quoted("Answer", answer),
    };
    if page.items.is_empty() {
        "There are no questions.\n".into()
    } else {
        paragraphs(page.items.iter().map(one))
    }
}

pub fn question(question: &Question) -> String {
    let options = joined(question.options.iter().map(|option| format!("\n- {}", out::one_line(option))), "");
    let title = format!("{} ({})", question.id, out::status(&question.state));
    quoted(&title, &format!("{}{options}", question.text.trim_end()))
}

pub fn how_to_answer(question: &Question) -> String {
    format!("Answer with: tenon task question answer {} \"…\"", question.id)
}

pub fn wake(WakeView { wake, text }: &WakeView) -> String {
    let reply = if let WakeState::Done { reply, .. } = &wake.state { reply } else { "" };
    let headline = format!("{} ({})", wake.id, out::status(&wake.state));
    paragraphs([headline, quoted("To the Leader", text), quoted("Its reply", reply)])
}
