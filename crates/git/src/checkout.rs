//! The user's repository.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use tenon_types::{CommitId, Fault};

use crate::disk::os;
use crate::error::{At, Result, code, listed, reference};
use crate::run::{FALLBACK_IDENTITY, Git, blocking, fields, lossy};

/// The user's repository. Its files, index, current branch and stash are never touched, except by
/// [`merge`](Self::merge).
#[derive(Clone, Debug)]
pub struct Checkout {
    top: PathBuf,
    git_dir: PathBuf,
}

impl Checkout {
    /// From any folder in it.
    pub async fn find(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        blocking(move || {
            require_plain_settings()?;
            Self::at(&path).and_then(|checkout| checkout.head().map(|_| checkout))
        })
        .await
    }

    /// The canonical path of the top folder.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Untracked files count.
    pub async fn is_dirty(&self) -> Result<bool> {
        let this = self.clone();
        blocking(move || dirty(this.git())).await
    }

    /// Merges the branch into a clean checkout, with the user's hooks and `env` as the whole environment.
    /// A conflict or a refusal leaves all as it was. The commit is not signed, since that may prompt.
    pub async fn merge(&self, branch: &str, env: &[(String, String)]) -> Result<CommitId> {
        let this = self.clone();
        let env = env.to_vec();
        let name = branch.to_owned();
        let branch = reference("heads", branch)?;
        blocking(move || {
            let git = || this.located(Git::user(&this.top, env.iter().cloned()));
            let states = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
            if dirty(git())? || states.iter().any(|state| this.git_dir.join(state).exists()) {
                let message =
                    format!("{:?} has uncommitted changes, or an unfinished merge or rebase", this.top);
                return Err(Fault::new(code::CHECKOUT_DIRTY, message)
                    .hint(format!("Commit or stash your work, and try again or run `git merge {name}`.")));
            }
            let overwritten = this.ignored_in_the_way(&branch)?;
            if !overwritten.is_empty() {
                let message =
                    format!("The merge would overwrite your ignored files {}", listed(&overwritten));
                return Err(Fault::new(code::CHECKOUT_DIRTY, message).hint("Move them away, and try again."));
            }
            let output = Self::with_identity(git)?
                .run("merge --no-edit --no-gpg-sign --commit --no-squash --no-autostash")
                .args(["--no-rerere-autoupdate", "-m", &format!("Merge branch '{name}'"), &branch])
                .output();
            if output.as_ref().is_ok_and(|output| output.code == Some(0)) {
                return this.head().map(CommitId::new);
            }
            let conflicts = git().run("diff-files -z --name-only --diff-filter=U").bytes()?;
            let conflicts: Vec<_> = fields(&conflicts).map(lossy).collect();
            if this.git_dir.join("MERGE_HEAD").exists() {
                // The first spares what was edited meanwhile, but gives up if a hook changed a merged file.
                let undo = |how| git().without_hooks().run("reset -q").arg(how).done();
                undo("--merge").or_else(|_| undo("--hard"))?;
            }
            let output = output?;
            let fault = match conflicts[..] {
                [] => Fault::new(code::MERGE_REFUSED, format!("The merge was refused: {}", output.reason())),
                _ => {
                    Fault::new(code::MERGE_CONFLICT, format!("The merge conflicts in {}", listed(&conflicts)))
                }
            };
            Err(fault.hint(format!("Your checkout is as it was. Run `git merge {name}` to merge by hand.")))
        })
        .await
    }

    /// The untracked files that a merge would replace. Git does so without a word if they are ignored.
    fn ignored_in_the_way(&self, branch: &str) -> Result<Vec<String>> {
        let diff = || self.git().run("diff-tree -r -z --name-only --no-renames");
        let Some(base) = self.git().run("merge-base HEAD").arg(branch).answer()? else {
            return Ok(Vec::new());
        };
        let changed = diff().args([&base, branch]).bytes()?;
        let changed: BTreeSet<_> = fields(&changed).collect();
        let added = diff().args(["--diff-filter=A", "HEAD", branch]).bytes()?;
        let exists = |path| self.top.join(os(path)).symlink_metadata().is_ok_and(|data| !data.is_dir());
        Ok(fields(&added).filter(|path| changed.contains(path) && exists(path)).map(lossy).collect())
    }

    pub(crate) fn at(path: &Path) -> Result<Self> {
        let ask = |what| {
            let output = Git::user(path, env::vars_os()).run("rev-parse").arg(what).output()?;
            if output.code != Some(0) {
                let message = format!("{path:?} is not in a Git checkout ({})", output.reason());
                return Err(Fault::new(code::NOT_A_REPOSITORY, message)
                    .hint("Go to your project's repository, or make one with `git init` and commit."));
            }
            printed_path(&output.bytes).canonicalize().at(path)
        };
        Ok(Self { top: ask("--show-toplevel")?, git_dir: ask("--absolute-git-dir")? })
    }

    pub(crate) fn git<'a>(&self) -> Git<'a> {
        self.located(Git::user(&self.top, env::vars_os())).without_hooks()
    }

    fn located<'a>(&self, git: Git<'a>) -> Git<'a> {
        git.arg("--git-dir").arg(&self.git_dir).work_tree(&self.top)
    }

    pub(crate) fn head(&self) -> Result<String> {
        self.git().resolve("HEAD^{commit}")?.ok_or_else(|| {
            Fault::new(code::NO_COMMIT, format!("The repository {:?} has no commit yet", self.top))
                .hint("Make the first one with `git add -A && git commit`.")
        })
    }

    pub(crate) fn git_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.top.join(printed_path(&self.git().run("rev-parse --git-path").arg(name).bytes()?)))
    }

    pub(crate) fn config(&self) -> Result<BTreeMap<String, String>> {
        settings(self.git())
    }

    /// The file that a setting names, or else the one in Git's folder of the user's configuration.
    pub(crate) fn global_file(&self, key: &str, default: &str) -> Result<Option<PathBuf>> {
        let set = self.git().run("config --type=path --get").arg(key).answer()?;
        Ok(set.map(|path| self.top.join(path)).or_else(|| in_settings_folder(default)))
    }

    /// A command with a stand-in for each part of the identity that the configuration lacks.
    pub(crate) fn with_identity<'a>(git: impl Fn() -> Git<'a>) -> Result<Git<'a>> {
        let config = settings(git())?;
        let lacking = FALLBACK_IDENTITY.into_iter().filter(|(key, _)| {
            config.get(&format!("user.{key}")).is_none_or(|value| value.trim().is_empty())
        });
        Ok(lacking.fold(git(), |git, (key, value)| git.config(format!("user.{key}={value}"))))
    }
}

fn in_settings_folder(name: &str) -> Option<PathBuf> {
    let folder = env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    Some(folder.or_else(|| Some(env::home_dir()?.join(".config")))?.join("git").join(name))
}

/// Git opens the user's own settings whatever they are, and would wait on a pipe or a terminal.
fn require_plain_settings() -> Result<()> {
    let configs = match env::var_os("GIT_CONFIG_GLOBAL") {
        Some(named) => [Some(named.into()), None],
        None => [env::home_dir().map(|home| home.join(".gitconfig")), in_settings_folder("config")],
    };
    let is_special = |file: &PathBuf| {
        file.metadata().is_ok_and(|data| !data.is_file() && !data.is_dir())
            && !file.canonicalize().is_ok_and(|real| real == Path::new("/dev/null"))
    };
    let mut files = configs.into_iter().chain(["ignore", "attributes"].map(in_settings_folder)).flatten();
    files.find(is_special).map_or(Ok(()), |file| {
        Err(Fault::new(code::GIT_FAILED, format!("Git reads {file:?}, which is not a plain file"))
            .hint("Remove it, or put a plain file in its place."))
    })
}

fn dirty(git: Git) -> Result<bool> {
    Ok(!git.run("status --porcelain --untracked-files=normal").limit(1).bytes()?.is_empty())
}

fn settings(git: Git) -> Result<BTreeMap<String, String>> {
    let pair = |field: String| {
        let (key, value) = field.split_once('\n').unwrap_or((&field, "true"));
        (key.into(), value.into())
    };
    Ok(fields(&git.run("config -z --list").bytes()?).map(lossy).map(pair).collect())
}

/// A path that Git printed on a line.
fn printed_path(line: &[u8]) -> PathBuf {
    os(line.strip_suffix(b"\n").unwrap_or(line)).into()
}
