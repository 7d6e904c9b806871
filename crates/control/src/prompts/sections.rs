//! The sections that several prompts are made of.

use tenon_tasks::{
    Actor, Assignment, Board, Commits, MessageBody, MessageId, Recipe, Run, RunId, RunPart, WorkspaceId,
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
            let gap = if self.0.is_empty() { "" } else { "\n\n" };
            self.0 += &format!("{gap}# {title}\n{}", body.trim_end_matches('\n'));
        }
    }

    pub fn list(&mut self, title: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let lines = lines.into_iter().map(|line| format!("- {}\n", line.as_ref().replace('\n', "\n  ")));
        self.section(title, &lines.collect::<String>());
    }

    /// The projects' folders, checks and knowledge.
    pub fn projects(&mut self, task: &LoadedTask, workspace: WorkspaceId, commits: &Commits) {
        for (project, _) in task.store.projects_at(commits) {
            let Recipe { checks, setup, .. } = task.services.recipe(&project).unwrap_or_default();
            let when = match workspace {
                _ if task.board().task().plan.grants.network => None,
                WorkspaceId::Main => Some("at task_sync, and before it checks or hands on your work"),
                WorkspaceId::Item(_) | WorkspaceId::Lane(_) => Some("after your report"),
                WorkspaceId::Integration | WorkspaceId::Resolve | WorkspaceId::Review(_) => None,
            };
            let dependencies = setup.and(when).map(|when| {
                format!("For a new dependency, change only the manifest. Tenon installs it and updates the lockfile {when}.")
            });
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
            let lines = place.into_iter().chain([checks]).chain(dependencies).chain(knowledge);
            self.list(&format!("Project {}", project.name), lines);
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
                (MessageBody::Text { text }, Actor::Tenon) => self.section("From Tenon", text),
                (MessageBody::Text { text }, from) if from.item().is_some() => self.section(&format!("From the Worker of {from}"), text),
                (MessageBody::Text { text }, Actor::Operator) => self.section("From the Operator, an agent that relays for the user", text),
                (MessageBody::Text { text }, from) => self.section(&format!("From the {from}"), text),
                (MessageBody::Result { run }, _) => self.result(board, *run, share)?,
                (MessageBody::Reminder, _) => self.section(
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
        let facts = if let Some(failure) = run.failure() {
            let words = failure.to_string();
            format!(
                "It failed ({}): {}",
                failure.code.as_str(),
                text::clip(&words, limit, "run_show has it all.")
            )
        } else if let Some(review) = run.review() {
            let verdict = board.reviews.get(review)?.verdict;
            format!("Verdict: {}", verdict.as_ref().map_or("none, which is not an approval".into(), status))
        } else {
            match candidate {
                Some(it) if it.commits == it.bases => format!("Its Candidate {} changes no file.", it.id),
                Some(it) => format!("Its Candidate is {}.", it.id),
                None => String::new(),
            }
        };
        let artifacts =
            candidate.iter().flat_map(|it| &it.artifacts).filter_map(|&id| board.artifacts.get(id).ok());
        let artifacts: String =
            artifacts.map(|artifact| format!("\nIt saved {} as {}.", artifact.path, artifact.id)).collect();
        let mut body = facts + &lane_standing(board, run) + &artifacts;
        if let Some(report) = run.reports() {
            body +=
                &format!("\nIts report{}:\n<report>\n{}", citation::label(run), text::head(&report, limit));
            if report.len() > limit {
                body += &format!("\n[This is the head of {} bytes; run_show gives the rest.]", report.len());
            }
            body += "\n</report>";
        }
        self.section(&format!("{id} of {} has ended", run.duty.seat().actor()), body.trim_start());
        Ok(())
    }
}

/// For the Leader: what a lane made, and how its group stands.
fn lane_standing(board: &Board, run: &Run) -> String {
    let RunPart::Lane { group, .. } = run.part else { return String::new() };
    let made = run.made.as_ref().map(|made| board.describe_lane_changes(made));
    let made =
        made.map(|it| format!(" It changed {it}. task_diff shows that by its Run.")).unwrap_or_default();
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
