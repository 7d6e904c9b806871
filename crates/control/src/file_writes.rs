//! Hearing of the files that an agent writes, so that none is lost, and it knows at once if no commit can have one.

use std::path::Path;
use std::sync::{Arc, Mutex};

use tenon_host::WriteListener;
use tenon_tasks::{ProjectName, TaskProject, WorkspaceId};
use tenon_types::async_trait;
use tenon_types::log::OrWarn;

use crate::left_out::{self, WorkspaceFile};
use crate::lock;
use crate::workspaces::Workspaces;

pub(crate) struct FileWrites {
    workspaces: Arc<Workspaces>,
    /// Those that the agent works in.
    reach: Vec<WorkspaceId>,
    /// The files of the remarks that the model has yet to read.
    unread: Mutex<Vec<WorkspaceFile>>,
}

impl FileWrites {
    pub fn new(workspaces: &Arc<Workspaces>, reach: Vec<WorkspaceId>) -> Self {
        Self { workspaces: Arc::clone(workspaces), reach, unread: Mutex::default() }
    }

    /// The workspace and the project that a file is in, and its path there.
    fn find<'p>(&self, file: &'p Path) -> Option<(WorkspaceId, TaskProject, &'p Path)> {
        let board = self.workspaces.store.board();
        let inner = |id, project: &ProjectName| self.workspaces.get(id).path_within(project, file);
        self.reach.iter().find_map(|&id| {
            let mut projects = board.task().plan.projects.iter();
            projects.find_map(|project| inner(id, &project.name).map(|path| (id, project.clone(), path)))
        })
    }
}

#[async_trait]
impl WriteListener for FileWrites {
    async fn before_write(&self, file: &Path) {
        if let Some((id, project, path)) = self.find(file) {
            self.workspaces.get(id).note_written(&project, path).await.or_warn("note a file that is written");
        }
    }

    async fn remark_on(&self, file: &Path) -> Option<String> {
        let (id, project, path) = self.find(file)?;
        let reason = self.workspaces.get(id).why_withheld(&project, path).await;
        let reason = reason.or_warn("find out whether a file can be committed")??;
        lock(&self.unread).push((id, project.name, path.to_string_lossy().into()));
        Some(left_out::remark(&reason))
    }

    fn before_step(&self) {
        self.workspaces.untold.note_known_to_author(std::mem::take(&mut *lock(&self.unread)));
    }
}
