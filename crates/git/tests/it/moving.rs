use std::fs;

use tenon_git::Merged;

use crate::fixture::*;

#[tokio::test]
async fn work_is_merged_advanced_to_and_delivered() {
    let project = Project::new().await;
    let (_, one) = project.work("one", &[("a", &LINES.replace('1', "one")), ("new/c", "c\n")]).await;
    let (_, two) = project.work("two", &[("a", &LINES.replace('9', "nine"))]).await;
    let (main, merging) = (project.worktree("main").await, project.worktree("merging").await);
    let first = clean(merging.merge(&one, "Merge one").await.unwrap());
    assert_eq!(git(&project.own, &format!("log -1 --format=%P {first}")), format!("{} {one}", project.base));
    let both = clean(merging.merge(&two, "Merge two").await.unwrap());
    assert_eq!(clean(merging.merge(&two, "Again").await.unwrap()), both);
    assert!(!main.advance(&one, &both).await.unwrap());
    assert!(main.advance(&project.base, &both).await.unwrap());
    assert_eq!(read(main.path(), "a"), LINES.replace('1', "one").replace('9', "nine"));
    assert_eq!(git(main.path(), "status --porcelain"), "");
    assert!(!main.save("Nothing").await.unwrap().is_new);
    assert_eq!(project.merge(&both, &[]).await.unwrap(), both);
    assert_eq!(read(&project.user, "new/c"), "c\n");
    git(&project.user, "fsck --strict");

    let undo = async |onto| project.repo.apply(onto, [&first, &project.base], "Undo").await.unwrap().commit;
    let undone = undo(&both).await;
    assert_eq!(project.changed(&undone).await, ["a"]);
    assert_eq!(undo(&undone).await, undone);
    merging.reset(&project.base).await.unwrap();
    assert_eq!(read(merging.path(), "a"), LINES);
    assert_eq!(merging.remove("merging").await.unwrap(), None);
    assert!(!merging.path().exists() && project.own.exists());
}

#[tokio::test]
async fn a_conflict_stays_in_the_files_until_a_save_concludes_it() {
    let project = Project::new().await;
    let (worktree, _) = project.work("one", &[("a", "one\n"), ("src/b", "one\n")]).await;
    let (_, two) = project.work("two", &[("a", "two\n"), ("src/b", "two\n"), ("c", "c\n")]).await;
    for _ in 0..2 {
        let merged = worktree.merge(&two, "Merge").await.unwrap();
        assert_eq!(merged, Merged::Conflicts(vec!["a".into(), "src/b".into()]));
    }
    assert!(read(worktree.path(), "a").starts_with("<<<<<<< HEAD\none\n=======\ntwo\n"));
    write(worktree.path(), "a", "both\n");
    let saved = worktree.save("Resolve").await.unwrap();
    assert_eq!(saved.conflicted, ["src/b"]);
    assert!(project.repo.contains(&two, &saved.commit).await.unwrap());
    assert_eq!(project.changed(&saved.commit).await, ["a", "c", "src/b"]);
}

#[tokio::test]
async fn conflicts_without_markers_keep_what_both_sides_wrote() {
    let project = Project::new().await;
    let (one, _) = project.work("one", &[("a", "edited\n"), ("x", "file\n"), ("bin", "\0one")]).await;
    let (two, _) = project.work("two", &[("x/y", "folder\n"), ("bin", "\0two"), ("src/b", "edited\n")]).await;
    fs::remove_file(one.path().join("src/b")).unwrap();
    fs::remove_file(two.path().join("a")).unwrap();
    one.save("Delete").await.unwrap();
    let theirs = two.save("Delete").await.unwrap().commit;
    let merged = one.merge(&theirs, "Merge").await.unwrap();
    // Versions of Git differ in whether they name a displaced file by its old path or its new one.
    let naming = |displaced| Merged::Conflicts(["a", "bin", "src/b", displaced].map(String::from).into());
    assert!(merged == naming("x") || merged == naming("x~HEAD"), "{merged:?}");
    let files = ["a", "src/b", "bin", "x/y", "x~HEAD"].map(|path| read(one.path(), path));
    assert_eq!(files, ["edited\n", "edited\n", "\0one", "folder\n", "file\n"]);
    assert_eq!(code(one.merge(&project.base, "Another").await), "unsaved_work");
    let saved = one.save("Resolve").await.unwrap();
    assert!(project.repo.contains(&theirs, &saved.commit).await.unwrap());
}

#[tokio::test]
async fn an_edit_follows_a_renamed_file() {
    let project = Project::new().await;
    let (_, edit) = project.work("edit", &[("a", &LINES.replace('5', "five"))]).await;
    let moving = project.worktree("moving").await;
    fs::rename(moving.path().join("a"), moving.path().join("z")).unwrap();
    moving.save("Rename").await.unwrap();
    clean(moving.merge(&edit, "Merge").await.unwrap());
    assert!(read(moving.path(), "z").contains("five") && !moving.path().join("a").exists());
}

#[tokio::test]
async fn an_advance_keeps_unsaved_files_and_stops_at_those_in_its_way() {
    let project = Project::new().await;
    let (_, work) = project.work("work", &[("a", "new\n"), ("c", "new\n"), ("d/e", "new\n")]).await;
    let main = project.worktree("main").await;
    for path in ["a", "c", "c/inside", "d"] {
        write(main.path(), path, "mine");
        assert!(!main.advance(&project.base, &work).await.unwrap(), "{path}");
        assert_eq!(read(main.path(), path), "mine");
        assert_eq!(git(main.path(), "rev-parse HEAD"), project.base.as_str());
        main.reset(&project.base).await.unwrap();
    }
    ["src/b", "d/f"].iter().for_each(|path| write(main.path(), path, "mine"));
    assert!(main.advance(&project.base, &work).await.unwrap());
    assert_eq!(git(main.path(), "status --porcelain"), " M src/b\n?? d/f");
}

#[tokio::test]
async fn a_reset_keeps_caches_and_the_times_of_unchanged_files() {
    let project = Project::new().await;
    let (worktree, _) = project.work("work", &[("a", "new\n"), ("target/cache", "warm")]).await;
    let dir = worktree.path();
    let time = || fs::metadata(dir.join("src/b")).unwrap().modified().unwrap();
    let before = time();
    write(dir, ".gitignore", "");
    write(dir, "hidden/.gitignore", "x\n");
    write(dir, "hidden/x", "");
    mode(&dir.join("hidden"), 0o555);
    worktree.reset(&project.base).await.unwrap();
    assert_eq!((time(), git(dir, "status --porcelain --ignored")), (before, "!! target/".into()));
}
