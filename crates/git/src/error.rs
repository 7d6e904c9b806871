//! What can go wrong.

use std::io;
use std::path::Path;

use tenon_types::{Code, CommitId, Fault, text};

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// The codes of this crate's faults.
pub mod code {
    use tenon_types::Code;

    pub const BRANCH_CHECKED_OUT: Code = Code::new("branch_checked_out");
    pub const BRANCH_EXISTS: Code = Code::new("branch_exists");
    pub const CHECKOUT_DIRTY: Code = Code::new("checkout_dirty");
    pub const DISK_FULL: Code = Code::new("disk_full");
    pub const GIT_FAILED: Code = Code::new("git_failed");
    pub const MERGE_CONFLICT: Code = Code::new("merge_conflict");
    pub const MERGE_REFUSED: Code = Code::new("merge_refused");
    pub const NO_COMMIT: Code = Code::new("no_commit");
    pub const NO_MERGE_TARGET: Code = Code::new("no_merge_target");
    pub const NOT_A_REPOSITORY: Code = Code::new("not_a_repository");
    pub const PARTIAL_CLONE: Code = Code::new("partial_clone");
    pub const UNSAVED_WORK: Code = Code::new("unsaved_work");
    pub const WORKSPACE_MISMATCH: Code = Code::new("workspace_mismatch");
}

pub(crate) fn failed(message: impl Into<String>) -> Fault {
    Fault::new(code::GIT_FAILED, message)
        .hint("Remove the cause and try again; no saved work is lost.")
        .or_shortage()
}

pub(crate) fn disk_full(failure: String, path: &Path) -> Fault {
    Fault::new(code::DISK_FULL, format!("{failure}: the disk is full at {path:?}"))
        .hint("Get some free space and try again; no saved work is lost.")
}

/// Names the path in an error of the file system.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| match error.into() {
            error if error.kind() == io::ErrorKind::StorageFull => {
                disk_full("A write failed".into(), path.as_ref())
            }
            error => failed(format!("Cannot use {:?}: {error}", path.as_ref())),
        })
    }
}

/// Some paths, for a message.
pub(crate) fn listed(paths: &[String]) -> String {
    text::line(&text::plain(&paths.join(", ")), 500)
}

pub(crate) fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The id, if Git can take it for nothing else.
pub(crate) fn id(commit: &CommitId) -> Result<String> {
    let id = commit.as_str();
    if is_id(id) {
        return Ok(id.to_ascii_lowercase());
    }
    Err(Fault::new(Code::INVALID_INPUT, format!("{:?} is not a commit's id", text::head(id, 80)))
        .hint("Give the full id."))
}

/// `refs/<kind>/<name>`, if Git allows the name.
pub(crate) fn reference(kind: &str, name: &str) -> Result<String> {
    let bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    let bad = name.len() > 200
        || name.starts_with('-')
        || name.ends_with('.')
        || name.contains("..")
        || name.contains("@{")
        || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        || name.split('/').any(bad_part);
    if bad {
        return Err(Fault::new(Code::INVALID_INPUT, format!("{:?} cannot name a ref", text::head(name, 80)))
            .hint("Use up to 200 letters, digits and dashes, with single slashes between them."));
    }
    Ok(format!("refs/{kind}/{name}"))
}
