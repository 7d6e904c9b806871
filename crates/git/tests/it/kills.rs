//! Operations that are killed, or disturbed, at each Git command that they start.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use tenon_git::{Merged, Repo, Worktree};
use tenon_types::CommitId;

use crate::fixture::*;

/// In the process that [`disturbed`] starts, does the operation and gives true.
async fn act() -> bool {
    let Ok(order) = env::var("TENON_TEST_ORDER") else { return false };
    let [operation, own, path, old, new] = order.lines().collect::<Vec<_>>()[..] else { unreachable!() };
    let path = Path::new(path);
    let branch = format!("task-1/{}", path.file_name().unwrap().display());
    let worktree = Repo::existing(Path::new(own)).worktree(path, &branch);
    let (old, new) = (CommitId::new(old), CommitId::new(new));
    match operation {
        "ensure" => _ = worktree.ensure(&old).await.unwrap(),
        "advance" => _ = worktree.advance(&old, &new).await.unwrap(),
        "merge" => _ = worktree.merge(&new, "Merge").await.unwrap(),
        _ => _ = worktree.save("Save").await.unwrap(),
    }
    true
}

/// Does an operation in another process, whose Git runs `shell` before its command number `step`, and then
/// goes on. Gives whether it came to that command.
fn disturbed(
    project: &Project,
    worktree: &Worktree,
    order: (&str, &CommitId),
    step: usize,
    shell: &str,
) -> bool {
    let (bin, path) = (project.root.path().join("bin"), env::var("PATH").unwrap());
    // The counter is where every Git may read.
    let (own, dir) = (project.own.display(), worktree.path().display());
    let count = format!("echo >> '{own}/count'; lines=$(wc -l < '{own}/count')");
    script(
        &bin,
        "git",
        &format!("PATH='{path}'; {count}\n[ $lines -eq {step} ] && {shell}\nexec git \"$@\""),
    );
    write(&project.own, "count", "");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("TENON_TEST_ORDER", format!("{}\n{own}\n{dir}\n{}\n{}", order.0, project.base, order.1))
        .env("PATH", &bin)
        .output()
        .unwrap();
    assert!(output.status.code().is_none_or(|code| code == 0), "{output:?}");
    read(&project.own, "count").len() >= step
}

/// The Git that this leaves behind works on, as it would after a real kill.
const KILL: &str = "kill -9 $PPID";

#[tokio::test]
async fn a_killed_advance_is_finished_or_never_began_and_loses_no_edit() {
    if act().await {
        return;
    }
    let project = Project::new().await;
    let files = [("a", &*LINES.replace('1', "one")), ("c", "c\n"), ("d/e", "e\n")];
    let (work, _) = project.work("work", &files).await;
    fs::remove_file(work.path().join("src/b")).unwrap();
    let new = work.save("Delete").await.unwrap().commit;
    let mut outcomes = Vec::new();
    for step in 1.. {
        let main = project.worktree(&format!("main-{step}")).await;
        if !disturbed(&project, &main, ("advance", &new), step, KILL) {
            break;
        }
        write(main.path(), "a", &read(main.path(), "a").replace('9', "nine"));
        let saved = main.save("Edit").await.unwrap();
        let moved = project.repo.contains(&new, &saved.commit).await.unwrap();
        assert_eq!(
            git(main.path(), "diff --shortstat HEAD^ HEAD"),
            " 1 file changed, 1 insertion(+), 1 deletion(-)"
        );
        assert_eq!((read(main.path(), "a").contains("one"), main.path().join("c").exists()), (moved, moved));
        assert!(read(main.path(), "a").contains("nine"));
        outcomes.push(moved);
    }
    assert!(outcomes.is_sorted() && !outcomes[0] && outcomes.contains(&true), "{outcomes:?}");

    // As if the kill had come between two files.
    let (half, step) = (project.worktree("half").await, outcomes.partition_point(|moved| !moved) + 1);
    assert!(disturbed(&project, &half, ("advance", &new), step, KILL));
    write(half.path(), "c", "c\n");
    fs::remove_file(half.path().join("src/b")).unwrap();
    assert_eq!(half.save("Nothing").await.unwrap().commit, new);
}

#[tokio::test]
async fn an_edit_during_an_advance_is_kept() {
    if act().await {
        return;
    }
    let project = Project::new().await;
    let (_, new) = project.work("work", &[("a", &LINES.replace('1', "one"))]).await;
    for step in 1.. {
        let main = project.worktree(&format!("main-{step}")).await;
        let edit = format!("echo ten >> '{}/a'", main.path().display());
        if !disturbed(&project, &main, ("advance", &new), step, &edit) {
            break;
        }
        let text = read(main.path(), "a");
        assert!(text.ends_with("9\nten\n"), "{step}: {text}");
        assert_eq!(text.starts_with("one"), git(main.path(), "rev-parse HEAD") == new.as_str());
    }
}

#[tokio::test]
async fn a_killed_ensure_merge_or_save_can_be_repeated() {
    if act().await {
        return;
    }
    let project = Project::new().await;
    let (_, theirs) = project.work("theirs", &[("a", "theirs\n"), ("c", "c\n")]).await;
    for step in 1.. {
        let name = format!("work-{step}");
        let worktree = project.repo.worktree(&project.root.path().join(&name), &format!("task-1/{name}"));
        let kill = |operation| disturbed(&project, &worktree, (operation, &theirs), step, KILL);
        let mut killed = kill("ensure");
        worktree.ensure(&project.base).await.unwrap();
        write(worktree.path(), "a", "ours\n");
        killed |= kill("save");
        let ours = worktree.save("Save").await.unwrap().commit;
        assert_eq!(project.changed(&ours).await, ["a"]);
        killed |= kill("merge");
        assert_eq!(worktree.merge(&theirs, "Merge").await.unwrap(), Merged::Conflicts(vec!["a".into()]));
        assert_eq!(read(worktree.path(), "a").matches("<<<<<<<").count(), 1);
        write(worktree.path(), "a", "both\n");
        killed |= kill("save");
        let merged = worktree.save("Save").await.unwrap().commit;
        assert_eq!(git(worktree.path(), "log -1 --format=%P"), format!("{ours} {theirs}"));
        assert_eq!(project.changed(&merged).await, ["a", "c"]);
        if !killed {
            break;
        }
    }
}

#[tokio::test]
async fn lock_files_from_a_kill_stop_nothing() {
    let project = Project::new().await;
    let worktree = project.worktree("work").await;
    write(Path::new(&git(worktree.path(), "rev-parse --absolute-git-dir")), "index.lock", "");
    write(&project.own, "refs/heads/task-1/work.lock", "");
    write(&project.own, "refs/imports/task-1.lock", "");
    write(worktree.path(), "c", "");
    assert!(worktree.save("Work").await.unwrap().is_new);
    assert_eq!(project.repo.import(&project.checkout, "task-1").await.unwrap(), project.base);
}

#[tokio::test]
async fn a_save_starts_four_processes() {
    if act().await {
        return;
    }
    let project = Project::new().await;
    let worktree = project.worktree("work").await;
    write(worktree.path(), "src/b", "changed\n");
    disturbed(&project, &worktree, ("save", &project.base), 0, "true");
    // They stage, write the tree, list the changes to search for secrets, and commit.
    assert_eq!(read(&project.own, "count").len(), 4);
    assert_eq!(git(worktree.path(), "show HEAD:src/b"), "changed");
    assert_eq!(git(worktree.path(), "status --porcelain"), "");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_pipe_that_appears_during_a_save_does_not_stop_it() {
    if act().await {
        return;
    }
    let project = Project::new().await;
    for (name, pipe) in [("opened", ".gitattributes"), ("swapped", "a")] {
        let worktree = project.worktree(name).await;
        write(worktree.path(), "c", "c\n");
        let swap = format!("rm -f '{0}' && mkfifo '{0}'", worktree.path().join(pipe).display());
        assert!(disturbed(&project, &worktree, ("save", &project.base), 1, &swap));
        assert_eq!(git(worktree.path(), "show HEAD:c"), "c");
    }
}

#[tokio::test]
async fn a_branch_that_is_moved_during_a_save_is_not_overwritten() {
    if act().await {
        return;
    }
    let project = Project::new().await;
    let (_, theirs) = project.work("theirs", &[("c", "c\n")]).await;
    let worktree = project.worktree("work").await;
    write(worktree.path(), "a", "ours\n");
    let step = format!("echo {theirs} > '{}/refs/heads/task-1/work'", project.own.display());
    assert!(disturbed(&project, &worktree, ("save", &project.base), 3, &step));
    assert_eq!(git(worktree.path(), "rev-parse HEAD^"), theirs.as_str());
}
