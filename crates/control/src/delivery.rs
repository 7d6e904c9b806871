//! Handing a task's commits to the user's repositories.

use tenon_git::MergeTarget;
use tenon_git::code::{BRANCH_EXISTS, MERGE_CONFLICT, MERGE_REFUSED};
use tenon_tasks::{Board, Commits, Delivered, TaskProject, code, invalid, refuse};
use tenon_types::{CancellationToken, Code, CommitId, Fault};

use crate::task::LoadedTask;
use crate::{Result, checks, commit_messages};

const ALREADY_PUSHED: Code = Code::new("already_pushed");

/// Creates or moves the branch in each of the user's repositories. It may lose only commits that Tenon has made
/// anew since it delivered them, and that are not pushed. The caller holds `delivering`.
pub(crate) async fn deliver(task: &LoadedTask, branch: &str) -> Result {
    for project in &task.board().task().plan.projects {
        let checkout = task.services.checkout(project).await?;
        let repo = task.services.repo(project);
        let earlier = project.links.delivered.as_ref().filter(|earlier| earlier.branch == branch);
        if let Some(earlier) = earlier
            && !repo.contains(&earlier.commit, &project.head).await?
        {
            let mut ends = vec![earlier.base.clone()];
            ends.extend(project.links.kept.iter().map(|kept| kept.commit.clone()));
            if task.merges.is_pushed(project, &checkout, &earlier.commit, &ends).await? {
                let message = format!("{branch} was pushed after Tenon had made its commits anew");
                let hint = format!("`tenon task sync {}` builds on what was pushed.", task.id);
                return refuse(ALREADY_PUSHED, message, hint);
            }
        }
        match checkout.deliver(&repo, &project.head, branch, earlier.map(|earlier| &earlier.commit)).await {
            Err(fault) if fault.code == BRANCH_EXISTS => {
                let id = task.id;
                let adopt = if earlier.is_some() {
                    format!(
                        "`tenon task sync {id}` takes in those added to it, once it has all that was pushed (`git pull --no-rebase`). "
                    )
                } else {
                    String::new()
                };
                return Err(
                    fault.hint(format!("{adopt}Name another with `tenon task deliver {id} --branch NAME`."))
                );
            }
            delivered => delivered?,
        }
        task.store.note(|board| board.note_delivered(project, branch)).await?;
    }
    Ok(())
}

/// For a task that delivers itself once it is completed.
pub(crate) async fn deliver_and_record(task: &LoadedTask) -> Result {
    let _alone = task.delivering.lock().await;
    if !task.board().wants_delivery() {
        return Ok(());
    }
    let branch = task.board().task().branch();
    let outcome = match deliver(task, &branch).await {
        Ok(()) => Delivered::Delivered { branch, merged: false },
        Err(error) => Delivered::Failed { error },
    };
    task.store
        .record(|board| if board.wants_delivery() { board.record_delivery(outcome) } else { Ok(()) })
        .await
}

/// Makes one commit of a completed task's, for a delivery as this branch. The caller has entered the queue.
pub(crate) async fn squash(task: &LoadedTask, branch: &str, cancel: &CancellationToken) -> Result {
    task.store.note(Board::recall_delivery).await?;
    let board = task.board();
    let record = board.task();
    let mut projects = record.plan.projects.clone();
    for project in &mut projects {
        let repo = task.services.repo(project);
        let fork = project.fork().clone();
        let line = repo.line(&project.head, std::slice::from_ref(&fork)).await?;
        if line.is_empty() || matches!(&line[..], [only] if only.parents == [fork.clone()]) {
            continue;
        } else if record.delivered().is_some_and(|(_, merged)| merged) {
            return invalid(format!("{} is merged already", task.id), "Leave out --squash.");
        }
        project.links.delivered.take_if(|earlier| earlier.branch != branch);
        let checkout = task.services.checkout(project).await?;
        if let Some(earlier) = &project.links.delivered
            && task
                .merges
                .is_pushed(project, &checkout, &earlier.commit, std::slice::from_ref(&earlier.base))
                .await?
        {
            let hint = "Squash it onto another with --branch NAME, or when its pull request is merged.";
            return refuse(ALREADY_PUSHED, format!("{branch} has been pushed, so it is not rewritten"), hint);
        }
        let is_taken = match (&project.links.delivered, checkout.branch_tip(branch).await?) {
            (Some(_), _) => project.links.kept.is_some(),
            (None, Some(tip)) => {
                line.iter().all(|commit| commit.id != tip) && !checkout.contains(&tip, &fork).await?
            }
            (None, None) => false,
        };
        if is_taken {
            let message = format!("{branch} has commits that are not Tenon's, so it is not rewritten");
            return refuse(BRANCH_EXISTS, message, "Squash it onto another with --branch NAME.");
        }
        let message = commit_messages::of_squash(&record.plan, &line);
        project.head = repo.commit(&project.head, std::slice::from_ref(&fork), &message).await?;
        project.links.kept = None;
        project.links.clean_base = None;
        project.base = fork;
    }
    task.merges.sign(&mut projects).await?;
    let Some(heads) = task.merges.reword(record.heads(), projects).await? else {
        return refuse(
            code::HEAD_MOVED,
            "The task's main workspace has changed",
            "Reopen it, and complete it again.",
        );
    };
    // The pass on the same files is recorded for the new commits.
    require_checks(task, &heads, cancel).await
}

async fn require_checks(task: &LoadedTask, commits: &Commits, cancel: &CancellationToken) -> Result {
    let checks = checks::run(&task.workspaces, commits, cancel).await?;
    let board = task.board();
    let checks = board.checks.get(checks)?;
    if checks.passed() {
        return Ok(());
    }
    let message =
        format!("The checks fail on what you would get, so nothing is merged:\n{}", checks.failures());
    refuse(
        Code::CHECK_FAILED,
        message,
        format!("Reopen it with `tenon task reopen {}`, and mend the cause. {}", task.id, checks::IF_FLAKY),
    )
}

/// Merges the delivered branch into the target of every project, or of none, if the checks pass on the result.
/// The caller has entered the queue.
pub(crate) async fn merge(
    task: &LoadedTask,
    branch: &str,
    targets: &[MergeTarget],
    cancel: &CancellationToken,
) -> Result {
    let mut merges = Vec::new();
    let mut results = Commits::new();
    for (project, target) in task.board().task().plan.projects.iter().zip(targets) {
        let result = merge_result(task, project, branch, target).await?;
        results.insert(project.name.clone(), result.clone());
        if result != target.commit {
            target.require_room_for(&task.services.repo(project), &result).await?;
            merges.push((project.clone(), target, result));
        }
    }
    if !merges.is_empty() {
        require_checks(task, &results, cancel).await?;
    }
    let mut made: Vec<(&MergeTarget, CommitId)> = Vec::new();
    for (project, target, result) in merges {
        let signer = task.merges.signer(&project).await.unwrap_or_default();
        match target.merge(&task.services.repo(&project), &result, signer).await {
            Ok(head) => made.push((target, head)),
            Err(fault) => return Err(take_back(&made, fault).await),
        }
    }
    Ok(())
}

/// The commit that the target is to get: its own, the task's head, or a merge of the two.
async fn merge_result(
    task: &LoadedTask,
    project: &TaskProject,
    branch: &str,
    target: &MergeTarget,
) -> Result<CommitId> {
    let (id, name) = (task.id, &target.branch);
    let repo = task.services.repo(project);
    if target.commit != *project.fork() {
        repo.import_commit(target.checkout(), &target.commit).await?;
    }
    let shared = repo.merge_base(&target.commit, &project.head).await?;
    if shared.as_ref() == Some(&project.head) {
        return Ok(target.commit.clone());
    } else if project.links.kept.as_ref().is_some_and(|kept| kept.holds_dropped) {
        let message = format!(
            "The history of {branch} has commits that were dropped from its base, and is not rewritten"
        );
        let hint =
            format!("Merge it without them: `tenon task deliver {id} --merge --squash --branch NAME`.");
        return refuse(Code::new("holds_dropped_commits"), message, hint);
    } else if shared.as_ref() == Some(&target.commit) {
        return Ok(project.head.clone());
    }
    let hint = format!("Nothing is merged. Move the task onto it with `tenon task sync {id} --base {name}`.");
    let Some(shared) = shared else {
        return refuse(MERGE_CONFLICT, format!("{name} and {branch} have no history in common"), hint);
    };
    if target.guards_merge_commits().await? {
        return refuse(
            MERGE_REFUSED,
            format!("{name} needs a merge commit, which your settings or hooks guard"),
            hint,
        );
    }
    let message = format!("Merge branch '{branch}'");
    let applied = repo.apply(&target.commit, [&shared, &project.head], &message).await?;
    if !applied.conflicts.is_empty() {
        let paths = tenon_types::text::line(&applied.conflicts.join(", "), 500);
        return refuse(MERGE_CONFLICT, format!("{branch} conflicts with {name} in {paths}"), hint);
    }
    let head = repo.commit(&applied.commit, &[target.commit.clone(), project.head.clone()], &message).await?;
    // To be signed like a commit of the task's, with the target as its base.
    let mut merged = [TaskProject { head, base: target.commit.clone(), ..project.clone() }];
    merged[0].links.clean_base = None;
    task.merges.sign(&mut merged).await?;
    Ok(merged[0].head.clone())
}

/// Undoes the merges into the other projects, and says so in the refusal.
async fn take_back(made: &[(&MergeTarget, CommitId)], mut fault: Fault) -> Fault {
    let mut is_whole = true;
    for (target, head) in made {
        let place = format!("{} in {:?}", target.branch, target.checkout().top());
        match target.undo(head).await {
            Ok(()) => fault.message += &format!("\nThe merge into {place} is taken back."),
            Err(error) => {
                is_whole = false;
                fault.message +=
                    &format!("\nThe merge into {place} could not be taken back: {}", error.message);
            }
        }
    }
    if is_whole { fault } else { fault.hint("Mend the cause, and merge again to get the rest.") }
}
