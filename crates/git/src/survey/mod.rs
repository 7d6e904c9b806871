//! How a user's folder and its repository stand, for the start of a session.
//!
//! It reads Git's files itself. `git status` would run the filters and the monitor that the repository's
//! settings name, and two starts of Git take as long as Tenon's whole launch. All its work is bounded.

mod head;
mod objects;
mod scan;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tenon_sandbox::WorkTree;

pub use self::head::Head;
use self::objects::Objects;
pub use self::scan::Difference;
use self::scan::{Index, Scan};

/// Its paths are absolute.
#[derive(Debug, Default)]
pub struct Survey {
    /// What the folder holds and no rule ignores, in order, and whether each is a folder.
    pub entries: Vec<(PathBuf, bool)>,
    /// `None` outside a repository.
    pub head: Option<Head>,
    /// How the folder differs from `HEAD`. `None` also where finding that out would take long.
    pub differences: Option<BTreeMap<PathBuf, Difference>>,
}

impl Survey {
    /// `repository` holds the folder. `excludes` gives the user's own ignore rules, if they are needed. It blocks.
    pub fn of(folder: &Path, repository: Option<&WorkTree>, excludes: &dyn Fn() -> Vec<u8>) -> Self {
        let in_repository = repository.and_then(|repository| {
            let inner = folder.strip_prefix(&repository.top).ok()?.as_os_str().as_bytes();
            let objects = Objects::of(&repository.common);
            let (head, tree) = Head::read(repository, &objects)?;
            let index = Index::read(&repository.store);
            let own_excludes = read_start(&repository.common.join("info/exclude"), scan::RULES_LIMIT);
            let mut scan = Scan::down_to(
                &repository.top,
                inner,
                index.as_ref(),
                &own_excludes.unwrap_or_default(),
                excludes,
            )?;
            let entries = scan.entries();
            Some(Self { entries, head: Some(head), differences: scan.differences(&objects, tree) })
        });
        in_repository.unwrap_or_else(|| {
            let scan = Scan::down_to(folder, &[], None, &[], excludes);
            Self { entries: scan.map(|scan| scan.entries()).unwrap_or_default(), ..Self::default() }
        })
    }
}

/// A plain file. It never waits for a pipe.
fn open(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

fn read_start(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
