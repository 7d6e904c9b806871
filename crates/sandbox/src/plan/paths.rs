//! The plan itself, and how rules are added to it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Bound;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use crate::files::existing;
use crate::{Access, Policy};

const MOST_LINKS: usize = 40;

pub struct Rule {
    pub access: Access,
    /// Where there are mounts, what is shown in the path's place.
    pub source: Option<PathBuf>,
}

#[derive(Default)]
pub struct Plan {
    /// By real path. The deepest rule above a path decides, and without one it is hidden.
    pub rules: BTreeMap<PathBuf, Rule>,
    /// The links on the way to those paths, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Readable files in a folder that can only be listed.
    pub tracked: Vec<PathBuf>,
    /// The paths whose source is a writable layer over what the user has there.
    pub layered: Vec<PathBuf>,
    pub network: bool,
    /// Variables that point programs to the private folders.
    pub env: Vec<(&'static str, OsString)>,
    /// The project's folders. A link in one may be a command's work, so it opens nothing.
    folders: Vec<PathBuf>,
    /// The real paths of what stays hidden.
    pub(super) private: Vec<PathBuf>,
}

impl Plan {
    /// It has no rule yet.
    pub(super) fn empty(policy: &Policy) -> Self {
        let mut plan = Self { folders: policy.folders.clone(), network: policy.network, ..Self::default() };
        plan.private =
            policy.private.iter().filter_map(|path| plan.find_private(path, policy.write)).collect();
        plan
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

    pub(super) fn is_replaced(&self, path: &Path) -> bool {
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
        let mut real = PathBuf::new();
        let mut rest = path.to_owned();
        let mut links = Vec::new();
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
