//! Records as operations show them.

use tenon_ops::*;
use tenon_tasks::*;

use crate::citation::cited;
use crate::services::Services;
use crate::task::LoadedTask;
use crate::{Result, status};

/// Where an item stands, in a few words.
pub(crate) fn stage(board: &Board, item: &Item) -> String {
    let ItemState::Open { candidate, when_ready } = &item.state else { return status(&item.state) };
    let last_run = board.last_run_of(item.id);
    let lanes = board.unsynthesized(item.id).filter(|_| candidate.is_none()).map(|group| board.lanes(group));
    let merge = candidate.and_then(|candidate| board.last_merge_of(candidate));
    let subject = candidate.map(|candidate| ReviewSubject::Candidate { candidate });
    let review = board.reviews.iter().rfind(|it| Some(it.subject) == subject && !board.part_of(it).is_lane());
    let waits = board.open_dependencies(item).first().map(|first| format!("after {first}"));
    let is_under_way = board.active_runs().any(|run| run.item() == Some(item.id));
    let awaits_synthesis = subject.is_some_and(|subject| board.lanes_awaiting_synthesis(subject).is_some());
    match (last_run.map(|run| &run.state), merge.map(|merge| &merge.state)) {
        _ if when_ready.is_some() => format!("starts {}", waits.unwrap_or_default()),
        _ if is_under_way && board.task().state != TaskState::Active => "paused".into(),
        _ if let Some(lanes) = lanes => match lanes.iter().filter(|run| !run.is_active()).count() {
            ended if ended == lanes.len() => "awaits a synthesis".into(),
            ended => format!("lanes: {ended} of {} ended", lanes.len()),
        },
        (Some(RunState::Running), _) if last_run.is_some_and(|run| run.part != RunPart::Whole) => {
            "synthesizing".into()
        }
        (Some(RunState::Running), _) => "working".into(),
        (Some(state @ (RunState::Queued | RunState::Parked { .. })), _) => status(state),
        (_, Some(IntegrationState::Running { .. })) => "checking".into(),
        (_, Some(IntegrationState::Conflicted { .. })) => "conflicts".into(),
        (_, Some(IntegrationState::Failed { .. })) => "fails the checks".into(),
        (_, Some(IntegrationState::Committed { .. })) => "merged, not accepted".into(),
        _ if awaits_synthesis || review.is_some_and(Review::is_active) => "in review".into(),
        _ if review.is_some_and(|review| review.verdict == Some(Verdict::RequestChanges)) => {
            "changes requested".into()
        }
        _ if candidate.is_some() => "awaits a decision".into(),
        (Some(RunState::Failed { .. }), _) => "its Run failed".into(),
        _ => waits.unwrap_or_else(|| "not dispatched".into()),
    }
}

fn is_unverified(services: &Services, task: &Task) -> bool {
    match task.state {
        TaskState::Completed { verified, .. } | TaskState::Archived { verified, .. } => !verified,
        _ => task.plan.projects.iter().any(|it| services.recipe(it).unwrap_or_default().checks.is_empty()),
    }
}

pub(crate) fn task_line(
    services: &Services,
    task: Task,
    needs_user: bool,
    watch: Option<String>,
) -> TaskLine {
    let unverified = is_unverified(services, &task);
    let Task { id, state, plan: TaskPlan { title, projects, priority, tags, .. }, updated_at, .. } = task;
    let projects = projects.into_iter().map(|project| project.name).collect();
    TaskLine { id, state, title, projects, priority, tags, unverified, needs_user, watch, updated_at }
}

pub(crate) fn item_line(board: &Board, item: &Item) -> ItemLine {
    ItemLine {
        id: item.id,
        status: status(&item.state),
        title: item.title.clone(),
        stage: stage(board, item),
        attempts: board.attempts(item.id),
        after: item.after.iter().copied().collect(),
    }
}

pub(crate) fn review_view(board: &Board, id: ReviewId) -> Result<ReviewView> {
    let review = board.reviews.get(id)?.clone();
    let run = board.runs.get(review.run)?;
    let runs = match run.part {
        RunPart::Lane { group, .. } => board.lanes(group).iter().map(|lane| lane.id).collect(),
        _ => vec![run.id],
    };
    Ok(ReviewView {
        findings: board.findings_of(&review).map(String::from),
        part: run.part.clone(),
        runs,
        review,
    })
}

fn doing(task: &LoadedTask, seat: Seat) -> Option<String> {
    task.store.activity().turns.get(&seat).map(|turn| turn.doing.clone())
}

pub(crate) fn task_view(task: &LoadedTask, board: &Board) -> TaskView {
    let record = board.task();
    // A finished task shows the checks that it passed, whatever its projects have been given since.
    let is_finished =
        matches!(record.state, TaskState::Completed { .. } | TaskState::Archived { summary: Some(_), .. });
    let last = board.checks.iter().rfind(|checks| is_finished && checks.commits == record.heads());
    let recipes = record.plan.projects.iter().map(|project| {
        let mut recipe = task.services.recipe(project).unwrap_or_default();
        if let Some(last) = last {
            let own = last.results.iter().filter(|result| result.project == project.name);
            recipe.checks = own.map(|result| result.command.clone()).collect();
        }
        (project.name.clone(), recipe)
    });
    let obstacle = task.store.obstacle(board).map(|error| Pause::Failure { error });
    TaskView {
        outlook: obstacle.map_or_else(|| board.outlook(), |pause| board.outlook_in(&pause)),
        unverified: is_unverified(&task.services, record),
        recipes: recipes.collect(),
        base_passes: board.baseline().filter(|checks| !checks.results.is_empty()).map(Checks::passed),
        flaky: board.checks.iter().flat_map(Checks::flaky).cloned().collect(),
        spend: board.spend(),
        items: board.items.iter().map(|item| item_line(board, item)).collect(),
        runs: board.active_runs().map(|run| run_line(task, run)).collect(),
        leader: doing(task, Seat::Leader).filter(|_| !record.is_over()),
        questions: board.open_questions().cloned().collect(),
        workspace: task.workspaces.locations(board, WorkspaceId::Main),
        release: board.latest_release().cloned(),
        watch: board.latest_watch().cloned(),
        proposal: board.proposal(),
        task: record.clone(),
    }
}

pub(crate) fn item_view(task: &LoadedTask, board: &Board, id: ItemId) -> Result<ItemView> {
    let item = board.items.get(id)?;
    let passed = board.merges_of(id).into_iter().filter_map(|merge| match merge.state {
        IntegrationState::Committed { checks, .. } => board.checks.get(checks).ok(),
        _ => None,
    });
    let is_direct = board.candidates.iter().any(|it| it.item == id && it.source == CandidateSource::Direct);
    let is_own =
        |workspace: WorkspaceId| workspace.item() == Some(id) || is_direct && workspace == WorkspaceId::Main;
    Ok(ItemView {
        flaky: passed.flat_map(Checks::flaky).cloned().collect(),
        left_out: board.left_out().filter(|file| file.workspace.is_some_and(is_own)).cloned().collect(),
        stage: stage(board, item),
        runs: board.runs.iter().filter(|run| run.item() == Some(id)).map(|run| run_line(task, run)).collect(),
        candidates: board.candidates.iter().filter(|candidate| candidate.item == id).map(cited).collect(),
        integrations: board.integrations.iter().filter(|merge| merge.item == Some(id)).cloned().collect(),
        workspace: task.workspaces.locations(board, WorkspaceId::Item(id)),
        item: cited(item),
    })
}

pub(crate) fn run_line(task: &LoadedTask, run: &Run) -> RunLine {
    let detail = match &run.state {
        RunState::Running if task.store.activity().measuring.contains(&run.id) => {
            Some("running the checks".into())
        }
        RunState::Running => doing(task, run.duty.seat()),
        RunState::Parked { until } => Some(format!("until {until:.0}")),
        RunState::Failed { failure, .. } => Some(tenon_types::text::line(&failure.message, 200)),
        RunState::Queued | RunState::Completed { .. } => None,
    };
    let Run { id, duty, started_at, ended_at, .. } = *run;
    RunLine {
        id,
        status: status(&run.state),
        duty,
        part: run.part.clone(),
        agent: run.agent.name.clone(),
        model: run.agent.label(),
        detail,
        started_at,
        ended_at,
    }
}

pub(crate) fn run_view(task: &LoadedTask, board: &Board, id: RunId) -> Result<RunView> {
    let run = board.runs.get(id)?;
    Ok(RunView {
        frozen: board.assignment_of(run).ok().cloned(),
        candidate: board.candidate_of(id).map(|candidate| candidate.id),
        checks: board.checks_of(run).map(|checks| checks.results.clone()).unwrap_or_default(),
        workspace: task.workspaces.locations(board, run.duty.seat().workspace()),
        run: cited(run),
    })
}

pub(crate) fn integration_view(
    task: &LoadedTask,
    board: &Board,
    id: IntegrationId,
) -> Result<IntegrationView> {
    let integration = board.integrations.get(id)?.clone();
    let checks = match integration.state {
        IntegrationState::Committed { checks, .. } => Some(checks),
        IntegrationState::Running { checks, .. } | IntegrationState::Failed { checks, .. } => checks,
        IntegrationState::Conflicted { .. } | IntegrationState::Aborted => None,
    };
    let results = checks.map_or(Ok(Vec::new()), |id| board.checks.get(id).map(|it| it.results.clone()))?;
    let mut workspace = Vec::new();
    if board.stuck_integration().is_some_and(|stuck| stuck.id == id) {
        workspace = task.workspaces.locations(board, WorkspaceId::Resolve);
    }
    Ok(IntegrationView { integration, results, workspace })
}

pub(crate) fn lanes_view(task: &LoadedTask, board: &Board, id: String, groups: &[RunId]) -> LanesView {
    let lanes = groups.iter().flat_map(|&group| board.lanes(group));
    let syntheses = groups.iter().flat_map(|&group| board.syntheses(group));
    LanesView {
        id,
        lanes: lanes.map(|run| lane_view(task, board, run)).collect(),
        syntheses: syntheses.map(|run| run_line(task, run)).collect(),
    }
}

fn lane_view(task: &LoadedTask, board: &Board, run: &Run) -> LaneView {
    let all: Vec<_> = board.runs.iter().filter(|other| other.part == run.part).collect();
    let sessions = board.sessions.iter().filter(|it| all.iter().any(|run| run.duty.seat() == it.seat));
    let checks = board.checks_of(run);
    LaneView {
        run: run_line(task, run),
        name: run.duty.seat().actor(),
        configured_role: run.agent.role.clone(),
        earlier_runs: all.iter().map(|other| other.id).filter(|&other| other != run.id).collect(),
        made: run.made.clone(),
        passed: checks.filter(|checks| !checks.results.is_empty()).map(|checks| checks.passed()),
        checks: checks.map(|checks| checks.results.clone()).unwrap_or_default(),
        verdict: run.review().and_then(|review| board.reviews.get(review).ok()?.verdict),
        spend: Spend::of(sessions),
        report: run.reports(),
        workspace: task.workspaces.locations(board, run.duty.seat().workspace()),
    }
}
