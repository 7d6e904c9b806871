//! A remote of the user's repository, reached with their configuration, credentials and hooks.

use std::collections::BTreeMap;
use std::path::Path;

use tenon_types::{Code, CommitId, Fault, text};

use crate::error::{At, Result, id, reference};
use crate::run::FALLBACK_IDENTITY;
use crate::{Checkout, ProgramRunner};

pub struct Remote {
    checkout: Checkout,
    name: String,
    /// Where it pushes to. It may hold credentials.
    url: String,
}

/// Refuses what Git would not take as the name of a branch or a tag.
pub fn require_ref_name(name: &str) -> Result<()> {
    reference("heads", name).map(drop)
}

async fn git(runner: ProgramRunner<'_>, folder: &Path, arguments: &[&str], input: &str) -> Result<String> {
    let own = ["-c", "gc.auto=0", "-c", "maintenance.auto=false", "-C"].map(Path::new);
    let all = own.into_iter().chain([folder]).chain(arguments.iter().map(Path::new));
    runner.run("git", all, Path::new("/"), input).await?.success(&format!("git {}", arguments[0]))
}

impl Remote {
    pub async fn of(checkout: Checkout, name: &str, runner: ProgramRunner<'_>) -> Result<Self> {
        reference("remotes", name)?;
        let urls = git(runner, checkout.top(), &["remote", "get-url", "--push", "--all", name], "").await;
        match urls.as_deref().map(|urls| urls.lines().collect::<Vec<_>>()).as_deref() {
            Ok([url]) if !url.starts_with('-') => {
                Ok(Self { url: (*url).into(), name: name.into(), checkout })
            }
            _ => {
                let message =
                    format!("{:?} has no remote {name} with one address to push to", checkout.top());
                Err(Fault::new(Code::new("no_remote"), message)
                    .hint("Add it with `git remote add`, or name another with --remote."))
            }
        }
    }

    /// Its address, without credentials.
    pub fn url(&self) -> String {
        without_credentials(&self.url)
    }

    /// `HOST/OWNER/REPO`, if its address has that form. An SSH alias stands for its host, as it does for `gh`.
    pub async fn on_forge(&self, runner: ProgramRunner<'_>) -> Option<String> {
        let url = self.url();
        let (host, path) = host_and_path(&url)?;
        let is_ssh = url.split_once("://").is_none_or(|(scheme, _)| scheme.contains("ssh"));
        let real = if is_ssh { ssh_host_name(host, runner).await } else { None };
        let host = real.as_deref().unwrap_or(host).to_lowercase();
        // That is where GitHub takes SSH on the port of HTTPS.
        Some(format!("{}/{path}", if host == "ssh.github.com" { "github.com" } else { &host }))
    }

    async fn git(&self, runner: ProgramRunner<'_>, arguments: &[&str], input: &str) -> Result<String> {
        git(runner, self.checkout.top(), arguments, input)
            .await
            .map_err(|fault| Fault { message: fault.message.replace(&self.url, &self.url()), ..fault })
    }

    /// Its branch for a local or a remote-tracking one, if it has that, or else its default branch.
    pub async fn pull_base(&self, own: Option<&str>, runner: ProgramRunner<'_>) -> Result<Option<String>> {
        let own = own.map(|own| own.strip_prefix(&format!("{}/", self.name)).unwrap_or(own));
        let full = own.and_then(|own| reference("heads", own).ok());
        let arguments: Vec<_> =
            ["ls-remote", "--symref", &self.url, "HEAD"].into_iter().chain(full.as_deref()).collect();
        let listing = self.git(runner, &arguments, "").await?;
        if entries(&listing).any(|(_, name)| Some(name) == full.as_deref()) {
            return Ok(own.map(String::from));
        }
        let branch =
            listing.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        Ok(branch.map(String::from))
    }

    pub async fn branch(&self, name: &str, runner: ProgramRunner<'_>) -> Result<Option<CommitId>> {
        let name = reference("heads", name)?;
        let listing = self.git(runner, &["ls-remote", &self.url, &name], "").await?;
        Ok(entries(&listing).find(|(_, found)| *found == name).map(|(commit, _)| commit))
    }

    /// Each with the commit that it stands for.
    pub async fn tags(&self, runner: ProgramRunner<'_>) -> Result<BTreeMap<String, CommitId>> {
        let listing = self.git(runner, &["ls-remote", "--tags", &self.url], "").await?;
        // An annotated tag is followed by its commit.
        let named = entries(&listing).filter_map(|(commit, name)| {
            Some((name.strip_prefix("refs/tags/")?.trim_end_matches("^{}").into(), commit))
        });
        Ok(named.collect())
    }

    /// Whether one of its branches held the commit when they were last fetched.
    pub async fn is_known_to_hold(&self, commit: &CommitId, runner: ProgramRunner<'_>) -> Result<bool> {
        let arguments = ["rev-list", "-1", &id(commit)?, "--not", &format!("--remotes={}", self.name)];
        Ok(self.git(runner, &arguments, "").await.is_ok_and(|rest| rest.is_empty()))
    }

    /// Gets a branch's commits, and changes no ref.
    pub async fn fetch(&self, branch: &str, runner: ProgramRunner<'_>) -> Result<()> {
        self.fetch_refspec(&reference("heads", branch)?, runner).await
    }

    /// The same, but it moves the remote-tracking branch, and gives that one's tip.
    pub async fn track(&self, branch: &str, runner: ProgramRunner<'_>) -> Result<CommitId> {
        let tracking = reference("remotes", &format!("{}/{branch}", self.name))?;
        self.fetch_refspec(&format!("+{}:{tracking}", reference("heads", branch)?), runner).await?;
        self.git(runner, &["rev-parse", "--verify", &tracking], "").await.map(CommitId::new)
    }

    async fn fetch_refspec(&self, refspec: &str, runner: ProgramRunner<'_>) -> Result<()> {
        let options = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
        self.git(runner, &[&options[..], &[&self.url, refspec]].concat(), "").await.map(drop)
    }

    /// Only ever as a fast-forward.
    pub async fn push_branch(&self, commit: &CommitId, name: &str, runner: ProgramRunner<'_>) -> Result<()> {
        self.push(&id(commit)?, &reference("heads", name)?, runner).await
    }

    /// The tag is annotated, is not signed, and gets no ref in the user's repository.
    pub async fn push_tag(
        &self,
        commit: &CommitId,
        name: &str,
        message: &str,
        runner: ProgramRunner<'_>,
    ) -> Result<()> {
        let target = reference("tags", name)?;
        let [(_, someone), (_, email)] = FALLBACK_IDENTITY;
        let tagger = self.git(runner, &["var", "GIT_COMMITTER_IDENT"], "").await.unwrap_or_else(|_| {
            let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            format!("{someone} <{email}> {now} +0000")
        });
        let message = text::plain(message);
        let tag = format!("object {}\ntype commit\ntag {name}\ntagger {tagger}\n\n{message}\n", id(commit)?);
        self.push(&self.git(runner, &["mktag"], &tag).await?, &target, runner).await
    }

    async fn push(&self, object: &str, target: &str, runner: ProgramRunner<'_>) -> Result<()> {
        let options = ["push", "--no-follow-tags", "--recurse-submodules=no", "--no-force"];
        let refspec = format!("{object}:{target}");
        self.git(runner, &[&options[..], &[&self.name, &refspec]].concat(), "").await.map(drop)
    }

    /// Makes the folder a repository of its own with just this commit.
    pub async fn check_out(&self, commit: &CommitId, folder: &Path, runner: ProgramRunner<'_>) -> Result<()> {
        let commit = id(commit)?;
        let above = folder.parent().unwrap_or(folder);
        let draft = std::fs::create_dir_all(above).and_then(|()| tempfile::tempdir_in(above)).at(above)?;
        let format = self.git(runner, &["rev-parse", "--show-object-format"], "").await?;
        let source = self.checkout.top().to_string_lossy();
        git(runner, draft.path(), &["init", "-q", "--template=", "--object-format", &format], "").await?;
        git(runner, draft.path(), &["config", "protocol.version", "2"], "").await?;
        git(runner, draft.path(), &["fetch", "-q", "--no-tags", "--depth=1", &source, &commit], "").await?;
        // A hook at a relative path would be the commit's own.
        git(runner, draft.path(), &["config", "core.hooksPath", "/dev/null"], "").await?;
        git(runner, draft.path(), &["checkout", "-q", "--detach", &commit], "").await?;
        std::fs::rename(draft.path(), folder).at(folder)
    }
}

fn entries(listing: &str) -> impl Iterator<Item = (CommitId, &str)> {
    let pairs = listing.lines().filter_map(|line| line.split_once('\t'));
    pairs.map(|(commit, name)| (CommitId::new(commit), name))
}

/// Over HTTP, even the user's name can be a token.
fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rfind('@').filter(|&at| scheme != "ssh" || authority[..at].contains(':')) {
        Some(at) => format!("{scheme}://{}", &rest[at + 1..]),
        None => url.into(),
    }
}

/// What the user's SSH configuration makes of a name. It connects to nothing.
async fn ssh_host_name(alias: &str, runner: ProgramRunner<'_>) -> Option<String> {
    let settings = runner.run("ssh", ["-G", alias], Path::new("/"), "").await.ok()?.success("ssh").ok()?;
    settings.lines().find_map(|line| line.strip_prefix("hostname ")).map(String::from)
}

fn host_and_path(url: &str) -> Option<(&str, &str)> {
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_once(':').filter(|(host, _)| !host.contains('/'))?,
    };
    let host = authority
        .rsplit('@')
        .next()?
        .split(':')
        .next()
        .filter(|host| !host.is_empty() && !host.starts_with('-'))?;
    let path = path.trim_matches('/').trim_end_matches(".git");
    (path.split('/').count() == 2).then_some((host, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_repository_and_loses_its_credentials() {
        for url in [
            "git@forge.example:o/r.git",
            "ssh://git@forge.example:443/o/r",
            "https://token@forge.example/o/r.git/",
            "https://me:p@ss@forge.example/o/r",
        ] {
            let public = without_credentials(url);
            assert_eq!(host_and_path(&public), Some(("forge.example", "o/r")));
            assert!(!public.contains("token") && !public.contains("p@ss"), "{public}");
        }
        assert!(
            ["/srv/o/r.git", "../r", "file:///o/r", "https://host/a/b/c", "git@-oX:o/r"]
                .iter()
                .all(|url| host_and_path(url).is_none())
        );
    }
}
