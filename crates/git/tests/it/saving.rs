use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::fixture::*;

#[tokio::test]
async fn a_save_makes_the_tree_that_git_would() {
    let project = Project::with(|user| {
        init(user);
        write(user, "target/kept", "");
        git(user, "add -f target/kept");
        commit(user, &[("file", ""), ("folder/x", ""), ("linked/x", ""), ("tool", "")]);
        write(user, ".git/info/exclude", "*.private");
        git(user, "config user.name A\"B\\C");
    })
    .await;
    let worktree = project.worktree("work").await;
    for dir in [worktree.path(), &project.user] {
        let rules = "\u{feff}*.log\r\n!keep.log\r\n/top\n{a,b}\n[[:digit:]]x\nd/**/e\nonly/\n\\#h\n$p\n!only/in\nsp \n";
        write(dir, "r/.gitignore", rules);
        write(dir, "r/d/.gitignore", "!1x\n");
        for name in "x.log keep.log top d/top a {a,b} 1x d/1x d/f/e only/in d/only #h $p sp X.LOG".split(' ')
        {
            write(dir, &format!("r/{name}"), name);
        }
        fs::remove_file(dir.join("file")).unwrap();
        ["folder", "linked"].iter().for_each(|name| fs::remove_dir_all(dir.join(name)).unwrap());
        symlink("src", dir.join("linked")).unwrap();
        write(dir, ".gitattributes", "*.txt text\n");
        for name in ["file/x", "folder", "target/kept", "target/new", "x.private", "-n\n\t*", "crlf.txt"] {
            write(dir, name, "new\r\n");
        }
        fs::write(dir.join(std::ffi::OsStr::from_bytes(b"\xff")), "").unwrap();
        write(dir, "src/b", "B\n");
        mode(&dir.join("tool"), 0o755);
    }
    commit(&project.user, &[]);
    let saved = worktree.save("Work").await.unwrap();
    let listing = format!("ls-tree -r {}", saved.commit);
    assert_eq!(git(&project.own, &listing), git(&project.user, "ls-tree -r HEAD"));
    assert!(saved.is_new && saved.withheld.is_empty() && !worktree.save("Again").await.unwrap().is_new);
    assert_eq!(git(worktree.path(), "log -1 --format=%an:%s"), "A\"B\\C:Work");

    let main = project.worktree("main").await;
    for (from, to) in [(&project.base, &saved.commit), (&saved.commit, &project.base)] {
        assert!(main.advance(from, to).await.unwrap());
        assert_eq!(git(main.path(), "status --porcelain"), "");
        assert_eq!(main.save("Nothing").await.unwrap().commit, *to);
    }
}

#[tokio::test]
async fn copied_and_set_up_files_are_neither_committed_nor_cleaned() {
    let project = Project::new().await;
    let worktree = project.worktree("work").await;
    let dir = worktree.path();
    for name in [".env", "src/.env", "linked/.env", "a", "other"] {
        write(&project.user, name, "secret");
    }
    write(project.root.path(), "outside/x", "");
    symlink("../outside", dir.join("linked")).unwrap();
    let globs = [".env".into(), "./a".into()];
    assert_eq!(worktree.copy_from(&project.checkout, &globs).await.unwrap(), 2);
    assert!(!project.root.path().join("outside/.env").exists());
    let setup = async || {
        ["deps/x", "target/x"].iter().for_each(|name| write(dir, name, ""));
        fs::create_dir(dir.join("empty")).unwrap();
        std::future::pending::<()>().await;
    };
    let (tell, told) = tokio::sync::oneshot::channel();
    let interrupted = worktree.set_aside(async { (tell.send(()), setup().await) });
    tokio::select! { _ = interrupted => unreachable!(), _ = told => {} }
    worktree.set_aside(async { write(dir, "deps/y", "") }).await.unwrap();
    write(dir, ".gitignore", "");
    write(dir, "deps/mine", "");
    let saved = worktree.save("Work").await.unwrap();
    assert_eq!(project.changed(&saved.commit).await, [".gitignore", "deps/mine", "linked"]);
    worktree.reset(&project.base).await.unwrap();
    for name in [".env", "src/.env", "deps/x", "deps/y", "target/x", "empty"] {
        assert!(dir.join(name).exists(), "{name}");
    }
    assert_eq!(worktree.rescue("none").await.unwrap(), None);
}

#[tokio::test]
async fn a_save_after_an_interrupted_setup_leaves_its_files_out() {
    let project = Project::new().await;
    let worktree = project.worktree("work").await;
    let (tell, told) = tokio::sync::oneshot::channel();
    let setup =
        async { (write(worktree.path(), "deps/x", ""), tell.send(()), std::future::pending::<()>().await) };
    tokio::select! { _ = worktree.set_aside(setup) => unreachable!(), _ = told => {} }
    assert!(!worktree.save("Nothing").await.unwrap().is_new);
    write(worktree.path(), "mine", "");
    assert_eq!(project.changed(&worktree.save("Work").await.unwrap().commit).await, ["mine"]);
}

#[tokio::test]
async fn submodules_have_their_files_and_changes_in_them_are_named_and_rescued() {
    let project = Project::with(with_submodules).await;
    let worktree = project.worktree("work").await;
    let dir = worktree.path();
    assert_eq!((read(dir, "lib/deep/a"), git(dir, "status --porcelain")), (LINES.into(), String::new()));
    assert_eq!(worktree.rescue("none").await.unwrap(), None);
    ["lib/deep/a", "lib/new", "c"].iter().for_each(|name| write(dir, name, "edit"));
    let saved = worktree.save("Work").await.unwrap();
    assert_eq!(project.changed(&saved.commit).await, ["c"]);
    assert_eq!(left_out(&saved), ["lib/deep/a", "lib/new"]);
    let rescued = worktree.rescue("work").await.unwrap().unwrap();
    assert_eq!(git(&project.own, &format!("show {rescued}:lib/deep/a")), "edit");
    worktree.reset(&saved.commit).await.unwrap();
    assert!(read(dir, "lib/deep/a") == LINES && !dir.join("lib/new").exists());

    write(&project.user, "lib/a", "newer");
    assert_eq!(code(project.repo.import_dirty(&project.checkout, "task-2").await), "checkout_dirty");
    commit(&project.user.join("lib"), &[]);
    let newer = project.repo.import_dirty(&project.checkout, "task-2").await.unwrap().0;
    clean(worktree.merge(&newer, "Merge").await.unwrap());
    assert_eq!(read(dir, "lib/a"), "newer");
    let saved = worktree.save("Nothing").await.unwrap();
    assert!(!saved.is_new && saved.withheld.is_empty());
}

#[tokio::test]
async fn a_submodule_that_was_never_fetched_stays_an_empty_folder() {
    let project = Project::with(|user| {
        with_submodules(user);
        git(user, "submodule -q deinit -f lib");
    })
    .await;
    let (worktree, work) = project.work("work", &[("c", "")]).await;
    assert_eq!(project.changed(&work).await, ["c"]);
    worktree.reset(&project.base).await.unwrap();
    assert_eq!(fs::read_dir(worktree.path().join("lib")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_file_that_a_filter_should_store_is_left_out() {
    let project = Project::with(|user| {
        init(user);
        write(user, "old.bin", "pointer");
        commit(user, &[("moved.bin", "other"), (".gitattributes", "*.bin filter=lfs\n*.key filter=crypt\n")]);
        git(user, "config filter.crypt.smudge decrypt");
    })
    .await;
    let worktree = project.worktree("work").await;
    let dir = worktree.path();
    ["old.bin", "new.key", "c"].iter().for_each(|name| write(dir, name, "plain"));
    fs::rename(dir.join("moved.bin"), dir.join("there.bin")).unwrap();
    let saved = worktree.save("Work").await.unwrap();
    assert_eq!(left_out(&saved), ["new.key", "old.bin"]);
    assert_eq!(project.changed(&saved.commit).await, ["c", "moved.bin", "there.bin"]);
    assert_eq!(worktree.save("Again").await.unwrap().withheld, saved.withheld);
    assert!(worktree.remove("work").await.unwrap().is_some());
}

#[tokio::test]
async fn removal_rescues_unsaved_work_or_removes_nothing() {
    let project = Project::new().await;
    let (worktree, saved) = project.work("work", &[("c", "saved")]).await;
    let dir = worktree.path();
    init(&dir.join("nested"));
    write(dir, "locked/new", "unsaved");
    mode(&dir.join("locked"), 0o555);
    write(dir, ".git", "damaged");
    write(&project.own, "refs/rescue", "in the way");
    assert_eq!(code(worktree.remove("task-1/work").await), "git_failed");
    assert_eq!(read(dir, "locked/new"), "unsaved");
    fs::remove_file(project.own.join("refs/rescue")).unwrap();
    let rescued = worktree.remove("task-1/work").await.unwrap().unwrap();
    assert_eq!(git(&project.own, &format!("show {rescued}:locked/new {rescued}:nested/src/b")), "unsavedb");
    assert!(!dir.exists() && worktree.remove("task-1/work").await.unwrap().is_none());

    fs::create_dir(dir).unwrap();
    let inode = fs::metadata(dir).unwrap().ino();
    assert!(worktree.ensure(&project.base).await.unwrap() && !worktree.ensure(&project.base).await.unwrap());
    assert_eq!((fs::metadata(dir).unwrap().ino(), git(dir, "rev-parse HEAD")), (inode, saved.to_string()));
}

#[tokio::test]
async fn two_hundred_worktrees_are_made_saved_and_removed_at_once() {
    let project = Project::new().await;
    let mut jobs = tokio::task::JoinSet::new();
    for number in 0..200 {
        let worktree =
            project.repo.worktree(&project.root.path().join(format!("w/{number}")), &format!("t/{number}"));
        let base = project.base.clone();
        jobs.spawn(async move {
            worktree.ensure(&base).await.unwrap();
            write(worktree.path(), "c", &number.to_string());
            worktree.save("Work").await.unwrap().is_new && worktree.remove("w").await.unwrap().is_none()
        });
    }
    assert_eq!(jobs.join_all().await, [true; 200]);
    assert_eq!(git(&project.own, "branch --list t/*").lines().count(), 200);
    git(&project.own, "fsck --strict");
}

#[tokio::test]
async fn line_endings_that_predate_their_attribute_are_no_change() {
    let project = Project::with(|user| {
        init(user);
        commit(user, &[("run.bat", "one\r\n")]);
        write(user, ".gitattributes", "*.bat text eol=crlf\n");
        git(user, "add .gitattributes");
        git(user, "commit -q -m attributes");
    })
    .await;
    let (_, edit) = project.work("edit", &[("run.bat", "two\r\n")]).await;
    let (main, saved) = project.work("main", &[]).await;
    assert_eq!((saved, main.rescue("none").await.unwrap()), (project.base.clone(), None));
    clean(main.merge(&edit, "Merge").await.unwrap());
    assert_eq!(read(main.path(), "run.bat"), "two\r\n");
}

#[tokio::test]
async fn a_save_takes_the_index_and_the_refs_in_any_form_that_git_leaves() {
    let project = Project::new().await;
    let commands = [
        "status",
        "add -N new",
        "update-index --index-version 4",
        "update-index --split-index",
        "pack-refs --all",
    ];
    for (number, command) in commands.into_iter().enumerate() {
        let (worktree, _) = project.work(&format!("work-{number}"), &[("1234567", ""), ("12", "")]).await;
        write(worktree.path(), "new", "new\n");
        git(worktree.path(), command);
        // Only the index says that these two are tracked.
        write(worktree.path(), ".gitignore", "a\n");
        write(worktree.path(), "a", "changed\n");
        std::fs::remove_file(worktree.path().join("src/b")).unwrap();
        let saved = worktree.save("Work").await.unwrap();
        assert_eq!(
            project.changed(&saved.commit).await,
            [".gitignore", "12", "1234567", "a", "new", "src/b"]
        );
        assert_eq!(git(worktree.path(), "status --porcelain"), "");
    }
}

#[tokio::test]
async fn of_ignored_files_only_what_looks_written_is_committed_or_kept() {
    let project = Project::with(|user| {
        init(user);
        let rules = "lib/\nbin/\ndata/\nbuild/\nenv/\ngen/\n*.css\n*.local.*\n";
        let sources = ["web/package.json", "web/src/index.ts", "web/src/page.scss"].map(|path| (path, ""));
        commit(user, &[&sources[..], &[(".gitignore", rules)]].concat());
    })
    .await;
    let worktree = project.worktree("work").await;
    let dir = worktree.path();
    worktree.set_aside(async { write(dir, "old/lib/installed.py", "") }).await.unwrap();
    let committed = [("bin/tool", "#!/bin/sh\n"), ("lib/deep/a.py", ""), ("web/src/lib/index.js", "")];
    let kept = ["lib/a.local.py", "lib/table.json", "old/lib/mine.py", "src/build/steps.py"];
    let passed_over = [
        ("bin/compiled", "\x7fELF"),
        ("build/a.py", ""),
        ("data/results.json", ""),
        ("env/pyvenv.cfg", ""),
        ("env/lib/a.py", ""),
        ("gen/api.go", "// Code generated by a tool. DO NOT EDIT.\n"),
        ("lib/liba.so", ""),
        ("web/lib/index.js", ""),
        ("web/lib/index.d.ts", ""),
        ("web/src/page.css", ""),
    ];
    let all = committed.into_iter().chain(passed_over).chain(kept.map(|path| (path, "")));
    all.for_each(|(path, text)| write(dir, path, text));
    // The second time, their folders have tracked files.
    for _ in 0..2 {
        let saved = worktree.save("Work").await.unwrap();
        assert_eq!(project.changed(&saved.commit).await, committed.map(|(path, _)| path));
        assert_eq!(left_out(&saved), kept);
    }
    let rescued = worktree.remove("work").await.unwrap().unwrap();
    assert_eq!(git(&project.own, &format!("diff --name-only {rescued}^ {rescued}")), kept.join("\n"));
}

#[tokio::test]
async fn what_may_be_built_or_private_under_an_ignore_rule_is_kept_and_not_committed() {
    let project = Project::with(|user| {
        init(user);
        commit(user, &[(".gitignore", "lib/\nbin/\ndata/\n"), ("utils.py", "")]);
    })
    .await;
    let worktree = project.worktree("work").await;
    let dir = worktree.path();
    let kept = ["data/dump.py", "lib/bundle.js", "lib/dump.sql", "lib/utils.js"];
    kept.iter().chain(&["pkg/lib/.gitignore", "pkg/lib/m.py"]).for_each(|path| write(dir, path, ""));
    let saved = worktree.save("Work").await.unwrap();
    assert_eq!(project.changed(&saved.commit).await, ["pkg/lib/m.py"]);
    assert_eq!(left_out(&saved), kept);
}

#[tokio::test]
async fn what_a_setup_or_a_check_does_to_its_lockfile_is_no_edit() {
    let project = Project::new().await;
    let worktree = project.worktree("work").await;
    let dir = worktree.path();
    let setup = async |text: &str| worktree.set_aside(async { write(dir, "uv.lock", text) }).await.unwrap();
    setup("1").await;
    setup("2").await;
    assert!(!worktree.save("Nothing").await.unwrap().is_new);
    write(dir, "uv.lock", "by a check");
    worktree.reset(&project.base).await.unwrap();
    assert!(!worktree.save("Nothing").await.unwrap().is_new);
    write(dir, "uv.lock", "edited");
    setup("edited, and set up").await;
    assert_eq!(project.changed(&worktree.save("Work").await.unwrap().commit).await, ["uv.lock"]);
}
