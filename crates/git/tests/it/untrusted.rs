//! What agents can leave in a worktree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::fixture::*;

fn pipe(dir: &Path, path: &str) {
    write(dir, path, "");
    fs::remove_file(dir.join(path)).unwrap();
    assert!(Command::new("mkfifo").arg(dir.join(path)).status().unwrap().success());
}

#[tokio::test]
async fn nested_repositories_are_plain_folders_whose_configuration_is_never_read() {
    let project = Project::with(with_submodules).await;
    let (_, other) = project.work("other", &[("a", "other\n")]).await;
    let worktree = project.worktree("work").await;
    let (dir, root) = (worktree.path(), project.root.path());
    script(root, "tell", "touch \"$0.ran\"");
    for nested in ["new", "lib", "src"].map(|name| dir.join(name)) {
        init(&nested);
        for key in ["core.fsmonitor", "filter.x.clean", "merge.x.driver"] {
            git(&nested, &format!("config {key} {}", root.join("tell").display()));
        }
        write(&nested, ".gitattributes", "* filter=x merge=x\n");
    }
    let saved = worktree.save("Work").await.unwrap();
    assert_eq!(project.repo.file(&saved.commit, "new/src/b", 9).await.unwrap().unwrap(), b"b\n");
    // Whatever opened one of these would wait for ever.
    let pipes =
        "lib/.git/HEAD lib/.git/config new/.git/HEAD .gitmodules src/.gitignore .gitattributes src/b x";
    pipes.split(' ').for_each(|path| pipe(dir, path));
    write(dir, "c", "c");
    assert!(worktree.save("More").await.unwrap().is_new);
    pipe(dir, ".gitattributes");
    clean(worktree.merge(&other, "Merge").await.unwrap());
    assert!(worktree.rescue("work").await.unwrap().is_some());
    worktree.reset(&project.base).await.unwrap();
    assert!(!root.join("tell.ran").exists());
    assert!(["new", "lib/.git", "src/.git", "x"].iter().all(|path| !dir.join(path).exists()));
    assert_eq!(git(dir, "status --porcelain"), "");
}

#[tokio::test]
async fn a_worktree_that_is_not_the_recorded_one_is_refused_until_it_is_reset() {
    let project = Project::new().await;
    let (worktree, other) = (project.worktree("work").await, project.worktree("other").await);
    let dir = worktree.path();
    let damages: [&dyn Fn(); 6] = [
        &|| write(dir, ".git", &read(other.path(), ".git")),
        &|| pipe(dir, ".git"),
        &|| _ = (fs::remove_file(dir.join(".git")), git(dir, "init -q")),
        &|| _ = git(dir, "switch -q -c elsewhere"),
        &|| _ = git(dir, "switch -q --detach"),
        &|| _ = (fs::remove_dir_all(dir), symlink(&project.user, dir)),
    ];
    for damage in damages {
        write(dir, "new", "unsaved");
        damage();
        assert_eq!(code(worktree.save("Work").await), "workspace_mismatch");
        assert_eq!(worktree.rescue("work").await.unwrap().is_some(), !dir.is_symlink());
        worktree.reset(&project.base).await.unwrap();
        assert!(!worktree.save("Nothing").await.unwrap().is_new);
        assert_eq!(git(dir, "status --porcelain --branch"), "## task-1/work");
    }
    assert!(!project.checkout.is_dirty().await.unwrap());
}

#[tokio::test]
async fn somebody_elses_folder_is_never_changed() {
    let project = Project::new().await;
    let foreign = project.repo.worktree(&project.user, "task-1/main");
    assert_eq!(code(foreign.ensure(&project.base).await), "workspace_mismatch");
    assert_eq!(code(foreign.reset(&project.base).await), "workspace_mismatch");
    assert_eq!(code(foreign.remove("main").await), "workspace_mismatch");
    assert_eq!(git(&project.user, "status --porcelain --branch"), "## main");
}

#[tokio::test]
async fn nothing_is_written_through_a_link() {
    let project = Project::new().await;
    let (_, work) = project.work("work", &[("src/b", "new"), ("src/c", "new")]).await;
    let main = project.worktree("main").await;
    fs::remove_dir_all(main.path().join("src")).unwrap();
    symlink(project.user.join("src"), main.path().join("src")).unwrap();
    assert!(!main.advance(&project.base, &work).await.unwrap());
    main.reset(&work).await.unwrap();
    assert_eq!(read(main.path(), "src/b"), "new");
    assert!(!project.checkout.is_dirty().await.unwrap());
}

#[tokio::test]
async fn a_name_that_git_refuses_is_reported_and_stops_removal() {
    let project = Project::new().await;
    let worktree = project.worktree("work").await;
    write(worktree.path(), "x/.GIT/config", "");
    assert_eq!(left_out(&worktree.save("Work").await.unwrap()), ["x/.GIT/config"]);
    assert_eq!(code(worktree.remove("work").await), "unsaved_work");
}
