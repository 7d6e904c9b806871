//! Tenon's own repository of a project.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_types::{CommitId, Digest, Secrets, text};
use tokio::sync::Semaphore;

use crate::checkout::Checkout;
use crate::disk::{self, split};
use crate::error::{At, Result, failed, id, is_id, reference};
use crate::lfs;
use crate::run::{FALLBACK_IDENTITY, Git, blocking, fields, lossy};

/// The file in the repository that lists the names of the storing filters.
pub(crate) const FILTERS: &str = "info/filters";
/// How many operations, each with one Git process at a time, a [`Repo`] and its clones run at once.
const AT_ONCE: usize = 8;

/// Tenon's own bare repository for one project. Keep one and clone it: clones share a bound on processes.
#[derive(Clone, Debug)]
pub struct Repo {
    pub(crate) dir: Arc<Path>,
    slots: Arc<Semaphore>,
    pub(crate) secrets: Arc<Secrets>,
    /// One that calls [`crate::run_if_lfs_filter`].
    pub(crate) program: Option<Arc<Path>>,
    /// The top of the user's checkout.
    pub(crate) checkout: Option<Arc<Path>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl Repo {
    /// Creates the repository if it is absent, without history, and takes over the user's current identity,
    /// excludes and line-ending settings.
    pub async fn open(dir: &Path, from: &Checkout) -> Result<Self> {
        let repo = Self::existing(dir);
        let from = from.clone();
        repo.work(move |repo| repo.create(&from).and_then(|()| repo.adopt_settings(&from))).await?;
        Ok(repo)
    }

    /// A handle that does not need the user's checkout.
    pub fn existing(dir: &Path) -> Self {
        let slots = Arc::new(Semaphore::new(AT_ONCE));
        Self {
            dir: disk::absolute(dir).into(),
            slots,
            secrets: Arc::default(),
            program: None,
            checkout: None,
        }
    }

    /// This repository, whose worktrees have the content of LFS files and commit new content as LFS. The
    /// program must call [`crate::run_if_lfs_filter`]. Without one, they are like the files of any other filter.
    #[must_use]
    pub fn with_lfs_filter(self, program: &Path) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// This repository, with secrets that its commits and those of its worktrees must not hold.
    #[must_use]
    pub fn keeping_out(&self, secrets: Arc<Secrets>) -> Self {
        Self { secrets, ..self.clone() }
    }

    /// This repository, whose saves may look into the submodules of the user's checkout at this path.
    #[must_use]
    pub fn beside(self, checkout: &Path) -> Self {
        Self { checkout: Some(checkout.into()), ..self }
    }

    pub async fn head(&self, branch: &str) -> Result<Option<CommitId>> {
        let branch = reference("heads", branch)?;
        self.work(move |repo| Ok(repo.git().resolve(&branch)?.map(CommitId::new))).await
    }

    /// Keeps a commit under `refs/rescue/`, and gives the ref.
    pub async fn keep(&self, name: &str, commit: &CommitId) -> Result<String> {
        let commit = id(commit)?;
        let name = reference("rescue", &format!("{name}-{}", tenon_types::text::head(&commit, 12)))?;
        self.work(move |repo| repo.set_ref(&repo.lock("keep")?, &name, &commit, None).map(|()| name)).await
    }

    /// A commit contains itself.
    pub async fn contains(&self, ancestor: &CommitId, descendant: &CommitId) -> Result<bool> {
        let ends = [id(ancestor)?, id(descendant)?];
        self.work(move |repo| repo.git().contains(&ends[0], &ends[1])).await
    }

    /// The id of the commit's tree.
    pub async fn tree(&self, commit: &CommitId) -> Result<String> {
        let tree = format!("{}^{{tree}}", id(commit)?);
        self.work(move |repo| repo.git().run("rev-parse").arg(tree).text()).await
    }

    /// A renamed file is one deleted and one added.
    pub async fn changes(&self, from: &CommitId, to: &CommitId) -> Result<Vec<FileChange>> {
        let ends = [id(from)?, id(to)?];
        self.work(move |repo| {
            let listing = repo.git().run("diff-tree -r -z --name-status --no-renames").args(ends).bytes()?;
            let mut fields = fields(&listing);
            let next = || {
                let kind = match fields.next()? {
                    b"A" => ChangeKind::Added,
                    b"D" => ChangeKind::Deleted,
                    _ => ChangeKind::Modified,
                };
                Some(FileChange { path: lossy(fields.next()?), kind })
            };
            Ok(std::iter::from_fn(next).collect())
        })
        .await
    }

    /// A patch of at most `limit` bytes, if that holds the note which says that it was cut.
    pub async fn diff(&self, from: &CommitId, to: &CommitId, limit: usize) -> Result<String> {
        let ends = [id(from)?, id(to)?];
        self.work(move |repo| {
            let git = repo.git().config("core.quotePath=false").limit(limit);
            let output =
                git.run("diff-tree -p -M --no-ext-diff --no-textconv").args(ends).output()?.success()?;
            let patch = lossy(&output.bytes);
            let total = output.total.max(patch.len() as u64);
            if total <= limit as u64 {
                return Ok(patch);
            }
            let note = format!("\n[… the diff is cut here; it has {total} bytes …]\n");
            Ok(format!("{}{note}", text::head(&patch, limit.saturating_sub(note.len()))))
        })
        .await
    }

    /// The first `limit` bytes of a file, or `None` if the commit has no file at the path.
    pub async fn file(&self, commit: &CommitId, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let commit = id(commit)?;
        let parts: Vec<_> = path.split('/').filter(|part| *part != ".").collect();
        if parts.is_empty() || parts.iter().any(|part| matches!(*part, "" | "..") || part.contains('\0')) {
            return Ok(None);
        }
        let path = parts.join("/");
        self.work(move |repo| {
            let git = repo.git().arg("--literal-pathspecs");
            let entry = git.run("ls-tree").args([&commit, "--", &path]).text()?;
            match entry.split_whitespace().collect::<Vec<_>>()[..] {
                [_, "blob", blob, ..] => {
                    repo.git().run("cat-file blob").arg(blob).limit(limit).bytes().map(Some)
                }
                _ => Ok(None),
            }
        })
        .await
    }

    /// Changes exactly when a file with one of these names does, at any depth and in submodules too.
    pub async fn fingerprint(&self, commit: &CommitId, names: &[&str]) -> Result<String> {
        let commit = id(commit)?;
        let names: Vec<Vec<u8>> = names.iter().map(|&name| name.into()).collect();
        self.work(move |repo| {
            let mut named = Vec::new();
            for (path, entry) in repo.content(&commit)?.files {
                if names.iter().any(|name| name == split(&path).1) {
                    named.extend(path);
                    named.extend(format!("\0{:o} {}\0", entry.mode, entry.id).bytes());
                }
            }
            Ok(Digest::of(named).to_string())
        })
        .await
    }

    pub(crate) async fn work<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.work_in(1, job).await
    }

    /// The same, while no other operation of this handle or its clones runs.
    pub(crate) async fn work_alone<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.work_in(AT_ONCE as u32, job).await
    }

    async fn work_in<T: Send + 'static>(
        &self,
        slots: u32,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.slots.clone().acquire_many_owned(slots).await;
        let slot = slot.map_err(|error| failed(error.to_string()))?;
        let repo = self.clone();
        blocking(move || {
            let _slot = slot;
            job(&repo)
        })
        .await
    }

    pub(crate) fn git<'a>(&self) -> Git<'a> {
        let mut attributes = OsString::from("core.attributesFile=");
        attributes.push(self.dir.join("info/global-attributes"));
        Git::own(&self.dir).config(attributes)
    }

    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        disk::lock(&self.dir.join("locks").join(name))
    }

    /// Sets a ref that `lock` covers, so that a lock file of Git's on it can only be left from a kill.
    /// An empty `old` means that it must be new.
    pub(crate) fn set_ref(&self, lock: &File, name: &str, new: &str, old: Option<&str>) -> Result<()> {
        let path = self.dir.join(name);
        let draft = self.dir.join(format!("{name}.lock"));
        disk::erase(&draft)?;
        // Moving a loose ref takes no process. These are Git's own steps: lock, compare, sync, rename.
        let mut file = old.and_then(|_| File::create_new(&draft).ok());
        if let Some(file) = file.take_if(|_| self.loose_ref(name).as_deref() == old) {
            (&file).write_all(format!("{new}\n").as_bytes()).and_then(|()| file.sync_all()).at(&draft)?;
            disk::rename(&draft, &path).at(&path)?;
        } else {
            file.map_or(Ok(()), |_| disk::erase(&draft))?;
            self.git().holding(lock).run("update-ref").args([name, new]).args(old).done()?;
        }
        // Git syncs the file, but not the rename that puts it in place.
        path.parent().filter(|folder| folder.exists()).map_or(Ok(()), disk::sync)
    }

    /// A ref that has a file of its own. Nothing packs Tenon's own refs, unless a person does.
    pub(crate) fn loose_ref(&self, name: &str) -> Option<String> {
        Some(lossy(fs::read(self.dir.join(name)).ok()?.trim_ascii())).filter(|text| is_id(text))
    }

    fn create(&self, from: &Checkout) -> Result<()> {
        if self.dir.join("HEAD").exists() {
            return Ok(());
        }
        let parent = self.dir.parent().unwrap_or(&self.dir);
        fs::create_dir_all(parent).at(parent)?;
        let draft = tempfile::Builder::new().prefix(".new").tempdir_in(parent).at(parent)?;
        let format = from.git().run("rev-parse --show-object-format").text()?;
        Git::own(draft.path()).run("init -q --bare --template= --object-format").arg(format).done()?;
        for folder in ["info", "locks", "worktrees"].map(|name| draft.path().join(name)) {
            fs::create_dir_all(&folder).at(&folder)?;
        }
        let config = draft.path().join("config");
        let settings = [fs::read(&config).at(&config)?, b"[include]\n\tpath = settings\n".into()];
        disk::sync(&draft.path().join("HEAD"))?;
        disk::record(&config, settings.concat())?;
        match disk::rename(draft.path(), &self.dir) {
            Err(_) if self.dir.join("HEAD").exists() => Ok(()),
            renamed => renamed.at(&self.dir).and_then(|()| disk::sync(parent)),
        }
    }

    pub(crate) fn adopt_settings(&self, from: &Checkout) -> Result<()> {
        let _lock = self.lock("settings")?;
        let config = from.config()?;
        let mut settings = String::new();
        let mut set = |key: &str, value: &str| {
            let (section, name) = key.split_once('.').unwrap_or_default();
            let value = text::line(&text::plain(value), 1000).replace('\\', "\\\\").replace('"', "\\\"");
            settings += &format!("[{section}]\n\t{name} = \"{value}\"\n");
        };
        for (key, fallback) in FALLBACK_IDENTITY {
            let from_env = std::env::var(format!("GIT_AUTHOR_{}", key.to_uppercase())).ok();
            let key = format!("user.{key}");
            let value = from_env.as_ref().or(config.get(&key)).filter(|value| !value.trim().is_empty());
            set(&key, value.map_or(fallback, |value| value));
        }
        for key in ["core.autocrlf", "core.eol"] {
            if let Some(value) = config.get(key) {
                set(key, value);
            }
        }
        set("gc.auto", "0");
        // The user may have it in their repository's own settings, which agents do not get.
        let has_lfs = config.keys().any(|key| key.starts_with("filter.lfs."));
        if has_lfs {
            settings += "[filter \"lfs\"]\n\tprocess = git-lfs filter-process\n";
        }
        let extensions = config.keys().map(String::as_str).filter(|key| key.starts_with("lfs.extension."));
        let obstacles = extensions.chain((!has_lfs).then_some("no filter"));
        // A file of rules that cannot be read counts as empty, as it does for Git.
        let rules = |file: Option<PathBuf>| {
            let bytes = file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
            [bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes), b"\n"].concat()
        };
        let excludes =
            [from.global_file("core.excludesFile", "ignore")?, Some(from.git_path("info/exclude")?)];
        let wanted = [
            ("settings", settings.into_bytes()),
            ("info/exclude", excludes.map(rules).concat()),
            ("info/attributes", rules(Some(from.git_path("info/attributes")?))),
            ("info/global-attributes", rules(from.global_file("core.attributesFile", "attributes")?)),
            (FILTERS, storing_filters(&config).into_bytes()),
            (lfs::OBSTACLES, obstacles.flat_map(|key| key.bytes().chain([0])).collect()),
        ];
        for (name, content) in wanted {
            let path = self.dir.join(name);
            if disk::read(&path)?.as_ref() != Some(&content) {
                disk::record(&path, content)?;
            }
        }
        Ok(())
    }
}

/// The names of the filters that store a file in another form than the user works with.
fn storing_filters(config: &BTreeMap<String, String>) -> String {
    let names = config.iter().filter_map(|(key, command)| {
        let (name, step) = key.strip_prefix("filter.")?.rsplit_once('.')?;
        (matches!(step, "smudge" | "process") && command != "cat").then_some(name)
    });
    names.chain(["lfs"]).flat_map(|name| [name, "\0"]).collect()
}
