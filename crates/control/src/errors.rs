//! Errors, and parts of their texts, that several modules give.

use tenon_tasks::{Conflicts, refuse};
use tenon_types::{Code, text};

use crate::Result;

pub(crate) const SETUP_FAILED: Code = Code::new("setup_failed");
/// What is kept of a failed command's output.
pub(crate) const LOG_LIMIT: usize = 12 * 1024;

pub(crate) fn cancelled<T>() -> Result<T> {
    refuse("cancelled", "It was stopped before its end, and changed nothing", "Try again.")
}

/// The outcome of a spawned task, with a panic as an error.
pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<Result<T>>) -> Result<T> {
    task.await.unwrap_or_else(|error| refuse("internal_error", error.to_string(), "Please report this."))
}

/// The paths as a list in a sentence, with their projects if there are several.
pub(crate) fn list_paths(conflicts: &Conflicts) -> String {
    let paths = conflicts.iter().flat_map(|(project, paths)| {
        paths
            .iter()
            .map(move |path| if conflicts.len() > 1 { format!("{project}: {path}") } else { path.clone() })
    });
    text::clip(&paths.collect::<Vec<_>>().join(", "), 4096, "There are more.").into_owned()
}
