//! The places of conflicts as an agent is shown them, so that it can mend them without a look first.

use tenon_git::is_lockfile;
use tenon_tasks::{Commits, Conflicts};

use crate::Result;
use crate::screening::FileScreen;
use crate::task_config::TaskConfig;

/// A file with conflict markers is looked at up to this size.
pub(crate) const CONFLICT_LIMIT: usize = 16 << 20;
/// All places together. A file that does not fit is left for the agent to read.
const SHOWN_BYTES: usize = 6000;
const SHOWN_FILES: usize = 20;
const CONTEXT_LINES: usize = 2;

/// A paragraph to append, which is empty if there is nothing to show. `commits` have the markers.
pub(crate) async fn show(config: &TaskConfig, conflicts: &Conflicts, commits: &Commits) -> Result<String> {
    if conflicts.is_empty() {
        return Ok(String::new());
    }
    let store = &config.store;
    let screen = FileScreen::of(config).await?;
    let mut shown = String::new();
    let mut is_whole = true;
    for (project, commit) in store.projects_at(commits) {
        let whose = if commits.len() > 1 { format!(" of {}", project.name) } else { String::new() };
        for (count, path) in conflicts.get(&project.name).into_iter().flatten().enumerate() {
            let mut places = String::new();
            if count < SHOWN_FILES && !is_lockfile(path.as_bytes()) {
                let content = store.services.repo(&project).file(&commit, path, CONFLICT_LIMIT).await?;
                let text = screen.text(path, &String::from_utf8_lossy(&content.unwrap_or_default()));
                places = marked_lines(&text.unwrap_or_default());
            }
            if places.is_empty() || shown.len() + places.len() > SHOWN_BYTES {
                is_whole = false;
            } else {
                shown += &format!("\n{path:?}{whose}\n{}", places.trim_end_matches('\n'));
            }
        }
    }
    Ok(match (shown.is_empty(), is_whole) {
        (true, _) => shown,
        (false, true) => format!("\nThese are all the conflicts:{shown}"),
        (false, false) => format!("\nThese are the conflicts of some of the files:{shown}"),
    })
}

/// The lines between markers and a few around them, numbered as `Read` gives them.
fn marked_lines(text: &str) -> String {
    let lines = Vec::from_iter(text.lines());
    let mut shown = String::new();
    let mut start = None;
    let mut done = 0;
    for (at, line) in lines.iter().enumerate() {
        if line.starts_with("<<<<<<< ") {
            start = start.or(Some(at));
        } else if line.starts_with(">>>>>>> ")
            && let Some(start) = start.take()
        {
            let end = lines.len().min(at + 1 + CONTEXT_LINES);
            let from = start.saturating_sub(CONTEXT_LINES).max(done);
            shown.extend(lines[from..end].iter().zip(from + 1..).map(|(line, at)| format!("{at}|{line}\n")));
            done = end;
        }
    }
    shown
}
