//! Decides which paths commands can reach. Mounts and Landlock then enforce it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use super::{Plan, builds, covers, existing, homes, lodging, toolchains};
use crate::{Access, Level};

const MOST_LINKS: usize = 40;
const DEVICES: &[&str] = &["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
];

pub struct Rule {
    pub access: Access,
    /// At level `full`, what is shown in the path's place.
    pub source: Option<PathBuf>,
}

#[derive(Default)]
pub struct View {
    /// By real path. The deepest rule above a path decides, and without one it is hidden.
    pub rules: BTreeMap<PathBuf, Rule>,
    /// The links on the way to those paths, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Readable files in a folder that can only be listed.
    pub tracked: Vec<PathBuf>,
    /// Variables that point programs to the private folders.
    pub env: Vec<(&'static str, OsString)>,
    /// The project's folders. A link in one may be a command's work, so it opens nothing.
    folders: Vec<PathBuf>,
    private: Vec<PathBuf>,
}

impl View {
    /// Of two rules for one path, the later wins.
    pub fn new(plan: &Plan) -> io::Result<Self> {
        let Plan { policy, level, scratch, .. } = *plan;
        let mut view = Self { folders: policy.folders.clone(), ..Self::default() };
        view.private =
            policy.private.iter().filter_map(|path| view.find_private(path, policy.write)).collect();
        toolchains::SYSTEM.iter().for_each(|path| view.show(path.as_ref()));
        let home = homes::home().and_then(|home| view.resolve(&home));
        if let Some(home) = home.as_ref().filter(|home| home.parent().is_some() && !view.is_in_project(home))
        {
            view.set(home, Access::Hidden);
        }
        for folder in &policy.folders {
            view.set(folder, if policy.write { Access::Write } else { Access::Read });
        }
        homes::add(&mut view, plan, home.as_deref())?;
        builds::add(&mut view, plan, home.as_deref())?;
        let denied =
            policy.denied.iter().filter(|path| !path.is_symlink() && (level == Level::Full || !policy.write));
        let closed: Vec<PathBuf> = denied.chain(&view.private).cloned().collect();
        closed.iter().for_each(|path| view.hide(path));
        plan.repositories.add_to(&mut view, policy, level);
        for path in policy.read.iter().filter_map(|path| view.resolve(path)).collect::<Vec<_>>() {
            if !closed.contains(&path) && (view.access(&path) < Access::Read || view.is_replaced(&path)) {
                view.set(&path, Access::Read);
            }
        }
        covers::show_tracked(&mut view, plan)?;
        if let Some(lodging) = &policy.lodging {
            lodging::add(&mut view, lodging);
        }
        view.tracked = std::mem::take(&mut view.tracked)
            .into_iter()
            .filter(|file| view.access(file) == Access::List)
            .collect();
        let temporary = scratch.folder("tmp")?;
        view.set(&temporary, Access::Write);
        view.env.extend(["TMPDIR", "TMP", "TEMP"].map(|name| (name, temporary.clone().into())));
        view.set("/proc".as_ref(), Access::Read);
        for device in DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
            view.set(device, Access::Write);
        }
        if level == Level::Full {
            view.pin_the_ways_to_hidden_paths(&policy.denied);
            view.add_mounts(&temporary)?;
        }
        Ok(view)
    }

    /// What only a file system of its own can give.
    fn add_mounts(&mut self, temporary: &Path) -> io::Result<()> {
        ["/dev/pts", "/dev/shm"].iter().for_each(|path| self.set(path.as_ref(), Access::Write));
        self.links.extend(DEVICE_LINKS.iter().map(|(link, target)| (link.into(), target.into())));
        let shared = Path::new("/tmp");
        // Landlock's rule for a writable `/tmp` would also open what is only to be listed below it.
        if self.access(shared) != Access::Hidden
            || self.below(shared).any(|(_, rule)| rule.access == Access::List)
        {
            return Ok(());
        }
        // The way to a project under `/tmp` is read-only, so that no write beside it seems to work.
        let ways: Vec<PathBuf> =
            self.below(shared).map(|(path, _)| path.components().take(3).collect()).collect();
        for way in ways.iter().filter(|way| way.is_dir()) {
            let rule = self.rules.entry(way.clone()).or_insert(Rule { access: Access::Hidden, source: None });
            if rule.access == Access::Hidden {
                std::fs::create_dir_all(temporary.join(way.file_name().unwrap_or_default()))?;
            }
        }
        self.replace(shared, Access::Write, temporary.into());
        Ok(())
    }

    /// A mount point cannot be renamed. Else a hidden path could be moved to where the next sandbox
    /// shows it, and another file be put in its place.
    fn pin_the_ways_to_hidden_paths(&mut self, denied: &[PathBuf]) {
        // Denied files lie among the sources, where a mount would make `git mv` fail.
        let hidden =
            self.rules.iter().filter(|(path, rule)| rule.access == Access::Hidden && !denied.contains(path));
        let hidden = hidden.flat_map(|(path, _)| path.ancestors().skip(1));
        let is_loose = |way: &&Path| self.access(way) == Access::Write && self.is_in_project(way);
        for way in hidden.filter(is_loose).map(Path::to_owned).collect::<Vec<_>>() {
            self.set(&way, Access::Write);
        }
    }

    /// A missing folder that a command could make and fill is made now, so that it can be hidden.
    fn find_private(&self, path: &Path, writable: bool) -> Option<PathBuf> {
        if writable && self.is_in_project(path) && path.extension().is_none() {
            let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        }
        existing(path)
    }

    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Hidden, |rule| rule.access)
    }

    fn rule_for(&self, path: &Path) -> Option<&Rule> {
        path.ancestors().find_map(|above| self.rules.get(above))
    }

    fn is_replaced(&self, path: &Path) -> bool {
        self.rule_for(path).is_some_and(|rule| rule.source.is_some())
    }

    /// The rules strictly below a path.
    pub fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Rule)> {
        let later = self.rules.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.take_while(move |(other, _)| other.starts_with(path))
    }

    pub fn is_in_project(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    pub fn set(&mut self, path: &Path, access: Access) {
        self.rules.insert(path.into(), Rule { access, source: None });
    }

    pub fn replace(&mut self, path: &Path, access: Access, source: PathBuf) {
        self.rules.insert(path.into(), Rule { access, source: Some(source) });
    }

    /// Makes a path readable, if it exists and is neither private nor the project's.
    pub fn show(&mut self, path: &Path) {
        if let Some(path) = self.resolve_outside(path)
            && (self.access(&path) < Access::Read || self.is_replaced(&path))
        {
            self.set(&path, Access::Read);
        }
    }

    pub fn hide(&mut self, path: &Path) {
        if let Some(path) = existing(path) {
            self.set(&path, Access::Hidden);
        }
    }

    /// [`Self::resolve`], for what is shown without the user's asking.
    pub fn resolve_outside(&mut self, path: &Path) -> Option<PathBuf> {
        let path = self.resolve(path)?;
        (!self.is_in_project(&path) && !self.private.iter().any(|private| path.starts_with(private)))
            .then_some(path)
    }

    /// The real path of something that exists. It notes the links on the way.
    pub fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), Vec::new());
        if !path.is_absolute() || !path.exists() {
            return None;
        }
        while let Some(part) = rest.components().next() {
            let mut after = rest.components().skip(1).collect::<PathBuf>();
            if part == Component::ParentDir {
                real.pop();
            } else {
                real.push(part);
            }
            if let Ok(target) = real.read_link() {
                if links.len() == MOST_LINKS || self.is_in_project(&real) {
                    return None;
                }
                after = target.join(after);
                links.push((real.clone(), target));
                real.pop();
            }
            rest = after;
        }
        self.links.extend(links);
        // A report cannot carry other names.
        real.to_str().is_some().then(|| real.components().collect())
    }
}
