use std::time::Duration;

use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::Code;

use super::work::dispatched;
use crate::caller::Caller;
use crate::{Result, status, views};

fn session_of(board: &Board, role: Actor) -> Result<&RoleSession> {
    match role.seat().map(|seat| board.session_of(seat)) {
        Some(Some(session)) => Ok(session),
        Some(None) => {
            refuse(code::NO_SESSION, format!("{role} has no session yet"), "It gets one when it starts.")
        }
        None => invalid(format!("{role} is not a role"), "Name leader, an item, a lane or a review."),
    }
}

impl RunOperations for Caller {
    async fn run_list(&self, input: RunList) -> Result<Page<RunLine>> {
        let task = self.task(input.task).await?;
        Ok(task.board().runs.iter().map(|run| views::run_line(&task, run)).collect())
    }

    async fn run_show(&self, RunShow { id }: RunShow) -> Result<RunView> {
        let task = self.task(id.task()).await?;
        views::run_view(&task, &task.board(), id)
    }

    async fn run_log(&self, RunLog { id }: RunLog) -> Result<Document> {
        let board = self.task(id.task()).await?.board();
        let seat = board.runs.get(id)?.duty.seat();
        let mut text = String::new();
        // A Run that got a new session has a part in each.
        for native_id in board.sessions.iter().filter(|it| it.seat == seat).flat_map(|it| &it.native_id) {
            text += &self.services.driver.transcript(native_id, &format!("{id}#")).await?;
        }
        Ok(Document { text })
    }

    async fn run_wait(&self, RunWait { id, timeout }: RunWait) -> Result<RunView> {
        let Ok(timeout) = timeout.map_or(Ok(Duration::MAX), Duration::try_from_secs_f64) else {
            return invalid("The timeout is not a number of seconds", "Give one from 0.");
        };
        let task = self.task(id.task()).await?;
        let has_ended = |board: &Board| {
            let Ok(run) = board.runs.get(id) else { return true };
            let completes = board.wants_completion().is_some_and(|it| Some(it.review) == run.review());
            !run.is_active() && !completes && board.lanes_to_measure().all(|run| run.id != id)
        };
        let ended = task.store.wait_for(|board, _| has_ended(board) || task.store.obstacle(board).is_some());
        let Ok((board, _)) = tokio::time::timeout(timeout, ended).await else {
            let board = task.board();
            let message = format!("{id} is still {}", status(&board.runs.get(id)?.state));
            return refuse(Code::new("timeout"), message, board.outlook().next);
        };
        match task.store.obstacle(&board).filter(|_| !has_ended(&board)) {
            Some(error) => Err(error.clone().hint(board.outlook_in(&Pause::Failure { error }).next)),
            None => views::run_view(&task, &board, id),
        }
    }

    async fn run_retry(&self, RunRetry { id }: RunRetry) -> Result<Dispatched> {
        let task = self.working_task(id.task()).await?;
        let agent = task.config.agent(&task.board().runs.get(id)?.agent.role).await?;
        self.answer_or_hold(&task, |board| {
            board.retry(id, &agent)?.try_map(|run| match board.runs.get(run)?.duty {
                Duty::Work { item, .. } => dispatched(board, item, vec![run]),
                Duty::Review { review } => Ok(Dispatched {
                    id: review.to_string(),
                    status: status(&board.reviews.get(review)?.status),
                    runs: vec![run],
                }),
            })
        })
        .await
    }

    async fn run_cancel(&self, RunCancel { id }: RunCancel) -> Result<RunView> {
        let task = self.task(id.task()).await?;
        self.answer(&task, |board| board.cancel_run(id).and_then(|()| views::run_view(&task, board, id)))
            .await
    }

    async fn review_request(
        &self,
        ReviewRequest { task, candidate, lanes, lane_role, source_run, role }: ReviewRequest,
    ) -> Result<ReviewView> {
        let task = self.working_task(task).await?;
        task.board().task().require_active()?;
        let reviewers = task.config.agents("reviewer", role.as_deref(), lanes, &lane_role).await?;
        let subject =
            candidate.map_or(ReviewSubject::Heads, |candidate| ReviewSubject::Candidate { candidate });
        task.merges.ready_own_work(self.actor, &self.cancel).await?;
        task.workspaces.save_main().await?;
        self.answer(&task, |board| {
            let id = match &reviewers[..] {
                [reviewer] if source_run.is_empty() => board.request_review(subject, reviewer)?,
                [reviewer] => board.synthesize_reviews(&source_run, reviewer)?,
                _ if !source_run.is_empty() => {
                    return invalid("A synthesis has no lanes of its own", "Leave them out.");
                }
                lanes => board.request_review_lanes(subject, lanes)?,
            };
            views::review_view(board, id)
        })
        .await
    }

    async fn review_lanes(&self, ReviewLanes { id }: ReviewLanes) -> Result<LanesView> {
        let task = self.task(id.task()).await?;
        let board = task.board();
        let group = board.part_of(board.reviews.get(id)?).group();
        Ok(views::lanes_view(&task, &board, id.to_string(), group.as_slice()))
    }

    async fn review_verdict(
        &self,
        ReviewVerdict { id, verdict, findings }: ReviewVerdict,
    ) -> Result<ReviewView> {
        if self.actor != Actor::User && self.actor != Actor::Reviewer(id) {
            return refuse(code::OUT_OF_SCOPE, format!("{id} is not your review"), "Leave the id out.");
        }
        self.answer(&*self.task(id.task()).await?, |board| {
            board.give_verdict(id, verdict)?;
            if let Some(findings) = findings.as_deref() {
                board
                    .give_findings(id, if findings.trim().is_empty() { "No findings." } else { findings })?;
            }
            views::review_view(board, id)
        })
        .await
    }

    async fn review_show(&self, ReviewShow { id }: ReviewShow) -> Result<ReviewView> {
        views::review_view(&self.task(id.task()).await?.board(), id)
    }

    async fn role_list(&self, input: RoleList) -> Result<Page<RoleView>> {
        let task = self.task(input.task).await?;
        let board = task.board();
        let mut roles = Vec::new();
        for id in task.config.load().await?.role_names() {
            let sessions = board.sessions.iter().filter(|it| it.agent.role == id).map(|it| it.id).collect();
            let agent = task.config.agent(&id).await;
            roles.push(RoleView { error: agent.as_ref().err().cloned(), agent: agent.ok(), id, sessions });
        }
        Ok(roles.into_iter().collect())
    }

    async fn session_inspect(&self, SessionInspect { task, role }: SessionInspect) -> Result<SessionView> {
        let task = self.task(task).await?;
        let board = task.board();
        let session = session_of(&board, role)?.clone();
        let id = session.seat.workspace();
        Ok(SessionView {
            workspace: task.workspaces.locations(&board, id),
            writable_projects: if board.may_write(&session) { board.projects_in(id) } else { Vec::new() },
            session,
        })
    }

    async fn session_new(&self, SessionNew { task, role, reason }: SessionNew) -> Result<RoleSession> {
        let task = self.working_task(task).await?;
        let RoleSession { seat, agent, .. } = session_of(&task.board(), role)?.clone();
        let agent = task.config.agent(&agent.role).await?;
        self.answer(&task, |board| {
            board.replace_session(seat, &reason, &agent).and_then(|id| board.sessions.get(id).cloned())
        })
        .await
    }
}
