//! Keeping watch on a pull request. Each look compares it with the task, and does the first thing that is due.

use std::time::Duration;

use jiff::Timestamp;
use tenon_git::code::{BRANCH_CHECKED_OUT, BRANCH_EXISTS};
use tenon_git::{ProgramRunner, Remote};
use tenon_host::tool::blocking;
use tenon_tasks::*;
use tenon_types::log::warn;
use tenon_types::{CancellationToken, Code, CommitId, text};

use super::api::Api;
use super::forge::{Forge, Pull, PullState};
use super::pull_news::NewsReader;
use super::{
    EFFECT_TIMEOUT, ReleaseEnvironment, environment, planned_remote, process_lock, pull_text, release_folder,
};
use crate::errors::warn_if_left;
use crate::merge_queue::SyncBase;
use crate::task::LoadedTask;
use crate::{Result, delivery, lock};

/// The user hears of it once this many looks in a row have failed.
const FAILED_LOOKS: u32 = 5;
/// A push that fails this often in a row ends the watch, since each try runs the user's hooks.
const FAILED_PUSHES: u32 = 3;
const PUSH_FAILED: Code = Code::new("push_failed");
/// Why the user's own branch cannot be moved, which does not hold the pull request up.
const BRANCH_STAYS: [Code; 2] = [BRANCH_CHECKED_OUT, BRANCH_EXISTS];
/// No later look would end otherwise.
const FINAL: [Code; 3] = [code::PR_CLOSED, code::PR_CHANGED, code::REMOTE_CHANGED];

/// Until the watch has ended. `cancel` ends a query or a wait, but never a push.
pub(crate) async fn run(task: &LoadedTask, id: WatchId, cancel: &CancellationToken) -> Result {
    // What calls for a look before its time.
    let position = |board: &Board| {
        (board.is_at_rest(), board.task().heads(), board.running_watch().map(|it| it.plan.commit.clone()))
    };
    let mut failures = 0;
    let mut failed_pushes = 0;
    loop {
        task.store.record(|board| board.end_watch_sync(id).and_then(|()| board.end_lapsed_watch())).await?;
        let board = task.board();
        let Some(watch) = board.running_watch().filter(|watch| watch.id == id) else { return Ok(()) };
        let outcome = look(task, watch, cancel).await;
        if cancel.is_cancelled() {
            return Ok(());
        }
        let mut seen = position(&board);
        match outcome {
            Ok(()) => {
                (failures, failed_pushes) = (0, 0);
                task.store.record(|board| board.set_watch_trouble(id, None)).await?;
            }
            Err(error) => {
                warn!("A look of {id} has failed: {}", error.code.as_str());
                seen = position(&task.board());
                failures += 1;
                failed_pushes += u32::from(error.code == PUSH_FAILED);
                if FINAL.contains(&error.code) || failed_pushes == FAILED_PUSHES {
                    return task
                        .store
                        .record(|board| board.end_watch(id, WatchState::Stopped { error }))
                        .await;
                } else if failures >= FAILED_LOOKS {
                    task.store.record(|board| board.set_watch_trouble(id, Some(error))).await?;
                }
            }
        }
        let left = Timestamp::now().duration_until(board.grants.get(watch.grant)?.terms.expires_at);
        let interval = Duration::try_from_secs_f64(watch.plan.ci_interval).unwrap_or_default();
        let moved = task.store.wait_for(|board, _| position(board) != seen);
        let pause = tokio::time::timeout(interval.min(left.try_into().unwrap_or_default()), moved);
        if cancel.run_until_cancelled(pause).await.is_none() {
            return Ok(());
        }
    }
}

/// With the environment of the command that began the watch, or after a restart with the one that agents get.
async fn look(task: &LoadedTask, watch: &Watch, cancel: &CancellationToken) -> Result {
    let mut variables = lock(&task.release_variables).clone();
    if variables.is_empty() {
        let all = task.config.variables().into_iter();
        variables
            .extend(all.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())));
    }
    let environment = environment(task, variables).await?;
    let queries = environment.for_queries(cancel);
    let looked = async {
        let remote = planned_remote(task, &watch.plan, queries).await?;
        Look { task, watch, remote, environment: &environment, queries }.take().await
    };
    looked.await.map_err(|fault| environment.masked(fault))
}

/// Fetches the pull request's base for the task to follow, since a sync with the user's own branch would bring
/// their unpushed commits into the next fix. Gives its last commit that the task is built on.
pub(crate) async fn fetch_base(
    task: &LoadedTask,
    plan: &ReleasePlan,
    queries: ProgramRunner<'_>,
) -> Result<CommitId> {
    let base = plan.base.as_deref().unwrap_or_default();
    let tip = planned_remote(task, plan, queries).await?.track(base, queries).await?;
    let board = task.board();
    let project = board.task().project(Some(&plan.project))?;
    let repo = task.services.repo(project);
    repo.import_commit(&task.services.checkout(project).await?, &tip).await?;
    let shared = repo.merge_base(project.fork(), &tip).await?;
    Ok(shared.unwrap_or_else(|| project.fork().clone()))
}

struct Look<'a> {
    task: &'a LoadedTask,
    /// As it was when the look began.
    watch: &'a Watch,
    remote: Remote,
    environment: &'a ReleaseEnvironment,
    queries: ProgramRunner<'a>,
}

fn changed<T>(message: String) -> Result<T> {
    refuse(code::PR_CHANGED, message, "Tenon overwrites nothing: bring the two together by hand.")
}

impl Look<'_> {
    fn project(&self) -> Result<TaskProject> {
        self.task.board().task().project(Some(&self.watch.plan.project)).cloned()
    }

    async fn take(&self) -> Result {
        let Self { task, watch, queries, .. } = *self;
        let Watch { id, plan, pull_request, .. } = watch;
        let pull = Forge(plan).view(pull_request.number, "mergeable,statusCheckRollup", queries).await?;
        if pull.state == PullState::Merged {
            let head = self.project()?.head;
            let is_merged = Api(&plan.repository).contains(&head, &pull.head_ref_oid, queries).await?;
            return task.store.record(|board| board.note_pull_merged(*id, is_merged.then_some(&head))).await;
        } else if pull.state == PullState::Closed {
            return refuse(code::PR_CLOSED, "It was closed without a merge", "Reopen it there.");
        } else if Some(&pull.base_ref_name) != plan.base.as_ref() {
            let message = format!("Its base is now {}", text::line(&pull.base_ref_name, 200));
            return refuse(code::PR_CHANGED, message, "Name that with --base.");
        } else if !task.board().is_at_rest() {
            return Ok(());
        }
        // A branch that is gone has been merged or closed, as the next look will find.
        let Some(tip) = self.remote_head().await? else { return Ok(()) };
        if tip != self.project()?.head {
            self.adopt(&tip).await?;
            return self.push(&tip).await;
        }
        self.describe().await?;
        // The forge takes a moment to notice a push.
        if pull.head_ref_oid == tip { self.react(&pull).await } else { Ok(()) }
    }

    /// A push from before a crash is waited for, since "absent" would prove nothing until it has ended.
    async fn remote_head(&self) -> Result<Option<CommitId>> {
        let Self { task, watch, queries, .. } = *self;
        let branch = &watch.plan.branch;
        let folder = release_folder(task, watch.workflow);
        if watch.pushing.is_some() && folder.exists() {
            process_lock(folder.join("push.log")).await?;
            self.remove_folder().await?;
        }
        let Some(mut tip) = self.remote.branch(branch, queries).await? else { return Ok(None) };
        let project = self.project()?;
        if tip != project.head && tip != watch.plan.commit {
            tip = self.remote.track(branch, queries).await?;
            let checkout = task.services.checkout(&project).await?;
            if !checkout.contains(&watch.remote_head, &tip).await? {
                return changed(format!("Somebody has rewritten {branch} on the remote"));
            }
            task.services.repo(&project).import_commit(&checkout, &tip).await?;
        }
        task.store.record(|board| board.note_remote_head(watch.id, &tip)).await?;
        Ok(Some(tip))
    }

    async fn remove_folder(&self) -> Result {
        let folder = release_folder(self.task, self.watch.workflow);
        blocking(move || warn_if_left(std::fs::remove_dir_all(folder))).await
    }

    /// Takes in the commits that people have pushed, if there are any.
    async fn adopt(&self, tip: &CommitId) -> Result {
        let task = self.task;
        let branch = &self.watch.plan.branch;
        let _alone = task.delivering.lock().await;
        let project = self.project()?;
        let repo = task.services.repo(&project);
        if !task.board().is_at_rest() || repo.contains(tip, &project.head).await? {
            return Ok(());
        }
        let apart = || changed(format!("{branch} has other people's commits here than on the remote"));
        // A sync adopts only what is built on the delivered commit, so an unpushed fix is taken back first.
        if let Some(delivered) = &project.links.delivered
            && !repo.contains(&delivered.commit, tip).await?
        {
            let Some(shared) = repo.merge_base(&delivered.commit, tip).await? else { return apart() };
            let mut earlier = TaskProject { head: shared, base: delivered.base.clone(), ..project.clone() };
            earlier.links.clean_base = None;
            if let Some(kept) = &project.links.kept {
                if !repo.contains(&kept.commit, tip).await? {
                    return apart();
                }
                earlier.base = kept.base.clone();
            }
            let checkout = task.services.checkout(&project).await?;
            // One that stays with the fix on it would give that back as a person's commit.
            let has_fix = match checkout.branch_tip(branch).await? {
                Some(local) => checkout.contains(&delivered.commit, &local).await?,
                None => false,
            };
            if let Err(error) = checkout.deliver(&repo, &earlier.head, branch, Some(&delivered.commit)).await
                && (has_fix || !BRANCH_STAYS.contains(&error.code))
            {
                return Err(error);
            }
            task.store.note(|board| board.note_delivered(&earlier, branch)).await?;
        }
        self.sync(SyncBase::None).await?;
        if task.board().is_at_rest() && !repo.contains(tip, &self.project()?.head).await? {
            return apart();
        }
        Ok(())
    }

    /// What conflicts or fails the checks has gone to the Leader. The caller holds `delivering`.
    async fn sync(&self, base: SyncBase<'_>) -> Result {
        let (task, id, cancel) = (self.task, self.watch.id, self.queries.cancel);
        let _entered = task.merges.enter_also_completed(cancel).await?;
        if !task.board().is_at_rest() {
            return Ok(());
        }
        task.store.record(|board| board.begin_watch_sync(id)).await?;
        let synced = task.merges.sync_completed(Actor::Tenon, base, cancel).await;
        task.store.record(|board| board.end_watch_sync(id)).await?;
        if !task.board().is_at_rest() {
            return Ok(());
        }
        synced?;
        self.deliver().await
    }

    /// The user's repository gets the commits even if its branch cannot follow, and that is enough for a push.
    /// The caller holds `delivering`.
    async fn deliver(&self) -> Result {
        let branch = self.watch.plan.branch.clone();
        let outcome = match delivery::deliver(self.task, &branch).await {
            Ok(()) if self.task.board().task().delivered().is_some() => return Ok(()),
            Ok(()) => Delivered::Delivered { branch, merged: false },
            Err(error) if BRANCH_STAYS.contains(&error.code) => Delivered::Failed { error },
            Err(error) => return Err(error),
        };
        self.task.store.record(|board| board.record_delivery(outcome)).await
    }

    /// The task is completed with its head, so that has passed the checks and the review.
    async fn push(&self, tip: &CommitId) -> Result {
        let Self { task, watch, queries, .. } = *self;
        let _alone = task.delivering.lock().await;
        let head = self.project()?.head;
        if !task.board().is_at_rest() || head == *tip {
            return Ok(());
        }
        self.deliver().await?;
        let held = process_lock(release_folder(task, watch.workflow).join("push.log")).await?;
        task.store.record(|board| board.begin_watch_push(watch.id, &head)).await?;
        let never = CancellationToken::new();
        let runner = ProgramRunner { timeout: EFFECT_TIMEOUT, cancel: &never, lock: Some(&held), ..queries };
        let pushing = self.remote.push_branch(&head, &watch.plan.branch, runner);
        // The program outlives a Controller that stops, as it would a killed one.
        let Some(pushed) = task.services.stopping.run_until_cancelled(pushing).await else { return Ok(()) };
        self.remove_folder().await?;
        if let Err(fault) = pushed {
            return refuse(PUSH_FAILED, fault.message, "Mend the cause.");
        }
        task.store.record(|board| board.note_remote_head(watch.id, &head)).await?;
        // No look follows the grant's last push.
        self.describe().await
    }

    /// Has the pull request's text cover the task's follow-ups.
    async fn describe(&self) -> Result {
        let Self { task, watch, queries, .. } = *self;
        let board = task.board();
        let (title, body) = (pull_text::title(board.task()), pull_text::description(board.task())?);
        let plan = ReleasePlan { title, body, summary: None, ..watch.plan.clone() };
        if plan.has_text_of(&watch.plan) {
            return Ok(());
        }
        if let Some(text) = pull_text::outdated(&board, &plan, &watch.pull_request, queries).await? {
            let now = task.board();
            match now.authorize_watch(watch.id, Timestamp::now()) {
                Err(error)
                    if error.code == code::GRANT_SPENT
                        && now.running_watch().is_some_and(|it| it.id == watch.id) => {}
                authorized => authorized.map(drop)?,
            }
            pull_text::write(&plan, &watch.pull_request, text, queries).await?;
        }
        task.store.record(|board| board.note_described(watch.id, plan.title, plan.body)).await
    }

    /// For a pull request that is at the task's head.
    async fn react(&self, pull: &Pull) -> Result {
        let Self { task, watch, queries, .. } = *self;
        if pull.mergeable.as_deref() == Some("CONFLICTING") {
            let base = self.remote.track(&pull.base_ref_name, queries).await?;
            let _alone = task.delivering.lock().await;
            if base != *self.project()?.fork() {
                let words = format!("It conflicts with {}", pull.base_ref_name);
                task.store.note(|board| board.log(EventKind::Release, watch.id, words)).await?;
                return self.sync(SyncBase::OwnIfAny).await;
            }
        }
        let news = NewsReader { watch, secrets: &self.environment.secrets, queries }.read(pull).await?;
        if self.project()?.head != pull.head_ref_oid {
            return Ok(());
        }
        task.store.record(|board| board.tell_pull_news(watch.id, news)).await
    }
}
