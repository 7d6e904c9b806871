//! A stuck merge in the workspace where it is mended by hand, and keeping what was mended.

use std::collections::BTreeSet;

use tenon_git::code::WORKSPACE_MISMATCH;
use tenon_tasks::{
    Actor, Commits, Conflicts, EventKind, Integration, IntegrationId, ItemId, MergePurpose, WorkspaceId,
    code, refuse,
};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Digest};

use super::lockfiles::can_be_remade;
use super::{Merge, MergeQueue};
use crate::errors::list_paths;
use crate::workspace::branch;
use crate::{Result, conflict_lines};

impl MergeQueue {
    /// Makes the workspace, with no files yet. A sandbox that starts without its `.git` would take that for a
    /// command's doing, and remove it.
    pub async fn open_for_mending(&self) -> Result {
        let mut empty = Commits::new();
        for project in &self.store.board().task().plan.projects {
            empty.insert(project.name.clone(), self.store.services.repo(project).empty_commit().await?);
        }
        match self.workspaces.open(WorkspaceId::Resolve, &empty).await {
            // The next merge that is laid out mends that.
            Err(fault) if fault.code == WORKSPACE_MISMATCH => Ok(()),
            opened => opened,
        }
    }

    /// Lays a stuck merge out on `onto`, and sets the workspace up. Gives what there is to say of that.
    pub(super) async fn lay_out(
        &self,
        id: IntegrationId,
        heads: &Commits,
        (onto, merge): (&Commits, &Merge),
        cancel: &CancellationToken,
    ) -> Result<String> {
        self.keep_edits().await?;
        self.workspaces.open(WorkspaceId::Resolve, onto).await?;
        for (project, commit) in self.store.projects_at(onto) {
            self.workspaces.reset(WorkspaceId::Resolve, &project, &commit).await?;
            if let Some(applied) = merge.0.get(&project.name).filter(|applied| applied.commit != commit) {
                self.workspaces.get(WorkspaceId::Resolve).show(&project, applied).await?;
            }
        }
        let mut remark = match self.workspaces.ready(WorkspaceId::Resolve, &merge.commits(), cancel).await {
            Err(fault) if cancel.is_cancelled() => return Err(fault),
            Err(fault) => format!("\nTests may not run there yet. {}", fault.message),
            Ok(()) => String::new(),
        };
        if merge.conflicts().values().flatten().any(|path| can_be_remade(path)) {
            remark.insert_str(0, " Tenon then tries to make each lockfile again that still has markers.");
        }
        let files = self.laid_out_files().await?;
        self.store.record(|board| board.finish_layout(id, heads.clone(), files)).await.map(|()| remark)
    }

    /// The Leader can do without them, so a broken configuration is no reason to fail.
    pub(super) async fn conflict_lines(&self, merge: &Merge) -> String {
        let shown = conflict_lines::show(&self.config, &merge.conflicts(), &merge.commits()).await;
        shown.or_warn("show a conflict's lines").unwrap_or_default()
    }

    /// The step that ends a stuck merge, in a sentence without its first word.
    pub(super) fn how_to_mend(&self, id: IntegrationId, by: Actor) -> String {
        let folders = self.workspaces.locations(&self.store.board(), WorkspaceId::Resolve).join(" and ");
        match by {
            Actor::Leader => format!("the files in {folders} and call integration_continue with {id}."),
            _ => format!("the files in {folders} and run `tenon task integration continue {id}`."),
        }
    }

    async fn laid_out_files(&self) -> Result<Digest> {
        let mut all = String::new();
        for project in &self.store.board().task().plan.projects {
            all += &self.workspaces.get(WorkspaceId::Resolve).files_id(project).await?;
        }
        Ok(Digest::of(all))
    }

    /// Takes what is laid out as its merge's mend, if somebody has changed it. The caller has entered.
    async fn keep_edits(&self) -> Result {
        let board = self.store.board();
        let Some(stuck) = board.stuck_integration() else { return Ok(()) };
        match self.laid_out_files().await {
            Ok(files) if Some(&files) == board.task().laid_out_files.as_ref() => Ok(()),
            Ok(_) => self.keep_mend(stuck).await,
            // The next merge that is laid out rescues its files.
            Err(fault) if fault.code == WORKSPACE_MISMATCH => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    /// [`Self::keep_edits`] for a call that was not told to go on from them. Some conflicts have no markers, as
    /// in a picture, so only `integration continue` may take a file as one side has it.
    pub async fn take_up_mend(
        &self,
        item: Option<ItemId>,
        purpose: MergePurpose,
        by: Actor,
        cancel: &CancellationToken,
    ) -> Result {
        if self.store.board().stuck_integration().is_some_and(|stuck| stuck.item == item) {
            self.keep_edits().await?;
        }
        let board = self.store.board();
        // A later attempt has gone on from it already.
        let stuck = board.mended(item, purpose).filter(|stuck| board.is_last_attempt(stuck));
        let Some((stuck, mend)) = stuck.and_then(|it| Some((it, it.mend.as_ref()?))) else {
            return Ok(());
        };
        let conflicts = stuck.conflicts();
        let mut undecided = Conflicts::new();
        for (project, commit) in self.store.projects_at(mend) {
            let name = &project.name;
            let mut sides = Vec::from_iter(stuck.expected.get(name));
            sides.extend(stuck.intakes.iter().filter(|it| it.project.name == *name).map(|it| &it.to));
            if let MergePurpose::Merge { candidate } = stuck.purpose {
                sides.extend(board.candidates.get(candidate)?.commits.get(name));
            }
            for side in sides {
                let changes = self.store.services.repo(&project).changes(side, &commit).await?;
                let changed = BTreeSet::from_iter(changes.iter().map(|change| &change.path));
                for path in conflicts.get(name).into_iter().flatten().filter(|path| !changed.contains(path)) {
                    undecided.entry(name.clone()).or_default().insert(path.clone());
                }
            }
        }
        if undecided.is_empty() {
            return Ok(());
        }
        if board.stuck_integration().is_none_or(|laid_out| laid_out.id != stuck.id) {
            let merge =
                Merge(mend.iter().map(|(name, commit)| (name.clone(), commit.clone().into())).collect());
            self.lay_out(stuck.id, &stuck.expected, (mend, &merge), cancel).await?;
        }
        let message = format!("Only one side's version is kept of {}", list_paths(&undecided));
        refuse(code::INTEGRATION_CONFLICT, message, format!("Look at {}", self.how_to_mend(stuck.id, by)))
    }

    /// Takes what is laid out as its merge's mend. From then on, that outlasts the workspace.
    pub async fn keep_mend(&self, stuck: &Integration) -> Result {
        let subject = stuck.subject();
        let message = format!("Mend the merge of {subject}");
        // Before the save, so that an edit during it is not taken for saved. A damaged workspace fails there.
        let files = self.laid_out_files().await.unwrap_or_else(|_| Digest::of(""));
        let mend = self.workspaces.save(WorkspaceId::Resolve, &stuck.expected, &message).await?.commits;
        let mut refs = Vec::new();
        for (project, commit) in self.store.projects_at(&mend) {
            let repo = self.store.services.repo(&project);
            refs.push(repo.keep(&branch(self.store.id, WorkspaceId::Resolve), &commit).await?);
        }
        self.store
            .record(|board| {
                for name in refs {
                    board.log(
                        EventKind::Workspace,
                        stuck.id,
                        format!("What was mended for {subject} is kept as {name}"),
                    );
                }
                board.record_mend(stuck.id, mend, files)
            })
            .await
    }

    /// Refuses to go on with the mend that is laid out while it has conflict markers, other than in lockfiles.
    pub async fn require_no_markers(&self, item: Option<ItemId>, purpose: MergePurpose, by: Actor) -> Result {
        let board = self.store.board();
        let stuck = board.stuck_integration().filter(|stuck| stuck.item == item && stuck.purpose == purpose);
        let Some((stuck, mend)) = stuck.and_then(|stuck| Some((stuck, stuck.mend.as_ref()?))) else {
            return Ok(());
        };
        let left = self.workspaces.unresolved(&stuck.conflicts(), mend).await?;
        if left.values().flatten().all(|path| can_be_remade(path)) {
            return Ok(());
        }
        let message = format!("Conflict markers are left in {}", list_paths(&left));
        refuse(code::INTEGRATION_CONFLICT, message, format!("Mend {}", self.how_to_mend(stuck.id, by)))
    }

    /// Counts the files among the conflicts that still have the markers of the merge that was mended.
    pub(super) async fn add_markers_left(&self, merge: &mut Merge, mended: &Integration) -> Result {
        for (name, paths) in self.workspaces.unresolved(&mended.conflicts(), &merge.commits()).await? {
            if let Some(applied) = merge.0.get_mut(&name) {
                let new: Vec<_> =
                    paths.into_iter().filter(|path| !applied.conflicts.contains(path)).collect();
                applied.conflicts.extend(new);
            }
        }
        Ok(())
    }
}
