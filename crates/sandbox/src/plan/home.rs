//! Adds to a plan what commands need from the home folder, by the tables in [`super::toolchains`].

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::inputs::{Inputs, Overlay, moved};
use super::paths::Plan;
use super::toolchains::{CACHES, Cache, NAMED_FILES, PROGRAM_STORES, TOOLCHAIN_VARIABLES, TOOLCHAINS};
use crate::credentials::{SETTINGS, holds_credential};
use crate::files::existing;
use crate::repository::DEEPEST_INCLUDE;
use crate::{Access, Credentials, MOVABLE};

pub fn add(plan: &mut Plan, inputs: &Inputs, home: Option<&Path>) -> io::Result<()> {
    let cache = inputs.scratch.folder("cache")?;
    plan.set(&cache, Access::Write);
    let mut home = Home { plan, inputs, home: home.unwrap_or("/nonexistent".as_ref()), cache, copies: 0 };
    home.add_toolchains();
    CACHES.iter().try_for_each(|cache| home.add_cache(cache))?;
    for (variable, default) in SETTINGS {
        let path = home.locate(variable, default).unwrap_or_default();
        if let Some(copy) = home.add_settings(&path, DEEPEST_INCLUDE)?.filter(|_| !variable.is_empty()) {
            home.plan.env.push((variable, copy.into()));
        }
    }
    let credentials = Credentials { env: &Vec::from_iter(env::vars_os()), folders: &inputs.policy.folders };
    credentials.whole().iter().for_each(|path| home.plan.hide(path));
    Ok(())
}

struct Home<'a> {
    plan: &'a mut Plan,
    inputs: &'a Inputs<'a>,
    home: &'a Path,
    /// The private cache folder.
    cache: PathBuf,
    /// Numbers the things that stand in for the user's.
    copies: usize,
}

impl Home<'_> {
    /// Where the variable points, or else the default.
    fn locate(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let below = |base| Path::new(default).strip_prefix(base).ok();
        let in_base = || MOVABLE.iter().find_map(|(base, name)| Some(moved(name)?.join(below(base)?)));
        let path = moved(variable).or_else(in_base).unwrap_or_else(|| self.home.join(default));
        (!self.home.starts_with(&path)).then_some(path)
    }

    fn show(&mut self, path: &Path) {
        if existing(path).is_some_and(|real| !self.home.starts_with(real)) {
            self.plan.show(path);
        }
    }

    fn add_toolchains(&mut self) {
        let mut found: Vec<_> = TOOLCHAINS.iter().filter_map(|path| self.locate("", path)).collect();
        found.extend(TOOLCHAIN_VARIABLES.iter().filter_map(|variable| self.locate(variable, "")));
        for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            // A known toolchain may lie anywhere. Of an unknown one, only the programs are safe to show.
            let is_known = |above: &&Path| {
                TOOLCHAINS.iter().any(|known| known.starts_with('.') && above.ends_with(known))
            };
            found.extend(folder.ancestors().find(is_known).map(Path::to_owned));
            found.extend(
                folder.parent().filter(|prefix| prefix.join("conda-meta").is_dir()).map(Path::to_owned),
            );
            if ["bin", "sbin", "shims"].iter().any(|name| folder.ends_with(name)) {
                found.push(folder);
            }
        }
        found.iter().for_each(|path| self.show(path));
    }

    fn add_cache(&mut self, cache: &Cache) -> io::Result<()> {
        let Some(given) = self.locate(cache.variable, cache.default) else { return Ok(()) };
        if self.plan.is_in_project(&given) && self.inputs.policy.write {
            return Ok(());
        }
        if self.inputs.policy.network && !self.plan.is_in_project(&given) {
            make_stores(cache, &given);
        }
        let own = self.stand_in(&given);
        let mut is_writable = false;
        let mut filled = Vec::new();
        if let Some(folder) = self
            .plan
            .resolve_outside(&given)
            .filter(|folder| folder.is_dir() && !self.home.starts_with(folder))
        {
            let holds_project = self.inputs.policy.folders.iter().any(|project| project.starts_with(&folder));
            if let Some(overlay) = self.inputs.overlay.filter(|_| !holds_project) {
                is_writable = self.add_overlays(overlay, cache, &folder, &own).is_ok();
            }
            if !is_writable {
                cache.stores.iter().for_each(|store| self.show(&folder.join(store)));
            }
            if self.inputs.policy.network && !holds_project {
                filled = self.open_stores(cache, &folder);
            }
            for tool in cache.tools.iter().map(|tool| folder.join(tool)) {
                if tool.is_file() { self.add_settings(&tool, 0).map(drop)? } else { self.show(&tool) }
            }
        }
        if is_writable || cache.works_read_only && (!self.inputs.policy.network || !filled.is_empty()) {
            return Ok(());
        }
        for store in filled {
            fs::create_dir_all(&own)?;
            mirror(&given.join(store), &own.join(store), 0)?;
        }
        for (part, levels) in cache.linked.iter().filter(|(part, _)| given.join(part).exists()) {
            own.join(part).parent().map_or(Ok(()), fs::create_dir_all)?;
            mirror(&given.join(part), &own.join(part), *levels)?;
        }
        self.plan.env.push(match cache.variable {
            "" => (
                "MAVEN_OPTS",
                format!(
                    "{} -Dmaven.repo.local={}",
                    env::var("MAVEN_OPTS").unwrap_or_default(),
                    own.display()
                )
                .into(),
            ),
            variable => (variable, own.into()),
        });
        Ok(())
    }

    /// Lets commands fill the user's own stores, and says which. A missing one is made if the manager
    /// could not do without it.
    fn open_stores(&mut self, cache: &Cache, folder: &Path) -> Vec<&'static str> {
        let mut stores = cache.stores.to_vec();
        stores.retain(|store| {
            if PROGRAM_STORES.contains(store) {
                return false;
            } else if cache.works_read_only {
                let _ = fs::create_dir(folder.join(store));
            }
            self.plan
                .resolve_outside(&folder.join(store))
                .map(|real| self.plan.set(&real, Access::Write))
                .is_some()
        });
        stores
    }

    /// Puts the empty folder `own` in the cache's place, with an overlay for each store. Paths stay the
    /// same, so that nothing is built again.
    fn add_overlays(&mut self, overlay: Overlay, cache: &Cache, folder: &Path, own: &Path) -> io::Result<()> {
        let mut layers = Vec::new();
        for store in cache
            .stores
            .iter()
            .filter_map(|store| self.plan.resolve_outside(&folder.join(store)))
            .collect::<Vec<_>>()
        {
            let name = self.fresh_name(&store);
            layers.push((overlay(&store, self.inputs.scratch, &name)?, store));
        }
        fs::create_dir(own)?;
        self.plan.replace(folder, Access::Write, own.into());
        self.plan.layered.extend(layers.iter().map(|(_, store)| store.clone()));
        layers.into_iter().for_each(|(layer, store)| self.plan.replace(&store, Access::Write, layer));
        Ok(())
    }

    /// Shows a settings file, and those that it names. If it had to be changed and no mount can put the
    /// copy in its place, gives the copy.
    fn add_settings(&mut self, path: &Path, depth: usize) -> io::Result<Option<PathBuf>> {
        let Some(bytes) = path.is_file().then(|| fs::read(path).ok()).flatten() else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        let outside = self.plan.resolve_outside(path);
        let mut kept = String::new();
        let mut section = "";
        let mut is_changed = false;
        for line in text.split_inclusive('\n') {
            if line.trim_start().starts_with('[') {
                section = line.trim();
            }
            if holds_credential(section) || holds_credential(line) {
                is_changed = true;
                continue;
            }
            // A file in the project may be a command's work, so it opens nothing.
            let (key, value) = line.split_once('=').filter(|_| outside.is_some()).unwrap_or_default();
            let value = value.trim().trim_matches(['"', '\'']);
            let named = value
                .strip_prefix("~/")
                .map_or(path.with_file_name("").join(value), |rest| self.home.join(rest));
            match key.trim().to_ascii_lowercase().as_str() {
                key if NAMED_FILES.contains(&key) && named.is_file() => self.show(&named),
                "path" if depth > 0 && section.to_ascii_lowercase().starts_with("[include") => {
                    let copy = self.add_settings(&named, depth - 1)?;
                    is_changed |= copy.is_some();
                    kept += &format!("path = \"{}\"\n", copy.unwrap_or(named).display());
                    continue;
                }
                _ => {}
            }
            kept += line;
        }
        if !is_changed {
            self.plan.show(path);
            return Ok(None);
        }
        let copy = self.stand_in(path);
        fs::write(&copy, kept)?;
        if let Some(real) = outside.filter(|_| self.inputs.can_mount()) {
            self.plan.replace(&real, Access::Read, copy);
            return Ok(None);
        }
        self.plan.hide(path);
        Ok(Some(copy))
    }

    /// A new path in the private cache folder.
    fn stand_in(&mut self, original: &Path) -> PathBuf {
        let name = self.fresh_name(original);
        self.cache.join(name)
    }

    fn fresh_name(&mut self, original: &Path) -> PathBuf {
        self.copies += 1;
        format!("{}-{}", self.copies, original.file_name().unwrap_or_default().display()).into()
    }
}

/// Makes the stores that an installed manager has not made yet, so that its first downloads are kept.
fn make_stores(cache: &Cache, folder: &Path) {
    let programs = env::var_os("PATH").unwrap_or_default();
    for store in cache.stores.iter().filter(|store| !PROGRAM_STORES.contains(store)) {
        let manager = if cache.manager.is_empty() { store } else { cache.manager };
        let path = folder.join(store);
        if !path.exists() && env::split_paths(&programs).any(|place| place.join(manager).is_file()) {
            let _ = fs::create_dir_all(path);
        }
    }
}

/// Makes `levels` of folders like those in `from`, with links to all else.
fn mirror(from: &Path, to: &Path, levels: usize) -> io::Result<()> {
    if levels == 0 || !from.is_dir() {
        return std::os::unix::fs::symlink(from, to);
    }
    fs::create_dir(to)?;
    from.read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .try_for_each(|entry| mirror(&entry.path(), &to.join(entry.file_name()), levels - 1))
}
