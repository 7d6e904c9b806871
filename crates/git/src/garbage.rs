//! Freeing what nothing in a repository needs. Git's own `gc` knows neither a task's records nor LFS objects,
//! and stops at the gaps of a partial clone.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenon_types::CommitId;

use crate::error::{Result, is_id};
use crate::run::lossy;
use crate::user_refs::{Refs, is_users, parse_refs};
use crate::{Repo, disk, lfs};

/// A younger object may belong to a commit that is about to be recorded.
const GRACE: Duration = Duration::from_secs(60 * 60);

/// What a repository is to keep, beside all that its other refs reach.
#[derive(Clone)]
pub struct Retention {
    /// The full names of the refs that go.
    pub dropped: BTreeSet<String>,
    /// Those that are no objects of the repository are passed over.
    pub commits: BTreeSet<String>,
}

impl Repo {
    /// Its refs by their full names, but for the copies of the user's.
    pub async fn own_refs(&self) -> Result<BTreeMap<String, CommitId>> {
        self.work(|repo| {
            let own = repo.all_refs()?.into_iter().filter(|(name, _)| !is_users(name));
            Ok(own.map(|(name, id)| (lossy(name), CommitId::new(id))).collect())
        })
        .await
    }

    /// The bytes that [`Self::free_garbage`] would free.
    pub async fn measure_garbage(&self, retention: Retention) -> Result<u64> {
        self.work(move |repo| Ok(repo.garbage(&retention)?.values().sum())).await
    }

    /// Gives the bytes that it freed. The repository must have no worktree, whose index it would not spare.
    pub async fn free_garbage(&self, retention: Retention) -> Result<u64> {
        self.work_alone(move |repo| {
            let lock = repo.lock("import")?;
            let garbage = repo.garbage(&retention)?;
            // The refs go first, so that none is left without its objects.
            let deletions: String = retention.dropped.iter().map(|it| format!("delete {it}\n")).collect();
            if !deletions.is_empty() {
                let locks = retention.dropped.iter().map(String::as_str).chain(["packed-refs"]);
                for name in locks {
                    disk::erase(&repo.dir.join(format!("{name}.lock")))?;
                }
                repo.git().holding(&lock).run("update-ref --stdin").input(deletions).done()?;
            }
            garbage.keys().try_for_each(|path| disk::erase(path))?;
            Ok(garbage.values().sum())
        })
        .await
    }

    fn all_refs(&self) -> Result<Refs> {
        Ok(parse_refs(&self.git().run("for-each-ref").arg("--format=%(objectname) %(refname)").bytes()?))
    }

    /// The loose objects and LFS objects that nothing reaches, with their sizes. Packs hold only the user's
    /// own history.
    fn garbage(&self, retention: &Retention) -> Result<BTreeMap<PathBuf, u64>> {
        let refs = self.all_refs()?;
        let kept = refs.iter().filter(|(name, _)| !retention.dropped.contains(&lossy(name)));
        let roots = kept.map(|(_, id)| id).chain(retention.commits.iter().filter(|id| is_id(id)));
        let roots: String = roots.flat_map(|id| [id, "\n"]).collect();
        let git = self.git().run("rev-list --objects --no-object-names --ignore-missing --missing=allow-any");
        let reached = git.arg("--stdin").input(roots.clone()).text()?;
        let reached: HashSet<_> = reached.lines().collect();
        let objects = self.dir.join("objects");
        let mut files = files_below(&objects);
        files.retain(|(path, _)| {
            let id = path.strip_prefix(&objects).unwrap_or(path).to_string_lossy().replace('/', "");
            is_id(&id) && !reached.contains(&*id)
        });
        let storage = self.lfs_storage();
        if storage.exists() {
            let pointers = lfs::pointers(|| self.git(), &[], &roots)?;
            let needed: HashSet<_> = pointers.iter().map(|pointer| pointer.path_in(&storage)).collect();
            files.extend(files_below(&storage).into_iter().filter(|(path, _)| !needed.contains(path)));
        }
        let old = files.into_iter().filter(|(_, data)| is_past_grace(data));
        Ok(old.map(|(path, data)| (path, data.blocks() * 512)).collect())
    }
}

/// Whether whatever wrote it has long ended.
pub fn is_past_grace(data: &Metadata) -> bool {
    data.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
}

/// The bytes that the files in a folder take, as far as they can be read. It blocks.
pub fn disk_usage(folder: &Path) -> u64 {
    files_below(folder).iter().map(|(_, data)| data.blocks() * 512).sum()
}

/// It follows no link.
fn files_below(top: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut files = Vec::new();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(data) if data.is_dir() => folders.push(entry.path()),
                Ok(data) => files.push((entry.path(), data)),
                Err(_) => {}
            }
        }
    }
    files
}
