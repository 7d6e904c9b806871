//! A home folder that stands in for the user's.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::view::View;
use super::{homes, toolchains};
use crate::{Access, Loan, Lodging, MOVABLE};

pub fn add(view: &mut View, lodging: &Lodging) {
    for Loan { source, .. } in &lodging.settings {
        if let Some(real) = view.resolve_outside(source) {
            view.set(&real, Access::Read);
        }
    }
    lodging.writable.iter().chain([&lodging.home]).for_each(|folder| view.set(folder, Access::Write));
    // By another path to its cache, a build would start afresh.
    let Some(home) = homes::home() else { return };
    for cache in
        toolchains::CACHES.iter().filter(|cache| !cache.variable.is_empty() && !cache.default.is_empty())
    {
        let usual = home.join(cache.default);
        let is_moved = homes::moved(cache.variable).is_some()
            || view.env.iter().any(|(name, _)| *name == cache.variable);
        if !is_moved && usual.is_dir() {
            view.env.push((cache.variable, usual.into()));
        }
    }
}

/// Makes the links, and points this process to the folder.
pub fn move_in(view: &View, lodging: &Lodging) -> io::Result<()> {
    let loans = || lodging.settings.iter().chain(lodging.logins.iter().map(|login| &login.file));
    let moved = MOVABLE.iter().filter_map(|(place, name)| Some((Path::new(place), homes::moved(name)?)));
    let homes = homes::home().into_iter().flat_map(|home| home.canonicalize().into_iter().chain([home]));
    let bases: Vec<_> = moved.chain(homes.map(|home| (Path::new(""), home))).collect();
    let shown = view.rules.iter().filter(|(_, rule)| rule.access >= Access::Read).map(|(path, _)| path);
    let mut links: BTreeMap<PathBuf, &Path> = BTreeMap::new();
    for path in shown.chain(view.links.keys()) {
        let place = bases.iter().find_map(|(place, base)| Some(place.join(path.strip_prefix(base).ok()?)));
        // The folders above the program's own files must be its own.
        let is_free = |place: &PathBuf| {
            MOVABLE
                .iter()
                .map(|(usual, _)| Path::new(usual))
                .chain(loans().map(|loan| &*loan.place))
                .all(|own| !own.starts_with(place))
        };
        links.extend(place.filter(is_free).map(|place| (place, &**path)));
    }
    for folder in lodging.logins.iter().filter_map(|login| login.file.place.parent()) {
        // No copy is made behind a link.
        folder
            .ancestors()
            .collect::<Vec<_>>()
            .iter()
            .rev()
            .for_each(|it| drop(fs::remove_file(lodging.home.join(it))));
        let _ = fs::create_dir_all(lodging.home.join(folder));
    }
    let settings = linked_settings(lodging);
    links.extend(settings.iter().map(|loan| (loan.place.clone(), &*loan.source)));
    for (place, target) in
        links.iter().filter(|(place, _)| place.ancestors().skip(1).all(|above| !links.contains_key(above)))
    {
        let link = lodging.home.join(place);
        if link.read_link().is_ok_and(|present| present == *target) {
            continue;
        }
        let _ = fs::remove_file(&link);
        // Whatever is in the way is the program's own doing, and it can do without the link.
        let _ = link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, &link));
    }
    // SAFETY: the launcher has one thread.
    unsafe {
        std::env::set_var("HOME", &lodging.home);
        MOVABLE.iter().for_each(|(_, name)| std::env::remove_var(name));
    }
    Ok(())
}

/// The settings that get a link. A folder that holds a login must be the program's own, so its entries get one each.
fn linked_settings(lodging: &Lodging) -> Vec<Loan> {
    let (mut linked, mut rest) = (Vec::new(), lodging.settings.clone());
    while let Some(loan) = rest.pop() {
        if lodging.logins.iter().any(|login| login.file.place.starts_with(&loan.place)) {
            let entries = loan.source.read_dir().into_iter().flatten().flatten();
            rest.extend(entries.map(|it| Loan { place: loan.place.join(it.file_name()), source: it.path() }));
        } else if loan.source.exists() {
            linked.push(loan);
        }
    }
    linked
}
