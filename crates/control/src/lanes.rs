//! Lanes: who runs them, what each has made, and how they compare.

use tenon_ops::{LaneView, LanesView};
use tenon_tasks::{Agent, Board, Run, RunId, Spend, Yield, refuse, require_lane_count};
use tenon_types::CancellationToken;

use crate::Result;
use crate::desk::Desk;

impl Desk {
    /// One agent, or one for each lane. `role` is for all of them, and `usual` stands in for it.
    pub async fn crew(
        &self,
        usual: &str,
        role: Option<&str>,
        lanes: Option<u8>,
        lane_roles: &[String],
    ) -> Result<Vec<Agent>> {
        let count = lanes.map(usize::from).or((!lane_roles.is_empty()).then_some(lane_roles.len()));
        count.map_or(Ok(()), require_lane_count)?;
        if lane_roles.is_empty() {
            return Ok(vec![self.agent(role.unwrap_or(usual)).await?; count.unwrap_or(1)]);
        } else if role.is_some() || count != Some(lane_roles.len()) {
            let message = "The lanes' roles say how many lanes there are, and who runs each";
            return refuse("invalid_input", message, "Leave out the number and the role for all.");
        }
        let mut agents = Vec::new();
        for role in lane_roles {
            agents.push(self.agent(role).await?);
        }
        Ok(agents)
    }

    /// Saves a lane's workspace, counts its changes and checks them. `None` if that was stopped.
    pub async fn weigh(&self, id: RunId, cancel: &CancellationToken) -> Option<Yield> {
        let board = self.board();
        let run = board.runs.get(id).ok()?;
        let commits = board.assignment_of(run).ok()?.bases.clone();
        let mut made = Yield { commits, files: 0, added: 0, removed: 0, checks: None, error: None };
        self.update_live(|live| live.weighing.push(id));
        made.error = self.measure(&board, run, &mut made, cancel).await.err();
        self.update_live(|live| live.weighing.retain(|&other| other != id));
        (made.error.is_none() || !cancel.is_cancelled()).then_some(made)
    }

    async fn measure(
        &self,
        board: &Board,
        run: &Run,
        made: &mut Yield,
        cancel: &CancellationToken,
    ) -> Result {
        let assignment = board.assignment_of(run)?;
        if run.started_at.is_none() {
            return Ok(());
        }
        self.open(run.duty.seat().workspace(), &assignment.bases).await?;
        made.commits = self.save_work(run, assignment).await?.commits;
        for (project, commit) in self.bound(&made.commits) {
            let Some(base) = assignment.bases.get(&project.name) else { continue };
            let [files, added, removed] = self.hub.repo(&project).count(base, &commit).await?;
            (made.files, made.added, made.removed) =
                (made.files + files, made.added + added, made.removed + removed);
        }
        if made.files > 0 && board.is_worth_checking(run) {
            let _turn = self.take_turn(cancel).await?;
            // An item may cover only some of the projects.
            let all = self.board().task().heads().into_iter().chain(made.commits.clone()).collect();
            made.checks = Some(self.check(&all, cancel).await?);
        }
        Ok(())
    }

    /// For a lane whose Run ended without that, as by a cancel.
    pub async fn weigh_ended(&self, id: RunId, cancel: &CancellationToken) -> Result {
        match self.weigh(id, cancel).await {
            Some(made) => self.record(|board| board.weigh(id, made)).await,
            None => Ok(()),
        }
    }

    /// Waits until the changes of those of these Runs that are ended lanes are on record.
    pub async fn weighed(&self, runs: &[RunId]) {
        self.wait_for(|board, _| board.wants_weighing().all(|run| !runs.contains(&run.id))).await;
    }

    pub fn lanes_view(&self, board: &Board, id: String, groups: &[RunId]) -> LanesView {
        let lanes = groups.iter().flat_map(|&group| board.lanes(group));
        let syntheses = groups.iter().flat_map(|&group| board.syntheses(group));
        LanesView {
            id,
            lanes: lanes.map(|run| self.lane_view(board, run)).collect(),
            syntheses: syntheses.map(|run| self.run_line(run)).collect(),
        }
    }

    fn lane_view(&self, board: &Board, run: &Run) -> LaneView {
        let all: Vec<_> = board.runs.iter().filter(|other| other.part == run.part).collect();
        let sessions = board.sessions.iter().filter(|it| all.iter().any(|run| run.duty.seat() == it.seat));
        let checks = board.checks_of(run);
        LaneView {
            run: self.run_line(run),
            name: run.duty.seat().actor(),
            configured_role: run.agent.role.clone(),
            earlier_runs: all.iter().map(|other| other.id).filter(|&other| other != run.id).collect(),
            made: run.made.clone(),
            passed: checks.filter(|checks| !checks.results.is_empty()).map(|checks| checks.passed()),
            checks: checks.map(|checks| checks.results.clone()).unwrap_or_default(),
            verdict: run.review().and_then(|review| board.reviews.get(review).ok()?.verdict),
            spend: Spend::of(sessions),
            report: run.reports(),
            workspace: self.paths(board, run.duty.seat().workspace()),
        }
    }
}
