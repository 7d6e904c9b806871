//! What agents are told. It is made from the records alone, so that a fresh agent can carry on from it.

mod candidate;
mod changes;
mod commit_style;
mod context;
mod handover;
mod lanes;
mod review;
mod sections;

pub(crate) use context::context;
use tenon_agent::config::Role;
use tenon_tasks::*;
use tenon_types::text;

use self::sections::{REPORTS_LIMIT, Sections};
use crate::errors::list_paths;
use crate::task::LoadedTask;
use crate::workspace::branch;
use crate::{Result, conflict_lines};

pub(crate) fn role(seat: Seat, Role { fields, program, .. }: &Role) -> String {
    let own = match seat {
        Seat::Leader if program.is_none() => concat!(
            include_str!("leader.md"),
            "- A reply that dispatches, rejects, asks, gets review_pending, or accepts and leaves only waiting ends \
             your turn, unless a call fails or sets keep_working. So put such calls together, with your line."
        ),
        Seat::Leader => include_str!("leader.md"),
        Seat::Worker(_) | Seat::Lane(_) => include_str!("worker.md"),
        Seat::Reviewer(_) => include_str!("reviewer.md"),
    };
    let how = if program.is_none() { " with ProjectContext" } else { "" };
    let mut parts = vec![own.trim_end().to_owned()];
    parts.extend(fields.instructions.clone());
    if !fields.skills.is_empty() {
        parts.push(format!("First load these skills{how}: {}.", fields.skills.join(", ")));
    }
    parts.join("\n\n")
}

/// A turn of a Worker or a Reviewer.
pub(crate) async fn turn(task: &LoadedTask, run: &Run) -> Result<String> {
    let board = task.board();
    let mut page = Sections::default();
    match run.duty {
        _ if !run.turn.briefs => {}
        Duty::Review { review } => {
            review::brief(&mut page, task, board.reviews.get(review)?).await?;
            lanes::brief(&mut page, task, run).await?;
        }
        Duty::Work { item, assignment, lane } => {
            let assignment = board.assignments.get(assignment)?;
            let known = known_assignment(&board, run);
            if known.is_none_or(|old| {
                (&old.title, &old.objective, &old.accept)
                    != (&assignment.title, &assignment.objective, &assignment.accept)
            }) {
                page.assignment(assignment);
            }
            let is_known = |new: &Excerpt| {
                known.is_some_and(|old| old.context.iter().any(|it| it.reference == new.reference))
            };
            for excerpt in assignment.context.iter().filter(|excerpt| !is_known(excerpt)) {
                page.section(&format!("Context: {}", excerpt.reference), &excerpt.text);
            }
            page.projects(task, run.duty.seat().workspace(), &assignment.bases);
            if known.is_none() {
                commit_style::brief(&mut page, task, &assignment.bases).await?;
            }
            let conflicts = &board.items.get(item)?.conflicts;
            if board.has_earlier_work(run) && lane.is_some() {
                page.section(
                    "Your workspace",
                    "It holds what an earlier Run, which failed, did on this Assignment.",
                );
            } else if board.has_earlier_work(run) {
                let resolve = conflicts_to_resolve(task, assignment, conflicts).await?;
                page.section("Your workspace", &format!("It holds the earlier work on this item, with the task's latest accepted work merged in.{resolve}"));
            }
            lanes::brief(&mut page, task, run).await?;
            let go_on = if known.is_some() { "Go on with your Assignment." } else { "" };
            page.section("Further instructions", assignment.input.as_deref().unwrap_or(go_on));
        }
    }
    if run.turn.briefs {
        handover::brief(&mut page, task, run).await?;
    }
    page.messages(&board, &run.turn.messages)?;
    Ok(page.0)
}

async fn conflicts_to_resolve(
    task: &LoadedTask,
    assignment: &Assignment,
    conflicts: &Conflicts,
) -> Result<String> {
    if conflicts.is_empty() {
        return Ok(String::new());
    }
    let branch = branch(task.id, WorkspaceId::Item(assignment.item));
    let mut heads = Commits::new();
    for (project, _) in task.store.projects_at(&assignment.bases) {
        heads.extend(task.services.repo(&project).head(&branch).await?.map(|head| (project.name, head)));
    }
    Ok(format!(
        " That left conflict markers in {}: resolve them, keeping what both sides meant.{}",
        list_paths(conflicts),
        conflict_lines::show(&task.config, conflicts, &heads).await?
    ))
}

/// The last Assignment that a Run's conversation already holds. Only Tenon's own agent is sure to keep it.
fn known_assignment<'a>(board: &'a Board, run: &Run) -> Option<&'a Assignment> {
    let was_briefed = |other: &&Run| {
        other.id < run.id && other.session == run.session && (other.turn.accepted || !other.turn.briefs)
    };
    let earlier = board.runs.iter().rfind(was_briefed).filter(|_| run.agent.is_native())?;
    board.assignment_of(earlier).ok()
}

/// One message for the Leader, in the middle of its turn.
pub(crate) async fn message(task: &LoadedTask, board: &Board, id: MessageId) -> Result<String> {
    let mut page = Sections::default();
    page.messages(board, &[id])?;
    candidate::changes(&mut page, task, board, &[id]).await;
    Ok(page.0)
}

/// A turn of the Leader. A session's first starts with the task's context.
pub(crate) async fn wake(task: &LoadedTask, id: WakeId) -> Result<String> {
    let board = task.board();
    let news = news(task, &board, id).await?;
    match board.wakes.get(id)?.state {
        WakeState::Running { briefs: true, .. } => {
            let mut page = Sections(context(task, &board)?);
            commit_style::brief(&mut page, task, &board.task().heads()).await?;
            Ok(format!("{}\n\n{news}", page.0))
        }
        _ => Ok(news),
    }
}

/// What has happened since the wake before this one: others' events, then the messages.
pub(crate) async fn news(task: &LoadedTask, board: &Board, id: WakeId) -> Result<String> {
    let wake = board.wakes.get(id)?;
    let mut page = Sections::default();
    let (after, through) = if wake.state == WakeState::Pending { board.untold_events() } else { wake.events };
    // The first wake has the context instead. Messages and ended Runs follow in full.
    let events =
        if after == 0 { Vec::new() } else { task.services.storage.events(task.id, after, through).await? };
    let told = events.iter().filter(|event| {
        event.by != Actor::Leader && !matches!(event.kind, EventKind::Session | EventKind::Message)
    });
    let line = |event: &TaskEvent| {
        let words = text::line(&event.text, if event.kind == EventKind::Run { 40 } else { 400 });
        format!("- {} ({}): {words}\n", event.subject, event.by)
    };
    let lines: String = told.map(line).collect();
    let lines = text::clip(&lines, REPORTS_LIMIT / 4, "task_context gives the present state.");
    page.section("Since your last turn", &lines);
    page.messages(board, &wake.messages)?;
    candidate::changes(&mut page, task, board, &wake.messages).await;
    Ok(page.0)
}

/// What to add to the text of a turn in this workspace. The Leader hears of all workspaces.
pub(crate) fn withheld_files(board: &Board, workspace: WorkspaceId) -> String {
    let is_told =
        |it: &&LeftOut| it.workspace.is_some_and(|own| own == workspace || workspace == WorkspaceId::Main);
    crate::left_out::section(board.left_out().filter(is_told))
}
