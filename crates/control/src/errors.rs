//! Errors, and parts of their texts, that several modules give.

use tenon_tasks::{Conflicts, refuse};
use tenon_types::log::OrWarn;
use tenon_types::{Code, text};

use crate::Result;

pub(crate) const SETUP_FAILED: Code = Code::new("setup_failed");
/// What is kept of a failed command's output.
pub(crate) const LOG_LIMIT: usize = 12 * 1024;

pub(crate) fn cancelled<T>() -> Result<T> {
    refuse(Code::CANCELLED, "It was stopped before its end, and changed nothing", "Try again.")
}

/// The outcome of a spawned task, with a panic as an error.
pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<Result<T>>) -> Result<T> {
    task.await.unwrap_or_else(|error| refuse(Code::INTERNAL_ERROR, error.to_string(), "Please report this."))
}

/// For the removal of what may not be there.
pub(crate) fn warn_if_left(removed: std::io::Result<()>) {
    if !removed.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        removed.or_warn("remove files from the state folder");
    }
}

/// The paths as a list in a sentence, with their projects if there are several.
pub(crate) fn list_paths(conflicts: &Conflicts) -> String {
    let mut all = Vec::new();
    for (project, paths) in conflicts {
        let whose = if conflicts.len() > 1 { format!("{project}: ") } else { String::new() };
        all.extend(paths.iter().map(|path| format!("{whose}{path}")));
    }
    text::clip(&all.join(", "), 4096, "There are more.").into_owned()
}
