//! The ignore files that apply in a folder.

use std::collections::HashMap;
use std::env;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use rustix::fs::{CWD, OFlags};

use super::lock;
use super::place::{open_dir, open_file, read_whole};

const FILE_LIMIT: usize = 1 << 20;
/// Each rule with a wildcard takes some 16 kB.
const MOST_PATTERNS: usize = 5000;
const CACHED: usize = 64;

/// Compiling rules costs more than searching a small project, so they are kept, by their text.
#[derive(Default)]
pub(crate) struct IgnoreCache {
    compiled: Mutex<HashMap<Vec<u8>, Arc<Gitignore>>>,
    /// The user's own excludes, from Git's settings.
    global: OnceLock<Vec<u8>>,
}

/// The rules of a folder and of those above it, outermost first, each with the length of its folder's path.
#[derive(Clone, Default)]
pub(crate) struct IgnoreRules(Vec<(usize, Arc<Gitignore>)>);

impl IgnoreRules {
    pub fn ignore(&self, path: &Path, is_dir: bool) -> bool {
        let path = path.as_os_str().as_bytes();
        let mut verdicts = self.0.iter().rev().map(|(base, rules)| {
            rules.matched(OsStr::from_bytes(path.get(*base..).unwrap_or_default()), is_dir)
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

impl IgnoreCache {
    /// The rules that `start` inherits: from the top of its repository, or else from `folder`. Whoever asks
    /// for an ignored folder wants to see inside it, so it inherits none.
    pub fn above(&self, start: &Path, folder: &Path) -> IgnoreRules {
        let top = start.ancestors().find(|up| up.join(".git").exists()).unwrap_or(folder);
        let way: Vec<&Path> = start.ancestors().take_while(|up| up.starts_with(top)).collect();
        let mut rules = IgnoreRules::default();
        for pair in way.windows(2).rev() {
            let inner = pair[0];
            let outer = pair[1];
            if let Ok(dir) = open_dir(CWD, outer) {
                let has = |name: &str| outer.join(name).exists();
                rules = self.within(&rules, &dir, outer, has);
            }
            if rules.ignore(inner, true) {
                rules = IgnoreRules::default();
            }
        }
        rules
    }

    /// The rules for the files of a folder at or below `top`. `None` if it is ignored itself, or lies in such a folder.
    pub fn in_folder(&self, folder: &Path, top: &Path) -> Option<IgnoreRules> {
        let outer = match folder.parent().filter(|_| folder != top && folder.starts_with(top)) {
            Some(parent) => self.in_folder(parent, top).filter(|rules| !rules.ignore(folder, true))?,
            None => self.above(folder, top),
        };
        let has = |name: &str| folder.join(name).exists();
        Some(open_dir(CWD, folder).map(|dir| self.within(&outer, &dir, folder, has)).unwrap_or(outer))
    }

    /// The rules inside a folder, which `has` some names. A repository of its own inherits none.
    pub fn within(
        &self,
        outer: &IgnoreRules,
        dir: &OwnedFd,
        path: &Path,
        has: impl Fn(&str) -> bool,
    ) -> IgnoreRules {
        // Later lines overrule earlier ones.
        let mut texts = Vec::new();
        let mut rules = if has(".git") {
            texts.push(self.global.get_or_init(|| global_excludes().unwrap_or_default()).clone());
            let info = open_dir(dir, ".git").and_then(|git| open_dir(git, "info"));
            texts.extend(info.ok().and_then(|info| read(&info, "exclude")));
            IgnoreRules::default()
        } else {
            outer.clone()
        };
        texts.extend(
            [".gitignore", ".ignore"].into_iter().filter(|name| has(name)).filter_map(|name| read(dir, name)),
        );
        if texts.iter().any(|text| !text.is_empty()) {
            rules.0.push((path.join("").as_os_str().len(), self.compile(texts.join(&b'\n'))));
        }
        rules
    }

    fn compile(&self, text: Vec<u8>) -> Arc<Gitignore> {
        if let Some(rules) = lock(&self.compiled).get(&text) {
            return rules.clone();
        }
        let mut builder = GitignoreBuilder::new(".");
        let mut patterns = 0;
        for line in String::from_utf8_lossy(&text).lines() {
            let is_pattern = line.contains(['*', '?', '[']) && !line.starts_with('#');
            patterns += usize::from(is_pattern);
            if is_pattern && patterns > MOST_PATTERNS {
                continue;
            }
            // Git, too, passes over a line that it cannot read.
            let _ = builder.add_line(None, line.trim_start_matches('\u{feff}'));
        }
        let rules = Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()));
        let mut compiled = lock(&self.compiled);
        if compiled.len() < CACHED {
            compiled.insert(text, rules.clone());
        }
        rules
    }
}

/// The library reads Git's settings whatever they are, and would wait on a pipe.
pub(crate) fn global_excludes() -> Option<Vec<u8>> {
    let is_fit = |file: &Path| {
        file.metadata().map_or(true, |it| it.is_file() && it.len() <= FILE_LIMIT as u64)
            || file.canonicalize().is_ok_and(|real| real == Path::new("/dev/null"))
    };
    let home = env::home_dir().unwrap_or_default();
    let named = |name| env::var_os(name).map(PathBuf::from);
    let folder = named("XDG_CONFIG_HOME").filter(|it| it.is_absolute()).unwrap_or(home.join(".config"));
    let own = [home.join(".gitconfig"), folder.join("git/config")];
    let mut settings =
        own.into_iter().chain(["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(named));
    let path = settings.all(|file| is_fit(&file)).then(gitconfig_excludes_path)??;
    std::fs::read(Some(path).filter(|path| is_fit(path))?).ok()
}

fn read(dir: &OwnedFd, name: &str) -> Option<Vec<u8>> {
    let (file, metadata) = open_file(dir, OsStr::new(name), OFlags::RDONLY).ok()?;
    read_whole(&file, &metadata, FILE_LIMIT).ok()
}
