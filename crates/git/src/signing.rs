//! Signing commits as the user's settings ask, but never with a prompt.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use tenon_types::CommitId;

use crate::error::{At, Result};
use crate::line::Commit;
use crate::run::Git;
use crate::{Checkout, Repo, disk};

/// A signer that takes longer is waiting for somebody.
const PATIENCE: Duration = Duration::from_secs(5);
/// Git passes no options on to GnuPG, and only an option keeps its agent from asking for a passphrase.
const UNATTENDED_GPG: &str =
    "#!/bin/sh\nexec \"$TENON_SIGNER\" \"$@\" --batch --no-tty --pinentry-mode error\n";

/// The user's way of signing commits.
#[derive(Clone)]
pub struct Signer {
    repo: Repo,
    checkout: Checkout,
    env: Vec<(OsString, OsString)>,
    /// GnuPG's program for the user's format, which runs behind `script`.
    gpg: String,
    script: PathBuf,
}

impl Repo {
    /// `None` unless the checkout's settings ask for signed commits. `env` is the signer's whole environment.
    pub async fn signer(
        &self,
        checkout: &Checkout,
        env: Vec<(OsString, OsString)>,
    ) -> Result<Option<Signer>> {
        let checkout = checkout.clone();
        self.work(move |repo| {
            let asked = checkout.git().run("config --type=bool --get commit.gpgSign").answer()?;
            if asked.as_deref() != Some("true") {
                return Ok(None);
            }
            let config = checkout.config()?;
            let (keys, usual): (&[&str], _) = match config.get("gpg.format").map(String::as_str) {
                Some("x509") => (&["gpg.x509.program"], "gpgsm"),
                _ => (&["gpg.openpgp.program", "gpg.program"], "gpg"),
            };
            let gpg = keys.iter().find_map(|key| config.get(*key)).map_or(usual, String::as_str).into();
            let script = repo.dir.join("info/unattended-gpg");
            let _lock = repo.lock("settings")?;
            if disk::read(&script)?.as_deref() != Some(UNATTENDED_GPG.as_bytes()) {
                disk::record(&script, UNATTENDED_GPG)?;
            }
            fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).at(&script)?;
            Ok(Some(Signer { repo: repo.clone(), checkout, env, gpg, script }))
        })
        .await
    }
}

impl Signer {
    /// Signs the first parents from `head` that none of `ends` reaches. Gives each commit that was made anew
    /// for it, after the one that it replaces.
    pub async fn sign(&self, head: &CommitId, ends: &[CommitId]) -> Result<Vec<(CommitId, CommitId)>> {
        let (this, head, ends) = (self.clone(), head.clone(), ends.to_vec());
        self.repo
            .work(move |repo| {
                let mut replaced: Vec<(CommitId, CommitId)> = Vec::new();
                for mut commit in repo.git().line(&head, &ends)?.into_iter().rev() {
                    if let Some(((_, new), first)) = replaced.last().zip(commit.parents.first_mut()) {
                        *first = new.clone();
                    } else if is_signed(repo, &commit.id)? {
                        continue;
                    }
                    let signed = this.copy(&commit)?;
                    replaced.push((commit.id, signed));
                }
                Ok(replaced)
            })
            .await
    }

    /// Has a command with the user's settings sign without asking.
    pub(crate) fn unattended<'a>(&self, git: Git<'a>) -> Git<'a> {
        let behind_script = |git: Git<'a>, key: &str| {
            let mut setting = OsString::from(key);
            setting.push(&self.script);
            git.config(setting)
        };
        let git = ["gpg.program=", "gpg.x509.program="].into_iter().fold(git, behind_script);
        git.env("TENON_SIGNER", &self.gpg).env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false")
    }

    /// A signed copy. It is made with the user's settings, among the objects of Tenon's repository.
    pub(crate) fn copy(&self, commit: &Commit) -> Result<CommitId> {
        let git = Checkout::with_identity(|| self.checkout.git_with(self.env.iter().cloned()))?;
        let git = self.unattended(git).env("GIT_OBJECT_DIRECTORY", self.repo.dir.join("objects"));
        git.by_author_of(commit)
            .patience(PATIENCE)
            .run("commit-tree --gpg-sign")
            .args(commit.parents.iter().flat_map(|parent| ["-p", parent.as_str()]))
            .arg(&commit.tree)
            .input(format!("{}\n", commit.message))
            .text()
            .map(CommitId::new)
    }
}

fn is_signed(repo: &Repo, commit: &CommitId) -> Result<bool> {
    let text = repo.git().run("cat-file commit").arg(commit.as_str()).text()?;
    Ok(text.lines().take_while(|line| !line.is_empty()).any(|line| line.starts_with("gpgsig")))
}
