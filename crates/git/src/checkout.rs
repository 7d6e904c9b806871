//! The user's repository.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tenon_types::Fault;

use crate::disk::os;
use crate::error::{At, Result, code};
use crate::run::{FALLBACK_IDENTITY, Git, blocking, fields, lossy};

/// The user's repository. Its files, index, current branch and stash are never touched, except by
/// a [`MergeTarget`](crate::MergeTarget).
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
        blocking(move || {
            Ok(!this.git().run("status --porcelain --untracked-files=normal").limit(1).bytes()?.is_empty())
        })
        .await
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
        self.git_with(env::vars_os()).without_hooks()
    }

    /// With this as the whole environment, and with the user's hooks.
    pub(crate) fn git_with<'a, T: AsRef<OsStr>>(&self, env: impl IntoIterator<Item = (T, T)>) -> Git<'a> {
        Git::user(&self.top, env).arg("--git-dir").arg(&self.git_dir).work_tree(&self.top)
    }

    pub(crate) fn git_dir(&self) -> &Path {
        &self.git_dir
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
