//! What agents are told. It is made from the records alone, so that a fresh agent can carry on from it.

mod context;
mod handover;
mod lanes;
mod review;

use std::fmt::Write as _;

pub(crate) use context::context;
use tenon_agent::config::Role;
use tenon_tasks::{
    Actor, Assignment, Board, Body, Commits, Duty, EventKind, MessageId, Run, RunId, RunState, Seat, WakeId,
    WakeState, Workspace,
};
use tenon_types::text;

use crate::desk::Desk;
use crate::workspace::list_paths;
use crate::{Result, citation, status};

/// A longer report is given by its head and a reference.
const REPORT_LIMIT: usize = 6000;
/// All reports in one text together.
const REPORTS_LIMIT: usize = 100_000;

pub(crate) fn role(seat: Seat, Role { fields, program, .. }: &Role) -> String {
    let own = match seat {
        Seat::Leader => include_str!("leader.md"),
        Seat::Worker(_) | Seat::Lane(_) => include_str!("worker.md"),
        Seat::Reviewer(_) => include_str!("reviewer.md"),
    };
    let how = if program.is_none() { " with ProjectContext" } else { "" };
    let skills = (!fields.skills.is_empty())
        .then(|| format!("First load these skills{how}: {}.", fields.skills.join(", ")));
    [Some(own.trim_end().into()), fields.instructions.clone(), skills]
        .into_iter()
        .flatten()
        .collect::<Vec<String>>()
        .join("\n\n")
}

/// Text in sections.
#[derive(Default)]
struct Page(String);

impl Page {
    /// Adds a section, unless it is empty.
    fn section(&mut self, title: &str, body: &str) {
        if !body.trim().is_empty() {
            let _ = write!(
                self.0,
                "{}# {title}\n{}",
                if self.0.is_empty() { "" } else { "\n\n" },
                body.trim_end_matches('\n')
            );
        }
    }

    fn list(&mut self, title: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        self.section(
            title,
            &lines
                .into_iter()
                .map(|line| format!("- {}\n", line.as_ref().replace('\n', "\n  ")))
                .collect::<String>(),
        );
    }

    /// The projects' folders, checks and knowledge.
    fn projects(&mut self, desk: &Desk, workspace: Workspace, commits: &Commits) {
        for (project, _) in desk.bound(commits) {
            let checks = desk.hub.recipe(&project).map(|recipe| recipe.checks).unwrap_or_default();
            let checks = if checks.is_empty() {
                "It has no checks, so verify the work yourself.".into()
            } else {
                format!("Its checks: `{}`", checks.join("`, `"))
            };
            let record = desk.hub.project_of(&project).ok();
            let knowledge =
                record.iter().flat_map(|record| record.accepted()).map(|entry| entry.text.clone());
            let place =
                (commits.len() > 1).then(|| format!("Its folder: {:?}", desk.path(workspace, &project.name)));
            self.list(
                &format!("Project {}", project.name),
                place.into_iter().chain([checks]).chain(knowledge),
            );
        }
    }

    fn assignment(&mut self, assignment: &Assignment) {
        self.section(&format!("{}: {}", assignment.item, assignment.title), &assignment.objective);
        self.list("It is accepted when", &assignment.accept);
    }

    /// Messages in full, with the reports that they point to.
    fn messages(&mut self, board: &Board, ids: &[MessageId]) -> Result {
        let share = (REPORTS_LIMIT / ids.len().max(1)).min(REPORT_LIMIT);
        for message in ids.iter().map(|&id| board.messages.get(id)) {
            let message = message?;
            match (&message.body, message.from) {
                (Body::Text { text }, Actor::Tenon) => self.section("From Tenon", text),
                (Body::Text { text }, from) if from.item().is_some() => self.section(&format!("From the Worker of {from}"), text),
                (Body::Text { text }, Actor::Operator) => self.section("From the Operator, an agent that relays for the user", text),
                (Body::Text { text }, from) => self.section(&format!("From the {from}"), text),
                (Body::Result { run }, _) => self.result(board, *run, share)?,
                (Body::Reminder, _) => self.section(
                    "From Tenon",
                    "Your turn ended, but the task is not completed and nothing is under way that would wake you. Go on: \
                     finish the work and call task_complete, or ask the user with question_ask.",
                ),
            }
        }
        Ok(())
    }

    /// How a Run ended, with its agent's own words.
    fn result(&mut self, board: &Board, id: RunId, limit: usize) -> Result {
        let run = board.runs.get(id)?;
        let candidate = board.candidate_of(id);
        let facts = match (
            &run.state,
            run.review().map(|review| board.reviews.get(review)).transpose()?,
            candidate,
        ) {
            (RunState::Failed { failure, .. }, ..) => format!(
                "It failed ({}): {}",
                failure.code.as_str(),
                text::clip(&failure.to_string(), limit, "run_show has it all.")
            ),
            (_, Some(review), _) => format!(
                "Verdict: {}",
                review.verdict.as_ref().map_or("none, which is not an approval".into(), status)
            ),
            (_, _, Some(candidate)) if candidate.commits == candidate.bases => {
                format!("Its Candidate {} changes no file.", candidate.id)
            }
            (_, _, candidate) => {
                candidate.map(|candidate| format!("Its Candidate is {}.", candidate.id)).unwrap_or_default()
            }
        };
        let artifacts =
            candidate.iter().flat_map(|it| &it.artifacts).filter_map(|&id| board.artifacts.get(id).ok());
        let artifacts: String =
            artifacts.map(|artifact| format!("\nIt saved {} as {}.", artifact.path, artifact.id)).collect();
        let report = run.reports().map(|output| {
            let more = if output.len() > limit {
                format!("\n[This is the head of {} bytes; run_show gives the rest.]", output.len())
            } else {
                String::new()
            };
            format!(
                "\nIts report (contextRef {}):\n<report>\n{}{more}\n</report>",
                citation::of(run),
                text::head(&output, limit)
            )
        });
        self.section(
            &format!("{id} of {} has ended", run.duty.seat().actor()),
            format!("{facts}{}{artifacts}{}", lanes::standing(board, run), report.unwrap_or_default())
                .trim_start(),
        );
        Ok(())
    }
}

/// A turn of a Worker or a Reviewer.
pub(crate) async fn turn(desk: &Desk, run: &Run) -> Result<String> {
    let (board, mut page) = (desk.board(), Page::default());
    match run.duty {
        _ if !run.turn.briefs => {}
        Duty::Review { review } => {
            review::brief(&mut page, desk, board.reviews.get(review)?).await?;
            lanes::brief(&mut page, desk, run).await?;
        }
        Duty::Work { item, assignment, lane } => {
            let assignment = board.assignments.get(assignment)?;
            page.assignment(assignment);
            assignment
                .context
                .iter()
                .for_each(|excerpt| page.section(&format!("Context: {}", excerpt.reference), &excerpt.text));
            page.projects(desk, run.duty.seat().workspace(), &assignment.bases);
            let conflicts = &board.items.get(item)?.conflicts;
            if board.has_earlier_work(run) && lane.is_some() {
                page.section(
                    "Your workspace",
                    "It holds what an earlier Run, which failed, did on this Assignment.",
                );
            } else if board.has_earlier_work(run) {
                let resolve = format!(
                    " That left conflict markers in {}: resolve them, keeping what both sides meant.",
                    list_paths(conflicts)
                );
                let resolve = if conflicts.is_empty() { "" } else { &resolve };
                page.section("Your workspace", &format!("It holds the earlier work on this item, with the task's latest accepted work merged in.{resolve}"));
            }
            lanes::brief(&mut page, desk, run).await?;
            page.section("Further instructions", assignment.input.as_deref().unwrap_or_default());
        }
    }
    if run.turn.briefs {
        handover::brief(&mut page, desk, run).await?;
    }
    page.messages(&board, &run.turn.messages)?;
    Ok(page.0)
}

/// A turn of the Leader. A session's first starts with the task's context.
pub(crate) async fn wake(desk: &Desk, id: WakeId) -> Result<String> {
    let board = desk.board();
    let news = news(desk, &board, id).await?;
    match board.wakes.get(id)?.state {
        WakeState::Running { briefs: true, .. } => Ok(format!("{}\n\n{news}", context(desk, &board)?)),
        _ => Ok(news),
    }
}

/// What has happened since the wake before this one: others' events, then the messages.
pub(crate) async fn news(desk: &Desk, board: &Board, id: WakeId) -> Result<String> {
    let (wake, mut page) = (board.wakes.get(id)?, Page::default());
    let (after, through) = match wake.state {
        WakeState::Pending => {
            (board.wakes.iter().map(|wake| wake.events.1).max().unwrap_or(0), board.task().events)
        }
        _ => wake.events,
    };
    // The first wake has the context instead. Messages and ended Runs follow in full.
    let events =
        if after == 0 { Vec::new() } else { desk.hub.storage.events(desk.id, after, through).await? };
    let told = events.iter().filter(|event| {
        event.by != Actor::Leader && !matches!(event.kind, EventKind::Session | EventKind::Message)
    });
    let lines: String = told
        .map(|event| {
            format!(
                "- {} ({}): {}\n",
                event.subject,
                event.by,
                text::line(&event.text, if event.kind == EventKind::Run { 40 } else { 400 })
            )
        })
        .collect();
    page.section(
        "Since your last turn",
        &text::clip(&lines, REPORTS_LIMIT / 4, "task_context gives the present state."),
    );
    page.messages(board, &wake.messages)?;
    Ok(page.0)
}
