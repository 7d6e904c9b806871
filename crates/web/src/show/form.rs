//! Forms, each of which calls one operation.

use maud::{Markup, html};
use tenon_ops::{MessageSend, Operation};
use tenon_tasks::{Actor, TaskId};

use super::who;

pub struct Form {
    operation: &'static str,
    fields: Vec<(&'static str, String)>,
    question: Option<String>,
}

impl Form {
    /// `name` is the argument that says what it acts on.
    pub fn of<O: Operation>(name: &'static str, record: impl ToString) -> Self {
        Self { operation: O::PATH, fields: vec![(name, record.to_string())], question: None }
    }

    /// A field that is no argument only tells this form from another.
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    /// The user is asked this first.
    pub fn confirmed(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    /// Its id follows from what it does, so that what is typed in it never moves to another record.
    pub fn around(self, content: Markup) -> Markup {
        let values = self.fields.iter().map(|(_, value)| value.as_str());
        let id =
            self.operation.split(' ').chain(values).collect::<Vec<_>>().join("-").replace(['/', ' '], "-");
        html! {
            form id=(id) method="post" data-confirm=[self.question] {
                input type="hidden" name="op" value=(self.operation);
                @for (name, value) in self.fields { input type="hidden" name=(name) value=(value); }
                (content)
                output role="alert" {}
            }
        }
    }

    pub fn button(self, label: &str) -> Markup {
        self.around(html! { button { (label) } })
    }

    pub fn primary(self, label: &str) -> Markup {
        self.around(html! { button.primary { (label) } })
    }
}

/// Each recipient comes with whether it is in a turn.
pub fn message(task: TaskId, recipients: &[(Actor, bool)]) -> Markup {
    let is_idle = recipients.iter().all(|(_, is_live)| !is_live);
    let why = |purpose| if is_idle { "Nobody is in a turn" } else { purpose };
    Form::of::<MessageSend>("task", task).around(html! {
        textarea name="text" rows="2" required aria-label="Message" placeholder="Write a message" {}
        .actions {
            label.to { "To" select name="to" { @for (to, _) in recipients { option value=(to) { (who(*to)) } } } }
            button.primary title="For the next turn (Ctrl-Enter)" { "Queue" }
            button name="steer" value="on" disabled[is_idle] title=(why("Into the live turn, between two steps")) { "Steer" }
            button name="interrupt" value="on" disabled[is_idle] title=(why("Stop the live turn, and start the next with this")) { "Interrupt" }
        }
    })
}

/// For going on against a review.
pub fn overriding() -> Markup {
    html! {
        details.aside {
            summary { "Go on without the Reviewer's approval" }
            input name="override" aria-label="Reason for the override" placeholder="The reason, which the summary will show";
        }
    }
}
