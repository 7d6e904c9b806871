//! How a project's commits are worded, for an agent that is to word one.

use tenon_tasks::Commits;
use tenon_types::text;

use super::sections::Sections;
use crate::Result;
use crate::task::LoadedTask;

const SUBJECTS: usize = 6;

/// For the projects that have one of these commits.
pub(super) async fn brief(page: &mut Sections, task: &LoadedTask, commits: &Commits) -> Result {
    for (project, _) in task.store.projects_at(commits) {
        let subjects = task.services.repo(&project).subjects(project.fork(), SUBJECTS).await?;
        let lines = subjects.iter().map(|subject| text::line(&text::plain(subject), 100));
        page.list(&format!("The style of commit subjects in {}", project.name), lines);
    }
    Ok(())
}
