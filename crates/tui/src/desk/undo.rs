//! `/undo` and `/redo`.

use tenon_host::checkpoints::{self, NOTHING_TO_UNDO, Plan};
use tenon_types::{Fault, text};

use super::news::News;
use super::queries::{blocking, no_turn, note_turn};
use super::question::NO;
use super::worker::Worker;
use crate::look::Para;
use crate::look::theme::{BOLD, PLAIN};
use crate::words::{self, count, note};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Files,
    Conversation,
    Both,
}

impl Part {
    pub fn named(name: &str) -> Option<Self> {
        let names = [("files", Self::Files), ("conversation", Self::Conversation), ("both", Self::Both)];
        names.into_iter().find(|(whole, _)| whole.starts_with(&name.to_lowercase())).map(|(_, part)| part)
    }
}

impl Worker {
    pub async fn undo(&mut self, wanted: Option<Part>) -> Result<(), Fault> {
        let id = self.id.clone().ok_or_else(no_turn)?;
        self.agent().await?;
        let (mut turns, _) = self.shared.store().await?.fold(&id, note_turn).await?;
        let last = turns.len().checked_sub(1).ok_or_else(no_turn)?;
        let (state, session) = (self.shared.launch.config.state_dir().to_owned(), id.clone());
        let plan = match blocking(move || checkpoints::plan_undo(&state, &session, None)).await {
            _ if wanted == Some(Part::Conversation) => None,
            Err(fault) if fault.code == NOTHING_TO_UNDO && wanted != Some(Part::Files) => None,
            plan => Some(plan?),
        };
        // The last turns may have changed no file.
        let changer =
            plan.as_ref().and_then(|plan| turns.iter().position(|(id, _)| *id == plan.turn)).unwrap_or(last);
        let quoted = |turn: usize| format!("“{}”", text::line(&turns[turn].1, 60));
        let mut subject = vec![Para::new(BOLD, format!("Turn {}: {}", changer + 1, quoted(changer)))];
        subject
            .extend(plan.as_ref().map_or_else(|| vec![words::barred(note("No file is reverted."))], lines));
        let conversation = format!("Conversation: forget {}", quoted(last));
        let both = format!("Both: revert the files, and forget {}", count(last - changer + 1, "turn"));
        let options = [
            (Part::Files, 'f', "Files: revert them, and tell the model"),
            (Part::Conversation, 'c', &conversation),
            (Part::Both, 'b', &both),
        ];
        let is_offered = |part| {
            if plan.is_some() { wanted.is_none_or(|it| it == part) } else { part == Part::Conversation }
        };
        let offered =
            options.iter().filter(|(part, ..)| is_offered(*part)).map(|&(_, key, about)| (key, about));
        let offered: Vec<_> = offered.chain([(NO, "Nothing")]).collect();
        let key = self.wire.ask(words::headed(subject), "Undo what?", &offered).await;
        let Some(&(part, ..)) = options.iter().find(|(_, own, _)| Some(*own) == key) else { return Ok(()) };
        if let Some(plan) = plan.filter(|_| part != Part::Conversation) {
            self.apply(plan, "Undid the files", "/redo brings them back.").await?;
        }
        if part != Part::Files {
            let first_gone = if part == Part::Both { changer } else { last };
            let fork = self.shared.fork(&id, u32::try_from(first_gone).ok()).await?;
            self.say(vec![note(format!(
                "Went back to before turn {}. The whole conversation stays as {id}.",
                first_gone + 1
            ))]);
            self.wire.send(News::Rewound { fork: fork.into(), prompt: turns.swap_remove(first_gone).1 });
        }
        Ok(())
    }

    pub async fn redo(&mut self) -> Result<(), Fault> {
        let id = self.id.clone().ok_or_else(no_turn)?;
        self.agent().await?;
        let state = self.shared.launch.config.state_dir().to_owned();
        let plan = blocking(move || checkpoints::plan_redo(&state, &id, None)).await?;
        let subject =
            words::headed([Para::new(BOLD, "The last undo")].into_iter().chain(lines(&plan)).collect());
        match self.wire.ask(subject, "Bring these changes back?", &[('y', "Yes"), (NO, "No")]).await {
            Some(_) => self.apply(plan, "Brought back", "/undo reverts them again.").await,
            None => Ok(()),
        }
    }

    async fn apply(&self, plan: Plan, done: &str, next: &str) -> Result<(), Fault> {
        let report = blocking(move || plan.apply()).await?;
        let mut lines = vec![note(format!("{done}: {}. {next}", report.summary()))];
        lines.extend(report.collisions.iter().flat_map(|collision| words::warning(&collision.to_string())));
        self.say(lines);
        Ok(())
    }
}

fn lines(plan: &Plan) -> Vec<Para> {
    plan.lines().iter().map(|line| words::barred(Para::new(PLAIN, line))).collect()
}
