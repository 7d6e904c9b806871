//! The sections that several prompts are made of.

use std::fmt::Write as _;

use tenon_tasks::{
    Actor, Assignment, Board, Body, Commits, MessageId, Part, Run, RunId, RunState, WorkspaceId,
};
use tenon_types::text;

use crate::task::LoadedTask;
use crate::{Result, citation, status};

/// A longer report is given by its head and a reference.
pub(super) const REPORT_LIMIT: usize = 6000;
/// All reports in one text together.
pub(super) const REPORTS_LIMIT: usize = 100_000;

/// Text in sections.
#[derive(Default)]
pub(super) struct Sections(pub String);

impl Sections {
    /// Adds a section, unless it is empty.
    pub fn section(&mut self, title: &str, body: &str) {
        if !body.trim().is_empty() {
            let _ = write!(
                self.0,
                "{}# {title}\n{}",
                if self.0.is_empty() { "" } else { "\n\n" },
                body.trim_end_matches('\n')
            );
        }
    }

    pub fn list(&mut self, title: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        self.section(
            title,
            &lines
                .into_iter()
                .map(|line| format!("- {}\n", line.as_ref().replace('\n', "\n  ")))
                .collect::<String>(),
        );
    }

    /// The projects' folders, checks and knowledge.
    pub fn projects(&mut self, task: &LoadedTask, workspace: WorkspaceId, commits: &Commits) {
        for (project, _) in task.store.projects_at(commits) {
            let checks = task.services.recipe(&project).map(|recipe| recipe.checks).unwrap_or_default();
            let checks = if checks.is_empty() {
                "It has no checks, so verify the work yourself.".into()
            } else {
                format!("Its checks: `{}`", checks.join("`, `"))
            };
            let record = task.services.project_of(&project).ok();
            let knowledge =
                record.iter().flat_map(|record| record.accepted()).map(|entry| entry.text.clone());
            let place = (commits.len() > 1)
                .then(|| format!("Its folder: {:?}", task.workspaces.get(workspace).location(&project.name)));
            self.list(
                &format!("Project {}", project.name),
                place.into_iter().chain([checks]).chain(knowledge),
            );
        }
    }

    pub fn assignment(&mut self, assignment: &Assignment) {
        self.section(&format!("{}: {}", assignment.item, assignment.title), &assignment.objective);
        self.list("It is accepted when", &assignment.accept);
    }

    /// Messages in full, with the reports that they point to.
    pub fn messages(&mut self, board: &Board, ids: &[MessageId]) -> Result {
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
    pub fn result(&mut self, board: &Board, id: RunId, limit: usize) -> Result {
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
                "\nIts report{}:\n<report>\n{}{more}\n</report>",
                citation::label(run),
                text::head(&output, limit)
            )
        });
        self.section(
            &format!("{id} of {} has ended", run.duty.seat().actor()),
            format!("{facts}{}{artifacts}{}", lane_standing(board, run), report.unwrap_or_default())
                .trim_start(),
        );
        Ok(())
    }
}

/// For the Leader: what a lane made, and how its group stands.
fn lane_standing(board: &Board, run: &Run) -> String {
    let Part::Lane { group, .. } = run.part else { return String::new() };
    let made = match &run.made {
        Some(made) => {
            format!(" It changed {}. task_diff shows that by its Run.", board.describe_lane_changes(made))
        }
        None => String::new(),
    };
    let active: Vec<_> =
        board.lanes(group).iter().filter(|it| it.is_active()).map(|it| it.id.to_string()).collect();
    let rest = match &active[..] {
        [] => "All its group's lanes have ended.".into(),
        active => format!("Still at work: {}.", active.join(", ")),
    };
    let next = match (board.syntheses(group).next_back(), run.item()) {
        (Some(synthesis), _) => format!("Their synthesis is {}.", synthesis.id),
        (None, Some(item)) if board.open_item(item).is_err() => String::new(),
        (None, Some(_)) => "Only work_synthesize makes a Candidate: name the useful Runs, the best first. It need not wait for all.".into(),
        (None, None) => "A lane's verdict is advice: review_request with their Runs as source_run gives the one that counts.".into(),
    };
    format!("\nIt is a lane, on {}.{made}\n{rest} {next}", run.agent.label()).trim_end().into()
}
