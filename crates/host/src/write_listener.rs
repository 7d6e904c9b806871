//! Who hears of the files that the file tools change.

use std::path::Path;

use tenon_types::async_trait;

/// Paths are absolute, with links resolved. It does not hear of what commands write.
#[async_trait]
pub trait WriteListener: Send + Sync {
    /// The change waits for this, and may then fail.
    async fn before_write(&self, file: &Path);

    /// What to add to the result of a change that was made.
    async fn remark_on(&self, file: &Path) -> Option<String>;

    /// The model is about to read all results so far.
    fn before_step(&self);
}
