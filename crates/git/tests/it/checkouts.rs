use std::fs;

use tenon_git::{ChangeKind, Checkout, Repo};
use tenon_types::CommitId;

use crate::fixture::*;

fn env() -> Vec<(String, String)> {
    let path = std::env::var("PATH").unwrap();
    [("PATH", &*path), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_DIR", "/nowhere"), ("WHO", "me")]
        .map(|(name, value)| (name.into(), value.into()))
        .into()
}

#[tokio::test]
async fn a_checkout_is_found_from_inside_and_needs_a_commit() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(code(Checkout::find(root.path()).await), "not_a_repository");
    git(root.path(), "init -q");
    assert_eq!(code(Checkout::find(root.path()).await), "no_commit");
    commit(root.path(), &[("src/a", "")]);
    let checkout = Checkout::find(&root.path().join("src")).await.unwrap();
    assert_eq!(checkout.top(), root.path().canonicalize().unwrap());
    assert!(!checkout.is_dirty().await.unwrap());
    git(root.path(), "config status.showUntrackedFiles no");
    write(root.path(), "new", "");
    assert!(checkout.is_dirty().await.unwrap());
}

#[tokio::test]
async fn uncommitted_changes_are_included_without_touching_the_checkout() {
    let Project { user, own, checkout, repo, base, root: _root } = Project::new().await;
    assert_eq!(repo.import_dirty(&checkout, "clean").await.unwrap().0, base);
    git(&user, "remote add origin https://token@example.com/a.git");
    write(&user, "a", "stashed\n");
    let stash = git(&user, "stash create");
    git(&user, "stash -q");
    [("staged", "s"), (".env", "key"), ("a", "edited\n")]
        .iter()
        .for_each(|(path, text)| write(&user, path, text));
    git(&user, "add staged");
    fs::remove_file(user.join("src/b")).unwrap();
    let state = || (fs::read(user.join(".git/index")).unwrap(), git(&user, "show-ref --head"));
    let before = state();
    let dirty = repo.import_dirty(&checkout, "dirty").await.unwrap().0;
    assert_eq!(state(), before);
    let changes = repo.changes(&base, &dirty).await.unwrap();
    let changes: Vec<_> = changes.iter().map(|change| (&*change.path, change.kind)).collect();
    assert_eq!(
        changes,
        [("a", ChangeKind::Modified), ("src/b", ChangeKind::Deleted), ("staged", ChangeKind::Added)]
    );
    assert!(!git(&own, "cat-file --batch-all-objects --batch-check").contains(&stash));
    assert!(
        !git(&own, "config --list").contains("example.com/a")
            && !own.join("objects/info/alternates").exists()
    );

    init(&user.join("nested"));
    assert_eq!(code(repo.import_dirty(&checkout, "nested").await), "checkout_dirty");
    fs::remove_dir_all(&user).unwrap();
    assert_eq!(Repo::existing(&own).file(&dirty, "./a", 4).await.unwrap().unwrap(), b"edit");
    git(&own, "fsck");
}

#[tokio::test]
async fn every_kind_of_clone_makes_the_round_trip() {
    for kind in ["--depth=1", "--filter=blob:none", "--sparse", "--shared", "sha256", "worktree"] {
        let project = Project::with(|user| {
            let (root, origin) = (user.parent().unwrap(), user.with_file_name("origin"));
            if kind == "sha256" {
                git(root, "init -q --object-format=sha256 origin");
            }
            init(&origin);
            commit(&origin, &[("a", "second\n")]);
            git(&origin, "config uploadpack.allowFilter true");
            match kind {
                "sha256" => git(root, "clone -q origin user"),
                "worktree" => git(&origin, "worktree add -q ../user"),
                "--shared" => git(root, "clone -q --shared origin user"),
                "--sparse" => git(root, "clone -q origin user") + &git(user, "sparse-checkout init --cone"),
                _ => git(root, &format!("clone -q {kind} file://{} user", origin.display())),
            };
        })
        .await;
        assert_eq!(
            project.repo.import_dirty(&project.checkout, "dirty").await.unwrap().0,
            project.base,
            "{kind}"
        );
        let (worktree, work) = project.work("work", &[("c", "c\n")]).await;
        assert_eq!(read(worktree.path(), "src/b"), "b\n", "{kind}");
        assert_eq!(project.changed(&work).await, ["c"], "{kind}");
        assert!(git(worktree.path(), "log --format=%s").starts_with("work\nchange"), "{kind}");
        assert_eq!(project.merge(&work, &env()).await.unwrap(), work, "{kind}");
        git(&project.user, "fsck");
    }
}

#[tokio::test]
async fn a_partial_clone_without_the_current_files_says_how_to_get_them() {
    let root = tempfile::tempdir().unwrap();
    let (origin, user) = (root.path().join("origin"), root.path().join("user"));
    init(&origin);
    git(&origin, "config uploadpack.allowFilter true");
    git(root.path(), &format!("clone -q --filter=blob:none --no-checkout file://{} user", origin.display()));
    let checkout = Checkout::find(&user).await.unwrap();
    let repo = Repo::open(&root.path().join("own"), &checkout).await.unwrap();
    assert_eq!(code(repo.import(&checkout, "task-1").await), "partial_clone");
    git(&user, "archive HEAD");
    let base = repo.import(&checkout, "task-1").await.unwrap();
    assert_eq!(repo.file(&base, "src/b", 9).await.unwrap().unwrap(), b"b\n");
}

#[tokio::test]
async fn delivery_only_fast_forwards_a_branch_that_is_not_checked_out() {
    let project = Project::new().await;
    let (worktree, first) = project.work("one", &[("c", "1")]).await;
    let (_, other) = project.work("two", &[("c", "2")]).await;
    write(worktree.path(), "c", "3");
    let second = worktree.save("More").await.unwrap().commit;
    let deliver = |commit| project.checkout.deliver(&project.repo, commit, "tenon/task-1", None);
    deliver(&first).await.unwrap();
    assert_eq!(code(deliver(&other).await), "branch_exists");
    git(&project.user, "switch -q tenon/task-1");
    deliver(&first).await.unwrap();
    assert_eq!(code(deliver(&second).await), "branch_checked_out");
    git(&project.user, "switch -q main");
    deliver(&second).await.unwrap();
    assert_eq!(git(&project.user, "rev-parse tenon/task-1"), second.as_str());
    assert!(!project.checkout.is_dirty().await.unwrap());
}

#[tokio::test]
async fn a_merge_that_fails_leaves_the_checkout_as_it_was() {
    let project = Project::new().await;
    let user = &project.user;
    let (_, work) =
        project.work("work", &[("a", "theirs\n"), (".gitignore", ""), ("target/x", "theirs")]).await;
    let refused = async || {
        let state = || [git(user, "rev-parse HEAD"), git(user, "status --ignored"), read(user, "a")];
        let before = state();
        let code = code(project.merge(&work, &env()).await);
        assert_eq!(state(), before);
        code
    };
    write(user, "a", "ours\n");
    assert_eq!(refused().await, "checkout_dirty");
    commit(user, &[]);
    assert_eq!(refused().await, "merge_refused");
    git(user, "reset -q --hard HEAD^");
    git(user, "config merge.ff false");
    write(user, "target/x", "mine");
    assert_eq!(refused().await, "checkout_dirty");
    fs::remove_file(user.join("target/x")).unwrap();
    for (hook, body) in [("commit-msg", "exit 1"), ("pre-merge-commit", "echo formatted >> a; exit 1")] {
        script(user, &format!(".git/hooks/{hook}"), body);
        assert_eq!(refused().await, "merge_refused");
    }
}

#[tokio::test]
async fn commits_need_no_identity_and_no_signature_that_cannot_be_had() {
    let project = Project::with(|user| {
        init(user);
        git(user, "commit -q --allow-empty -m second");
        script(user, ".git/signer", "echo \"$*\" > \"$0.ran\"; exit 1");
        script(user, ".git/hooks/post-merge", "echo $WHO > .git/hooked");
        let signer = user.join(".git/signer");
        let config = format!("[commit]\ngpgSign\n[gpg]\nprogram = {signer:?}\n[merge]\nff = false\n");
        write(user, ".git/config", &(read(user, ".git/config") + &config + "[user]\nuseConfigOnly\n"));
    })
    .await;
    let (user, config) = (&project.user, read(&project.user, ".git/config"));
    write(user, "dirty", "");
    project.repo.import_dirty(&project.checkout, "dirty").await.unwrap();
    fs::remove_file(user.join("dirty")).unwrap();
    let (_, work) = project.work("work", &[("c", "c")]).await;
    project.merge(&work, &env()).await.unwrap();
    assert_eq!(git(user, "log -1 --format=%an:%s"), "Tenon:Merge branch 'tenon/task-1'");
    assert_eq!((read(user, ".git/config"), read(user, ".git/hooked")), (config, "me\n".into()));
    assert!(read(user, ".git/signer.ran").contains("--pinentry-mode error"));
}

#[tokio::test]
async fn commits_can_be_read_and_compared() {
    let project = Project::new().await;
    let (repo, base) = (&project.repo, &project.base);
    let (_, long) = project.work("long", &[("é", &"é\n".repeat(99_999))]).await;
    let (_, locked) = project.work("locked", &[("x/y/Cargo.lock", "")]).await;
    let cut = repo.diff(base, &long, 500).await.unwrap();
    assert!(cut.len() <= 500 && cut.contains("+é\n") && cut.contains("cut here"), "{cut}");
    assert!(!repo.diff(base, &locked, 500).await.unwrap().contains("cut here"));
    for path in ["src", "src/", "", ".", "../a", "*", ":(top)a", "missing"] {
        assert_eq!(repo.file(base, path, 9).await.unwrap(), None, "{path}");
    }
    let print = async |commit| repo.fingerprint(commit, &["Cargo.lock", "b"]).await.unwrap();
    assert_eq!(print(base).await, print(&long).await);
    assert_ne!(print(base).await, print(&locked).await);
    assert_eq!(repo.tree(base).await.unwrap(), git(&project.user, "rev-parse HEAD^{tree}"));
    assert_eq!(repo.head("task-1/long").await.unwrap(), Some(long));
    assert_eq!(repo.head("task-1").await.unwrap(), None);
    assert_eq!(code(repo.head("../../HEAD").await), "invalid_input");
    assert_eq!(code(repo.tree(&CommitId::new("--help")).await), "invalid_input");
    assert_eq!(code(repo.tree(&CommitId::new("1".repeat(40))).await), "git_failed");
}
