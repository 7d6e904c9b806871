use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::spec::operations;

/// What tasks keep on disk, the largest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageReport {
    pub dry_run: bool,
    /// What has been freed, or in a dry run would be.
    pub freed: Vec<StorageUse>,
    pub kept: Vec<StorageUse>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StorageUse {
    pub path: PathBuf,
    pub bytes: u64,
    /// What it is, and why it goes or stays.
    pub reason: String,
}

operations! {
    StorageOperations;

    /// Show and free what tasks keep on disk and no longer need
    "gc" as gc: Destroy for []
    Gc() [
        /// Only say what would be freed
        dry_run: bool,
    ] -> StorageReport;
}
