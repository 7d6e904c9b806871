use std::time::Duration;

use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::Fault;

use super::work::dispatched;
use crate::caller::Caller;
use crate::{Result, status, views};

fn seat_of(role: Actor) -> Result<Seat> {
    match role {
        Actor::Leader => Ok(Seat::Leader),
        Actor::Worker(item) => Ok(Seat::Worker(item)),
        Actor::Lane(lane) => Ok(Seat::Lane(lane)),
        Actor::Reviewer(review) => Ok(Seat::Reviewer(review)),
        Actor::User | Actor::Operator | Actor::Tenon => refuse(
            "invalid_input",
            format!("{role} is not a role"),
            "Name leader, an item, a lane or a review.",
        ),
    }
}

fn session_of(board: &Board, role: Actor) -> Result<&RoleSession> {
    board.session_of(seat_of(role)?).map_or_else(
        || refuse("no_session", format!("{role} has no session yet"), "It gets one when it starts."),
        Ok,
    )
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
        let (seat, mut text) = (board.runs.get(id)?.duty.seat(), String::new());
        // A Run that got a new session has a part in each.
        for native_id in board
            .sessions
            .iter()
            .filter(|session| session.seat == seat)
            .filter_map(|session| session.native_id.as_ref())
        {
            text += &self.services.driver.transcript(native_id, &format!("{id}#")).await?;
        }
        Ok(Document { text })
    }

    async fn run_wait(&self, RunWait { id, timeout }: RunWait) -> Result<RunView> {
        let Ok(patience) = timeout.map_or(Ok(Duration::MAX), Duration::try_from_secs_f64) else {
            return refuse("invalid_input", "The timeout is not a number of seconds", "Give one from 0.");
        };
        let task = self.task(id.task()).await?;
        let has_ended = |board: &Board| {
            !board.runs.get(id).is_ok_and(Run::is_active) && board.lanes_to_measure().all(|run| run.id != id)
        };
        let ended = task.store.wait_for(|board, _| has_ended(board) || task.store.obstacle(board).is_some());
        match tokio::time::timeout(patience, ended).await {
            Ok((board, _)) => match task.store.obstacle(&board).filter(|_| !has_ended(&board)) {
                Some(fault) => Err(Fault { hint: Some(board.outlook_after(fault.clone()).next), ..fault }),
                None => views::run_view(&task, &board, id),
            },
            Err(_) => {
                let board = task.board();
                refuse(
                    "timeout",
                    format!("{id} is still {}", status(&board.runs.get(id)?.state)),
                    board.outlook().next,
                )
            }
        }
    }

    async fn run_retry(&self, RunRetry { id }: RunRetry) -> Result<Dispatched> {
        let task = self.working_task(id.task()).await?;
        let agent = task.config.agent(&task.board().runs.get(id)?.agent.role).await?;
        self.conclude_or_hold(&task, |board| {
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
        self.conclude(&task, |board| board.cancel_run(id).and_then(|()| views::run_view(&task, board, id)))
            .await
    }

    async fn review_request(
        &self,
        ReviewRequest { task, candidate, lanes, lane_role, source_run, role }: ReviewRequest,
    ) -> Result<ReviewView> {
        let task = self.working_task(task).await?;
        task.board().task().require_active()?;
        let reviewers = task.config.agents("reviewer", role.as_deref(), lanes, &lane_role).await?;
        let subject = candidate.map_or(Subject::Heads, |candidate| Subject::Candidate { candidate });
        task.workspaces.save_main().await?;
        self.conclude(&task, |board| {
            let id = match &reviewers[..] {
                [reviewer] if source_run.is_empty() => board.request_review(subject, reviewer)?,
                [reviewer] => board.synthesize_reviews(&source_run, reviewer)?,
                _ if !source_run.is_empty() => {
                    return refuse("invalid_input", "A synthesis has no lanes of its own", "Leave them out.");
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

    async fn review_verdict(&self, ReviewVerdict { id, verdict }: ReviewVerdict) -> Result<ReviewView> {
        if self.actor != Actor::User && self.actor != Actor::Reviewer(id) {
            return refuse("out_of_scope", format!("{id} is not your review"), "Leave the id out.");
        }
        self.conclude(&*self.task(id.task()).await?, |board| {
            board.give_verdict(id, verdict).and_then(|()| views::review_view(board, id))
        })
        .await
    }

    async fn review_show(&self, ReviewShow { id }: ReviewShow) -> Result<ReviewView> {
        views::review_view(&self.task(id.task()).await?.board(), id)
    }

    async fn role_list(&self, input: RoleList) -> Result<Page<RoleView>> {
        let task = self.task(input.task).await?;
        let (board, mut roles) = (task.board(), Vec::new());
        for id in task.config.load().await?.role_names() {
            let sessions = board
                .sessions
                .iter()
                .filter(|session| session.agent.role == id)
                .map(|session| session.id)
                .collect();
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
        let seat = seat_of(role)?;
        let agent = task.config.agent(&session_of(&task.board(), role)?.agent.role).await?;
        self.conclude(&task, |board| {
            board.replace_session(seat, &reason, &agent).and_then(|id| board.sessions.get(id).cloned())
        })
        .await
    }
}
