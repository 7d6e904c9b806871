//! What the Leader of a draft proposes to do, for the user to approve.

use crate::{Board, Outlook, Pause, Result, TaskState, Topic, WakeState};

impl Board {
    pub fn request_plan(&mut self) -> Result {
        self.task.require(self.task.state == TaskState::Draft)?;
        self.notify_leader(
            "The user wants to approve your plan first. Read what you need, create the items that you would \
             delegate, and end your turn with the whole plan as your message. They see that and the items.",
        )
    }

    /// The Leader's last words with the items and decisions, while the draft waits for the user to act on them.
    pub fn proposal(&self) -> Option<String> {
        if self.task.state != TaskState::Draft || self.open_questions().next().is_some() {
            return None;
        }
        let WakeState::Done { session: Some(_), reply } = &self.last_wake()?.state else { return None };
        let mut parts = vec![reply.trim().to_owned()];
        for item in self.open_items() {
            let mut part = format!("{}: {}\n{}", item.id, item.title, item.objective.trim());
            part.extend(item.accept.iter().map(|criterion| format!("\n- Accepted when: {criterion}")));
            part.extend(item.after.iter().map(|other| format!("\n- After {other}")));
            parts.push(part);
        }
        parts.extend(self.decisions.iter().map(|decision| format!("Decided: {}", decision.text)));
        parts.retain(|part| !part.is_empty());
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }

    pub(crate) fn publish_proposal(&mut self) {
        if let Some(proposal) = self.proposal() {
            self.publish(Topic::Plan, "has a plan for you to approve", &proposal);
        }
    }

    /// Of a draft whose Leader has no turn to take, and no open question.
    pub(crate) fn draft_outlook(&self) -> Outlook {
        let id = self.task.id;
        let say = format!("`tenon task message send {id} \"…\"`");
        let (waiting_for, next) = if self.current_wake().is_some() {
            return self.outlook_in(&Pause::Budget);
        } else if self.proposal().is_some() {
            let next = format!(
                "Approve it with `tenon task activate {id}`, have it changed with {say}, or drop it with \
                 `tenon task cancel {id}`."
            );
            ("the user's word on the Leader's plan", next)
        } else if self.last_wake().is_some() {
            let next = format!("See why with `tenon task events {id}`, then ask again with {say}.");
            ("a plan, which the Leader has not given", next)
        } else {
            ("its activation", format!("Start it with `tenon task activate {id}`."))
        };
        Outlook { waiting_for: waiting_for.into(), next, needs_user: true }
    }
}
