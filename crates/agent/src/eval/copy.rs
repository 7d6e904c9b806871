//! The folder in which one attempt works.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use tenon_host::tool::try_blocking;
use tenon_types::log::OrWarn;
use tenon_types::{Fault, Place};

use super::project::remove;
use super::suite::Case;
use super::{Undone, at};

/// A project in a private temporary folder. Its path does not tell the case's name.
pub(super) struct ProjectCopy {
    pub place: Place,
    case: Arc<Case>,
    folder: tempfile::TempDir,
}

impl ProjectCopy {
    pub async fn of(case: &Arc<Case>) -> Result<Self, Fault> {
        let case = Arc::clone(case);
        try_blocking(move || {
            let mut builder = tempfile::Builder::new();
            builder.prefix("tenon-eval-").permissions(Permissions::from_mode(0o700));
            let folder = builder.tempdir().map_err(at(std::env::temp_dir()))?;
            let root = folder.path().canonicalize().map_err(at(folder.path()))?.join("project");
            // The search for guidance ends at a `.git`, and so never reaches a repository above.
            [&root, &root.with_file_name(".git")]
                .into_iter()
                .try_for_each(fs::create_dir)
                .map_err(at(&root))?;
            case.project.copy_to(&root)?;
            Ok(Self { place: Place { cwd: root.clone(), root }, case, folder })
        })
        .await
    }

    /// Puts the protected files back. No process may be running in the copy.
    pub async fn restore(&self) -> Result<Undone, Fault> {
        let case = Arc::clone(&self.case);
        let root = self.place.root.clone();
        try_blocking(move || case.project.restore(&root).map_err(at(root))).await
    }

    pub async fn remove(self) {
        let removal = move || remove(&self.place.root).and(self.folder.close()).map_err(at(self.place.root));
        try_blocking(removal).await.or_warn("remove a project's copy");
    }

    pub fn keep(self) -> PathBuf {
        let _ = self.folder.keep();
        self.place.root
    }
}
