//! A call's approval, or its inquiry, as a question to the clients.

use std::collections::HashSet;
use std::sync::Arc;

use tenon_types::{
    Action, Approval, Approver, CallId, Event, Fault, Inquiry, InquiryOutcome, Observer, Progress, Verdict,
    async_trait,
};
use tokio::sync::watch;

use crate::hub::Hub;
use crate::protocol::Update;
use crate::question::{Answer, Question};

/// It is the agent's observer too, so that a question can wait for all that led up to it.
pub(crate) struct Approvals {
    hub: Arc<Hub>,
    /// The running calls whose start the clients have had.
    begun: watch::Sender<HashSet<CallId>>,
}

impl Approvals {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, begun: watch::Sender::default() }
    }

    async fn wait_until_shown(&self, id: &CallId) {
        let _ = self.begun.subscribe().wait_for(|begun| begun.contains(id)).await;
    }
}

impl Observer for Approvals {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        let mut began = None;
        match &progress {
            Progress::CallBegan(id) => began = Some(id.clone()),
            Progress::Event(event) if let Event::CallFinished { call_id, .. } = event.inner() => {
                self.begun.send_if_modified(|begun| begun.remove(call_id));
            }
            _ => {}
        }
        self.hub.tell(Update::Progress(progress));
        if let Some(id) = began {
            self.begun.send_if_modified(|begun| begun.insert(id));
        }
        Ok(())
    }
}

#[async_trait]
impl Approver for Approvals {
    async fn approve(&self, approval: Approval) -> Verdict {
        self.wait_until_shown(&approval.call_id).await;
        match self.hub.ask(Question::Approval(approval)).await {
            Answer::Yes => Verdict::Once,
            Answer::Always => Verdict::Session,
            Answer::No(note) => Verdict::Deny { note },
            Answer::NobodyToAsk => Verdict::NobodyToAsk,
            Answer::Undo(_) | Answer::Inquiry(_) => Verdict::Deny { note: None },
        }
    }

    async fn inquire(&self, inquiry: Inquiry) -> InquiryOutcome {
        if let Some(id) = &inquiry.call_id {
            self.wait_until_shown(id).await;
        }
        match self.hub.ask(Question::Inquiry(inquiry)).await {
            Answer::Inquiry(answer) => InquiryOutcome::Answered(answer),
            Answer::NobodyToAsk => InquiryOutcome::NobodyToAsk,
            _ => InquiryOutcome::Declined,
        }
    }

    async fn inform(&self, call_id: &CallId, action: Action) {
        self.hub.tell_off_thread(Update::WillChange(call_id.clone(), action)).await;
    }
}
