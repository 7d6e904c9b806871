//! What an agent is told of its predecessors in the same seat.

use tenon_tasks::{Body, Delivery, Run, RunState};
use tenon_types::text;

use super::sections::{REPORT_LIMIT, Sections};
use crate::Result;
use crate::task::LoadedTask;

/// Adds nothing unless the Run is the first of a session that replaces another.
pub(super) async fn brief(page: &mut Sections, task: &LoadedTask, run: &Run) -> Result {
    let (board, seat) = (task.board(), run.duty.seat());
    let earlier = board.sessions.iter().filter(|session| session.seat == seat && session.id != run.session);
    let is_first = !board.runs.iter().any(|other| other.session == run.session && other.id != run.id);
    let Some(last) =
        earlier.filter_map(|session| session.native_id.as_ref()).next_back().filter(|_| is_first)
    else {
        return Ok(());
    };
    let record = task.services.driver.transcript(last, "").await?;
    let before = board.runs.iter().rfind(|other| other.duty.seat() == seat && other.id != run.id);
    let end = match before.map(|before| &before.state) {
        Some(RunState::Failed { failure, .. }) if run.turn.number == 1 => {
            format!("Its Run failed: {failure}")
        }
        _ => String::new(),
    };
    page.section(
        "You take over from another agent",
        &format!(
            "What it changed is in your workspace, and may be unfinished. The end of its record:\n\n{}{end}",
            text::tail(&record, REPORT_LIMIT)
        ),
    );
    let had = board.messages.iter().filter(|message| {
        Some(message.to) == seat.recipient()
            && message.status == Delivery::Delivered
            && matches!(message.body, Body::Text { .. })
            && !run.turn.messages.contains(&message.id)
    });
    page.messages(&board, &had.map(|message| message.id).collect::<Vec<_>>())
}
