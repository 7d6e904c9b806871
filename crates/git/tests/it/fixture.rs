use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tenon_git::{Checkout, Merged, Repo, Worktree};
use tenon_types::CommitId;

pub const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

pub fn git(dir: &Path, args: &str) -> String {
    let output = Command::new("git")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
        .args(["-c", "protocol.file.allow=always"])
        .args(args.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {args}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

pub fn write(dir: &Path, path: &str, text: &str) {
    let path = dir.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn read(dir: &Path, path: &str) -> String {
    fs::read_to_string(dir.join(path)).unwrap()
}

pub fn commit(dir: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(path, text)| write(dir, path, text));
    git(dir, "add -A");
    git(dir, "commit -q --allow-empty -m change");
}

pub fn init(dir: &Path) {
    fs::create_dir_all(dir).unwrap();
    git(dir, "init -q -b main");
    commit(dir, &[("a", LINES), ("src/b", "b\n"), (".gitignore", "target/\n.env\n")]);
}

pub fn clean(merged: Merged) -> CommitId {
    let Merged::Clean(commit) = merged else { unreachable!("{merged:?}") };
    commit
}

pub struct Project {
    pub root: TempDir,
    pub user: PathBuf,
    pub own: PathBuf,
    pub checkout: Checkout,
    pub repo: Repo,
    pub base: CommitId,
}

impl Project {
    pub async fn new() -> Self {
        Self::with(init).await
    }

    pub async fn with(make: impl FnOnce(&Path)) -> Self {
        let root = tempfile::tempdir().unwrap();
        let (user, own) = (root.path().join("user"), root.path().join("home: é/repo.git"));
        make(&user);
        let checkout = Checkout::find(&user).await.unwrap();
        let repo = Repo::open(&own, &checkout).await.unwrap();
        let base = repo.import(&checkout, "task-1").await.unwrap();
        Self { root, user, own, checkout, repo, base }
    }

    pub async fn worktree(&self, name: &str) -> Worktree {
        let worktree = self.repo.worktree(&self.root.path().join(name), &format!("task-1/{name}"));
        assert!(worktree.ensure(&self.base).await.unwrap());
        worktree
    }

    /// A commit on the base with these files.
    pub async fn work(&self, name: &str, files: &[(&str, &str)]) -> (Worktree, CommitId) {
        let worktree = self.worktree(name).await;
        files.iter().for_each(|(path, text)| write(worktree.path(), path, text));
        let commit = worktree.save(name).await.unwrap().commit;
        (worktree, commit)
    }

    /// Delivers it as `tenon/task-1`, and merges that into the user's current branch.
    pub async fn merge(
        &self,
        commit: &CommitId,
        env: &[(String, String)],
    ) -> Result<CommitId, tenon_types::Fault> {
        self.checkout.deliver(&self.repo, commit, "tenon/task-1", None).await?;
        self.repo.import(&self.checkout, "target").await?;
        let signer = self.repo.signer(&self.checkout, Vec::new()).await?;
        self.checkout.merge_target("tenon/task-1", env).await?.merge(&self.repo, commit, signer).await
    }

    pub async fn changed(&self, to: &CommitId) -> Vec<String> {
        self.repo.changes(&self.base, to).await.unwrap().into_iter().map(|change| change.path).collect()
    }
}

pub fn script(dir: &Path, path: &str, body: &str) {
    write(dir, path, &format!("#!/bin/sh\n{body}\n"));
    mode(&dir.join(path), 0o755);
}

pub fn mode(path: &Path, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

pub fn code<T: std::fmt::Debug>(result: Result<T, tenon_types::Fault>) -> String {
    let fault = result.unwrap_err();
    assert!(fault.hint.is_some(), "{fault}");
    fault.code.as_str().into()
}

/// A repository with the submodule `lib`, which has the submodule `deep`.
pub fn with_submodules(dir: &Path) {
    let (lib, deep) = (dir.with_file_name("lib"), dir.with_file_name("deep"));
    [dir, &lib, &deep].into_iter().for_each(init);
    for (outer, name) in [(&*lib, "deep"), (dir, "lib")] {
        git(outer, &format!("submodule -q add ../{name} {name}"));
        commit(outer, &[]);
    }
    git(dir, "submodule -q update --init --recursive");
}

pub fn left_out(saved: &tenon_git::SavedCommit) -> Vec<String> {
    saved.withheld.keys().cloned().collect()
}
