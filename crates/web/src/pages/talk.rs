//! Questions and messages.

use maud::{Markup, html};
use tenon_ops::{Cited, QuestionAnswer, TaskView, WakeView};
use tenon_tasks::{
    Actor, Lead, Message, MessageBody, MessageStatus, Question, RecordId, SendMode, WakeState,
};

use crate::show::form::{self, Form};
use crate::show::prose::prose;
use crate::show::{self, local, who};

pub fn question(question: &Question) -> Markup {
    let form = || Form::of::<QuestionAnswer>("id", question.id);
    html! {
        .question id=(question.id.to_string().replace('/', "-")) {
            (prose(&question.text))
            .actions {
                @if !question.options.is_empty() {
                    (form().with("kind", "option").around(html! {
                        .actions { @for option in &question.options { button name="answer" value=(option) { (option) } } }
                    }))
                }
                (form().around(html! {
                    .actions {
                        input.grow name="answer" required autocomplete="off" aria-label="Your answer"
                            placeholder=(if question.options.is_empty() { "Your answer" } else { "Or in your own words" });
                        button.primary { "Answer" }
                    }
                }))
            }
        }
    }
}

/// `earlier` is the link to more of them. The reply of the latest wake ends them.
pub fn conversation(
    view: &TaskView,
    messages: &[Cited<Message>],
    earlier: &str,
    wake: Option<&WakeView>,
) -> Markup {
    let leader = (view.task.plan.lead == Lead::Agent).then_some((Actor::Leader, view.leader.is_some()));
    let workers = view.runs.iter().map(|run| (run.duty.seat().actor(), run.status == "running"));
    let workers = workers.filter(|(actor, _)| actor.item().is_some());
    let recipients: Vec<_> = leader.into_iter().chain(workers).filter(|_| !view.task.is_over()).collect();
    html! {
        @if !messages.is_empty() || !recipients.is_empty() {
            section #messages {
                h2 { "Messages" }
                .card {
                    @if let Some(first) = messages.first() {
                        @if first.record.id.number() > 1 { p.meta { a href={ (earlier) "#messages" } { "Earlier messages" } } }
                        ol.messages {
                            @for it in messages { (message(&it.record)) }
                            @if let Some(WakeState::Done { reply, .. }) = wake.map(|it| &it.wake.state) {
                                @if !reply.trim().is_empty() { li #reply { p.meta { b { "The Leader's last words" } } (prose(reply)) } }
                            }
                        }
                    }
                    @if !recipients.is_empty() { (form::message(view.task.id, &recipients)) }
                }
            }
        }
    }
}

fn message(message: &Message) -> Markup {
    let Message { id, status, at, from, to, mode, body } = message;
    html! {
        li id=(local(id)) {
            p.meta {
                b { (who(*from)) " → " (who(*to)) }
                @if let MessageBody::Result { run } = body { a href=(run) { "the result of " (local(run)) } }
                @if *body == MessageBody::Reminder { span { "a reminder to go on" } }
                @if *mode != SendMode::Queue { span { (show::status(mode)) } }
                @if *status != MessageStatus::Delivered && *to != Actor::User { span.tag { (show::status(status)) } }
                (show::time(*at))
            }
            @if let MessageBody::Text { text } = body { (prose(text)) }
        }
    }
}
