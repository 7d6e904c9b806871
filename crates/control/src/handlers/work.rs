use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::{Code, text};

use crate::caller::Caller;
use crate::errors::list_paths;
use crate::merge_queue::OwnWork;
use crate::task::LoadedTask;
use crate::{Result, citation, commit_messages, status, views};

pub(super) fn dispatched(board: &Board, item: ItemId, runs: Vec<RunId>) -> Result<Dispatched> {
    Ok(Dispatched { id: item.to_string(), status: status(&board.items.get(item)?.state), runs })
}

/// What a Worker is told when its Candidate comes back: the reason, then what Tenon and a Reviewer found.
fn feedback(board: &Board, item: ItemId, reason: &str) -> Result<String> {
    let candidate = board.chosen_candidate(item, None)?.id;
    let found = match board.last_merge_of(candidate).map(|merge| &merge.state) {
        Some(IntegrationState::Conflicted { paths }) => {
            format!("\n\nIt conflicted with the task's branch in {}.", list_paths(paths))
        }
        Some(IntegrationState::Failed { checks: Some(checks), .. }) => {
            let failures = board.checks.get(*checks)?.failures();
            format!("\n\nMerged into the task's branch, it failed the checks:\n{failures}")
        }
        _ => String::new(),
    };
    let review = board.reviews.iter().rfind(|it| {
        it.subject == ReviewSubject::Candidate { candidate }
            && it.verdict == Some(Verdict::RequestChanges)
            && !board.part_of(it).is_lane()
    });
    let findings = review
        .and_then(|review| board.findings_of(review))
        .map(|words| format!("\n\nIts Reviewer wrote:\n{words}"));
    let all = format!("Your result was sent back: {reason}{found}{}", findings.unwrap_or_default());
    Ok(text::clip(&all, TEXT_LIMIT, "It is longer.").into_owned())
}

impl Caller {
    async fn item_step(
        &self,
        task: &LoadedTask,
        id: ItemId,
        transition: impl FnOnce(&mut Board) -> Result,
    ) -> Result<ItemView> {
        self.answer(task, |board| transition(board).and_then(|()| views::item_view(task, board, id))).await
    }

    /// Starts an integration and carries it out. It goes on from what was mended of an earlier attempt, which
    /// so passes the same merge and checks as any Candidate. The caller has entered the queue.
    async fn integrate(
        &self,
        task: &LoadedTask,
        item: ItemId,
        purpose: MergePurpose,
    ) -> Result<IntegrationId> {
        task.merges.require_no_markers(Some(item), purpose, self.actor).await?;
        let id = self.change(task, |board| board.start_integration(item, purpose)).await?;
        task.merges.integrate(id, item, self.actor, &self.cancel).await.map(|()| id)
    }

    /// Merges an item's Candidate unless it is on the branch, if its review allows. The caller has entered the queue.
    async fn merge_candidate(
        &self,
        task: &LoadedTask,
        item: ItemId,
        named: Option<CandidateId>,
        overriding: Option<&str>,
    ) -> Result<CandidateId> {
        let id = task.board().chosen_candidate(item, named)?.id;
        let reviewer = task.config.agent("reviewer").await;
        self.change(task, |board| board.clear_candidate(id, overriding, reviewer)).await?.into_result()?;
        if task.board().merge_of(id).is_none() {
            let purpose = MergePurpose::Merge { candidate: id };
            task.merges.take_up_mend(Some(item), purpose, self.actor, &self.cancel).await?;
            self.integrate(task, item, purpose).await?;
        }
        Ok(id)
    }
}

impl WorkOperations for Caller {
    async fn work_create(
        &self,
        WorkCreate { task, title, objective, accept, after, project }: WorkCreate,
    ) -> Result<ItemView> {
        let task = self.task(task).await?;
        let new = NewItem { title, objective, accept, after, projects: project };
        self.answer(&task, |board| board.create_item(&new).and_then(|id| views::item_view(&task, board, id)))
            .await
    }

    async fn work_dispatch(
        &self,
        WorkDispatch { id, role, input, context_ref, when_ready, lanes, lane_role, commit_message }: WorkDispatch,
    ) -> Result<Dispatched> {
        let task = self.working_task(id.task()).await?;
        task.board().task().require_active()?;
        task.board().idle_item(id)?;
        let dispatch = Dispatch {
            context: citation::excerpts(&task, &context_ref).await?,
            agents: task.config.agents("worker", role.as_deref(), lanes, &lane_role).await?,
            input,
        };
        task.merges.ready_own_work(self.actor, &self.cancel).await?;
        // The Worker starts from all that the Leader has written.
        match commit_message {
            Some(message) => drop(task.merges.commit_own_work(OwnWork::Named(&message)).await?),
            None => drop(task.workspaces.save_main().await?),
        }
        self.answer_or_hold(&task, |board| {
            board.dispatch(id, dispatch, when_ready)?.try_map(|run| dispatched(board, id, run))
        })
        .await
    }

    async fn work_lanes(&self, WorkLanes { id }: WorkLanes) -> Result<LanesView> {
        let task = self.task(id.task()).await?;
        let board = task.board();
        board.items.get(id)?;
        Ok(views::lanes_view(&task, &board, id.to_string(), &board.groups_of(id).collect::<Vec<_>>()))
    }

    async fn work_synthesize(
        &self,
        WorkSynthesize { id, source_run, role, input }: WorkSynthesize,
    ) -> Result<Dispatched> {
        let task = self.working_task(id.task()).await?;
        task.board().task().require_active()?;
        let agent = task.config.agent(role.as_deref().unwrap_or("worker")).await?;
        self.answer_or_hold(&task, |board| {
            board
                .synthesize(id, &source_run, &agent, input.as_deref())?
                .try_map(|run| dispatched(board, id, vec![run]))
        })
        .await
    }

    async fn work_list(&self, input: WorkList) -> Result<Page<ItemLine>> {
        let board = self.task(input.task).await?.board();
        Ok(board.items.iter().map(|item| views::item_line(&board, item)).collect())
    }

    async fn work_show(&self, WorkShow { id }: WorkShow) -> Result<ItemView> {
        let task = self.task(id.task()).await?;
        views::item_view(&task, &task.board(), id)
    }

    async fn work_edit(
        &self,
        WorkEdit { id, title, objective, accept, after, expected_revision }: WorkEdit,
    ) -> Result<ItemView> {
        let edit = ItemEdit { title, objective, accept, after, revision: expected_revision };
        self.item_step(&*self.task(id.task()).await?, id, |board| board.edit_item(id, &edit)).await
    }

    async fn work_submit(&self, WorkSubmit { id, summary, commit_message }: WorkSubmit) -> Result<ItemView> {
        let task = self.task(id.task()).await?;
        task.board().task().require_started()?;
        let title = task.board().idle_item(id)?.title.clone();
        let message = commit_message.unwrap_or_else(|| commit_messages::from_title(&title));
        task.merges.ready_own_work(self.actor, &self.cancel).await?;
        task.merges.commit_own_work(OwnWork::OfItem(&message)).await?;
        let summary = summary.unwrap_or(title);
        self.item_step(&task, id, |board| board.submit(id, &summary).map(drop)).await
    }

    async fn work_accept(
        &self,
        WorkAccept { id, candidate, r#override, commit_message }: WorkAccept,
    ) -> Result<ItemView> {
        let task = self.working_task(id.task()).await?;
        task.board().chosen_candidate(id, candidate)?;
        let _entered = task.merges.enter(&self.cancel).await?;
        task.merges.ready_own_work(self.actor, &self.cancel).await?;
        if let Some(message) = commit_message {
            task.merges.commit_own_work(OwnWork::Named(&message)).await?;
        }
        let candidate = self.merge_candidate(&task, id, candidate, r#override.as_deref()).await?;
        self.item_step(&task, id, |board| board.accept(candidate)).await
    }

    async fn work_reject(&self, WorkReject { id, reason }: WorkReject) -> Result<Dispatched> {
        let task = self.working_task(id.task()).await?;
        task.board().chosen_candidate(id, None)?;
        task.workspaces.save_main().await?;
        self.answer_or_hold(&task, |board| {
            let input = Some(feedback(board, id, &reason)?);
            let last = board.assignments.iter().rfind(|it| it.item == id);
            let context = last.map(|last| last.context.clone()).unwrap_or_default();
            let sent = board
                .reject(id, &reason, |agent| Ok(Dispatch { agents: vec![agent.clone()], input, context }))?;
            sent.try_map(|run| dispatched(board, id, run))
        })
        .await
    }

    async fn work_withdraw(&self, WorkWithdraw { id }: WorkWithdraw) -> Result<ItemView> {
        self.item_step(&*self.task(id.task()).await?, id, |board| board.withdraw(id)).await
    }

    async fn work_retire(&self, WorkRetire { id, revert, keep }: WorkRetire) -> Result<ItemView> {
        if revert && keep {
            return invalid("The changes cannot be both reverted and kept", "Choose one.");
        }
        let task = self.task(id.task()).await?;
        task.board().idle_item(id)?;
        let _entered = if revert { Some(task.merges.enter(&self.cancel).await?) } else { None };
        let board = task.board();
        if revert && !board.merges_of(id).is_empty() {
            let is_direct = |it: &Candidate| {
                it.item == id && it.source == CandidateSource::Direct && board.merge_of(it.id).is_some()
            };
            if board.candidates.iter().any(is_direct) {
                let message = format!(
                    "The work on {id} was done in the main workspace, so Tenon cannot tell it from the rest"
                );
                let hint = "Undo it there, then retire the item and keep what is left.";
                return refuse(Code::new("cannot_revert"), message, hint);
            }
            task.merges.take_up_mend(Some(id), MergePurpose::Revert, self.actor, &self.cancel).await?;
            self.integrate(&task, id, MergePurpose::Revert).await?;
            return self.item_step(&task, id, |_| Ok(())).await;
        }
        let merged = if keep { MergedChanges::Keep } else { MergedChanges::Unspecified };
        self.item_step(&task, id, |board| board.retire(id, merged)).await
    }

    async fn integration_start(
        &self,
        IntegrationStart { id, candidate }: IntegrationStart,
    ) -> Result<IntegrationView> {
        let task = self.working_task(id.task()).await?;
        task.board().chosen_candidate(id, candidate)?;
        let _entered = task.merges.enter(&self.cancel).await?;
        let candidate = self.merge_candidate(&task, id, candidate, None).await?;
        self.answer(&task, |board| match board.merge_of(candidate) {
            Some(merge) => views::integration_view(&task, board, merge.id),
            None => {
                refuse(code::NOT_INTEGRATED, format!("{candidate} is not on the task's branch"), "Try again.")
            }
        })
        .await
    }

    async fn integration_continue(
        &self,
        IntegrationContinue { id }: IntegrationContinue,
    ) -> Result<IntegrationView> {
        let task = self.task(id.task()).await?;
        task.board().integrations.get(id)?;
        let _entered = task.merges.enter(&self.cancel).await?;
        let board = task.board();
        let Some(stuck) = board.stuck_integration().filter(|stuck| stuck.id == id) else {
            let message = format!("{id} is not the merge that is laid out to be mended");
            let hint = match board.stuck_integration() {
                Some(other) if other.item == board.integrations.get(id)?.item => {
                    format!("That is {} now.", other.id)
                }
                _ => "Accept its item or sync again. That goes on from what was mended.".into(),
            };
            return refuse(Code::new("integration_not_stuck"), message, hint);
        };
        task.merges.keep_mend(stuck).await?;
        let done = match stuck.item {
            Some(item) => self.integrate(&task, item, stuck.purpose).await?,
            None => task.merges.finish_mended_sync(self.actor, &self.cancel).await.map(|_| id)?,
        };
        self.answer(&task, |board| views::integration_view(&task, board, done)).await
    }

    async fn integration_abort(&self, IntegrationAbort { id }: IntegrationAbort) -> Result<IntegrationView> {
        let task = self.task(id.task()).await?;
        let was_running = task.board().integrations.get(id)?.is_running();
        if was_running {
            if let Some((_, cancel)) = task.store.activity().integration.as_ref().filter(|it| it.0 == id) {
                cancel.cancel();
            }
            // Whoever runs it ends it. If nobody does, the queue is free and Git is asked.
            tokio::select! {
                _ = task.store.wait_for(|board, _| board.integrations.get(id).is_ok_and(|it| !it.is_running())) => {}
                _entered = task.merges.lock.lock() => task.merges.reconcile().await?,
            }
        }
        self.answer(&task, |board| {
            if board.integrations.get(id)?.is_stuck() {
                board.stop_integration(id, IntegrationState::Aborted)?;
            }
            views::integration_view(&task, board, id)
        })
        .await
    }

    async fn integration_show(&self, IntegrationShow { id }: IntegrationShow) -> Result<IntegrationView> {
        let task = self.task(id.task()).await?;
        views::integration_view(&task, &task.board(), id)
    }
}
