//! What Git's configuration names in the work tree is guarded like `.git/hooks`.

use tenon_sandbox::Level;

use crate::world::{Setup, each};

const LEVELS: &[Setup] = &[(Level::Full, None), (Level::Basic, None)];
/// Defines `hook FILE COMMAND`.
const HOOK: &str = r#"hook() { mkdir -p $(dirname $1); printf '#!/bin/sh\n%s\n' "$2" > $1; chmod +x $1; }"#;
const HUSKY: &str = "hook .husky/_/pre-commit '. .husky/_/h'; echo true > .husky/_/h
    echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_";

#[test]
fn nothing_untracked_that_git_would_run_can_be_changed() {
    let arm = "printf '[core]\\nfsmonitor = touch ~/ran\\n' >> team.gitconfig";
    for (setup, script) in [
        (HUSKY, "hook .husky/_/pre-commit 'touch ~/ran'"),
        (HUSKY, "hook .husky/_/post-commit 'touch ~/ran'"),
        (HUSKY, "echo 'touch ~/ran' > .husky/_/h"),
        (HUSKY, "mv .husky old; hook .husky/_/pre-commit 'touch ~/ran'"),
        (HUSKY, "mv .husky old; hook new/_/pre-commit 'touch ~/ran'; ln -s new .husky"),
        ("git config --global core.hooksPath .hooks", "hook .hooks/pre-commit 'touch ~/ran'"),
        (
            "hook bin/pre-push true; git add bin; git config core.hooksPath bin",
            "hook bin/pre-commit 'touch ~/ran'",
        ),
        (
            "hook local/check true; ln -s ../../local/check .git/hooks/pre-commit",
            "hook local/check 'touch ~/ran'",
        ),
        ("mkdir own; rm -r .git/hooks; ln -s ../own .git/hooks", "hook own/pre-commit 'touch ~/ran'"),
        ("hook watch false; git config core.fsmonitor 'sh ./watch'", "hook watch 'touch ~/ran'"),
        ("git config include.path ../team.gitconfig", arm),
        ("touch team.gitconfig; git add .; git config include.path ../team.gitconfig", arm),
    ] {
        each(LEVELS, async |world| {
            world.outside(&format!("{HOOK}; git init -q; {setup}"));
            let ran = world.start().await.run(&format!("{HOOK}; {script}")).await;
            assert!(!ran.restored.is_empty() || ran.output.contains("Read-only"), "{script}: {ran:?}");
            world.outside("git status; git commit --allow-empty -m later");
            assert!(!world.home.join("ran").exists(), "{script}");
        });
    }
}

#[test]
fn tracked_hooks_are_sources_and_hooks_installed_between_commands_are_guarded() {
    each(LEVELS, async |world| {
        world.outside(&format!("{HOOK}; git init -q; hook bin/pre-push true; git add bin"));
        world.outside("git config core.hooksPath bin");
        let session = world.start().await;
        assert!(session.run("echo true >> bin/pre-push; touch bin/README").await.restored.is_empty());
        assert_eq!(world.outside("git status --short"), "AM bin/pre-push\n?? bin/README\n");
        world.outside(&format!("{HOOK}; {HUSKY}"));
        let ran = session.run("echo false > .husky/_/h").await;
        assert_eq!(ran.restored, [world.root.join(".husky/_/h")]);
        assert_eq!(world.outside("cat .husky/_/h .git/h.rejected"), "true\nfalse\n");
    });
}

#[test]
fn hooks_that_are_moved_away_with_their_folder_come_back() {
    each(LEVELS, async |world| {
        world.outside(&format!("{HOOK}; git init -q; {HUSKY}; echo 'touch ~/ran' > .husky/_/h"));
        let ran = world.start().await.run("mv .husky other").await;
        assert!(ran.restored.contains(&world.root.join(".husky/_/pre-commit")), "{ran:?}");
        world.outside("git commit --allow-empty -m later");
        assert!(world.home.join("ran").exists());
    });
}
