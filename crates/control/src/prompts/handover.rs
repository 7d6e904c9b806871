//! What an agent is told of its predecessors in the same seat.

use tenon_tasks::{MessageBody, MessageStatus, Run};
use tenon_types::text;

use super::sections::{REPORT_LIMIT, Sections};
use crate::Result;
use crate::task::LoadedTask;

/// Adds nothing unless the Run is the first of a session that replaces another.
pub(super) async fn brief(page: &mut Sections, task: &LoadedTask, run: &Run) -> Result {
    let board = task.board();
    let seat = run.duty.seat();
    let earlier = board.sessions.iter().filter(|session| session.seat == seat && session.id != run.session);
    let is_first = !board.runs.iter().any(|other| other.session == run.session && other.id != run.id);
    let last = earlier.filter_map(|session| session.native_id.as_ref()).next_back();
    let Some(last) = last.filter(|_| is_first) else { return Ok(()) };
    let record = task.services.driver.transcript(last, "").await?;
    let before = board.runs.iter().rfind(|other| other.duty.seat() == seat && other.id != run.id);
    let failure = before.and_then(Run::failure).filter(|_| run.turn.number == 1);
    let end = failure.map(|failure| format!("Its Run failed: {failure}")).unwrap_or_default();
    let lead = "What it changed is in your workspace, and may be unfinished. The end of its record:";
    let record = text::tail(&record, REPORT_LIMIT);
    page.section("You take over from another agent", &format!("{lead}\n\n{record}{end}"));
    let had = board.messages.iter().filter(|message| {
        message.to == seat.actor()
            && message.status == MessageStatus::Delivered
            && matches!(message.body, MessageBody::Text { .. })
            && !run.turn.messages.contains(&message.id)
    });
    page.messages(&board, &had.map(|message| message.id).collect::<Vec<_>>())
}
