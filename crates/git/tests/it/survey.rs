//! A survey says what real Git does, and runs nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use tenon_git::{Difference, Survey};
use tenon_sandbox::WorkTree;

fn shell(folder: &Path, script: &str) -> Option<String> {
    let mut command = Command::new("bash");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    for who in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{who}_NAME"), "Test").env(format!("GIT_{who}_EMAIL"), "test@example.com");
    }
    let output = command.env("GIT_CONFIG_NOSYSTEM", "1").output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

fn survey(folder: &Path) -> Survey {
    Survey::of(folder, WorkTree::around(folder).next().as_ref(), &Vec::new)
}

#[track_caller]
fn agrees_with_git(folder: &Path) {
    let Survey { head, differences, .. } = survey(folder);
    let head = head.unwrap();
    let top = WorkTree::around(folder).next().unwrap().top;
    let found = differences.unwrap().into_iter().map(|(path, difference)| {
        let path = path.strip_prefix(&top).unwrap().display();
        match difference {
            Difference::Changed => format!("changed {path}"),
            Difference::Deleted => format!("deleted {path}"),
            Difference::Untracked => format!("untracked {path}"),
            Difference::UntrackedFolder => format!("untracked {path}/"),
        }
    });
    let status = shell(folder, "git --no-optional-locks status --porcelain -z --no-renames .").unwrap();
    let wanted = status.split_terminator('\0').map(|line| match line.split_at(3) {
        ("?? ", path) => format!("untracked {path}"),
        (marks, path) if marks.contains('D') => format!("deleted {path}"),
        (_, path) => format!("changed {path}"),
    });
    assert_eq!(found.collect::<BTreeSet<_>>(), wanted.collect());
    let log: String = head.commits.iter().map(|(id, subject)| format!("{id} {subject}\n")).collect();
    assert_eq!(log, shell(folder, "git log -5 --first-parent --format='%H %s'").unwrap_or_default());
    assert_eq!(head.branch.unwrap_or_default(), shell(folder, "git branch --show-current").unwrap().trim());
}

/// Its trees and its commits are alike enough to be stored as deltas.
const HISTORY: &str = "mkdir -p src/deep docs; printf '*.log\\nbuild/\\n' > .gitignore; ln -s docs link
    for n in $(seq 40); do echo $n > src/file$n; done; echo a > src/deep/a; echo b > docs/b
    for n in $(seq 8); do echo $n >> src/file$n; git add -A; git commit -qm \"Step $n\" -m \"$(seq 300)\"; done";

const WORK: &str = "echo x > src/file20; echo 9 > docs/b; rm src/file2; touch src/file3 'new é' a.log
    git mv src/deep/a src/moved; echo s > staged; git add staged; ln -sf src link2; rm link; ln -s srcs link
    mkdir -p empty/inner logs build fresh/inner own; touch logs/a.log build/out fresh/inner/f own/f
    echo '*' > own/.gitignore; echo '!kept.log' > src/.gitignore; touch src/kept.log excluded
    echo excluded >> $(git rev-parse --git-common-dir)/info/exclude
    git update-index --skip-worktree src/file4; git update-index --assume-unchanged src/file5
    rm src/file4; echo more >> src/file5";

#[test]
fn it_agrees_with_git_however_the_repository_is_stored() {
    for (init, store) in [
        ("", ":"),
        ("", "git gc -q --aggressive; git switch -qc older HEAD~2; git pack-refs --all"),
        ("", "git -c repack.useDeltaBaseOffset=false repack -qadf; git switch -q --detach HEAD~1"),
        ("--object-format=sha256", "git gc -q; git update-index --index-version 4"),
        ("--ref-format=reftable", ":"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        if shell(&top, &format!("git init -q -b main {init}")).is_none() {
            assert!(init.contains("reftable"), "only that needs a Git newer than 2.34");
            continue;
        }
        for script in [HISTORY, store, WORK] {
            shell(&top, script).unwrap();
            agrees_with_git(&top);
        }
        agrees_with_git(&top.join("src"));
    }
}

#[test]
fn it_agrees_before_the_first_commit_in_clones_and_in_a_linked_work_tree() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    shell(&top, "git init -q -b main origin").unwrap();
    for script in ["touch a b", "git add a", HISTORY] {
        shell(&top.join("origin"), script).unwrap();
        agrees_with_git(&top.join("origin"));
    }
    let script = "git clone -qs origin shared; git clone -q --depth 2 file://$PWD/origin shallow
        git -C origin worktree add -q ../linked";
    shell(&top, script).unwrap();
    for name in ["shared", "shallow", "linked"] {
        shell(&top.join(name), WORK).unwrap();
        agrees_with_git(&top.join(name));
    }
}

#[test]
fn a_large_or_damaged_repository_gives_what_can_be_had() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    shell(&top, &format!("git init -q -b main; {HISTORY}; git gc -q; cp .git/index .git/small")).unwrap();
    let many = "seq -f \"100644 $(git rev-parse HEAD:docs/b)\tmany/%g\" 5000 | git update-index --index-info";
    shell(&top, many).unwrap();
    let large = survey(&top);
    assert!(
        large.differences.is_none() && large.head.unwrap().commits.len() == 5 && large.entries.len() == 4
    );

    let damage = "mv .git/small .git/index; cd .git/objects/pack; chmod +w *; truncate -s 200 *.pack";
    shell(&top, damage).unwrap();
    assert!(survey(&top).head.unwrap().commits.len() < 5);
    shell(&top, "rm .git/index .gitignore .git/objects/pack/*; mkfifo .git/index .gitignore").unwrap();
    let broken = survey(&top);
    assert!(broken.differences.is_none() && broken.head.unwrap().branch.unwrap() == "main");
}
