//! Fills the home folder that stands in for the user's.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::plan::{Plan, moved, user_home};
use crate::{Access, AgentHome, MOVABLE, UserPath};

/// Makes the links, and points this process to the folder.
pub fn enter(plan: &Plan, agent_home: &AgentHome) -> io::Result<()> {
    let user_paths = || agent_home.settings.iter().chain(agent_home.logins.iter().map(|login| &login.file));
    let moved = MOVABLE.iter().filter_map(|(place, name)| Some((Path::new(place), moved(name)?)));
    let homes = user_home().into_iter().flat_map(|home| home.canonicalize().into_iter().chain([home]));
    let bases: Vec<_> = moved.chain(homes.map(|home| (Path::new(""), home))).collect();
    let shown = plan.rules.iter().filter(|(_, rule)| rule.access >= Access::Read).map(|(path, _)| path);
    let mut links: BTreeMap<PathBuf, &Path> = BTreeMap::new();
    for path in shown.chain(plan.links.keys()) {
        let place = bases.iter().find_map(|(place, base)| Some(place.join(path.strip_prefix(base).ok()?)));
        // The folders above the program's own files must be its own.
        let is_free = |place: &PathBuf| {
            MOVABLE
                .iter()
                .map(|(usual, _)| Path::new(usual))
                .chain(user_paths().map(|user_path| &*user_path.place))
                .all(|own| !own.starts_with(place))
        };
        links.extend(place.filter(is_free).map(|place| (place, &**path)));
    }
    for folder in agent_home.logins.iter().filter_map(|login| login.file.place.parent()) {
        // No copy is made behind a link.
        folder
            .ancestors()
            .collect::<Vec<_>>()
            .iter()
            .rev()
            .for_each(|it| drop(fs::remove_file(agent_home.home.join(it))));
        let _ = fs::create_dir_all(agent_home.home.join(folder));
    }
    let settings = linked_settings(agent_home);
    links.extend(settings.iter().map(|user_path| (user_path.place.clone(), &*user_path.source)));
    for (place, target) in
        links.iter().filter(|(place, _)| place.ancestors().skip(1).all(|above| !links.contains_key(above)))
    {
        let link = agent_home.home.join(place);
        if link.read_link().is_ok_and(|present| present == *target) {
            continue;
        }
        let _ = fs::remove_file(&link);
        // Whatever is in the way is the program's own doing, and it can do without the link.
        let _ = link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, &link));
    }
    // SAFETY: the launcher has one thread.
    unsafe {
        std::env::set_var("HOME", &agent_home.home);
        MOVABLE.iter().for_each(|(_, name)| std::env::remove_var(name));
    }
    Ok(())
}

/// The settings that get a link. A folder that holds a login must be the program's own, so its entries get one each.
fn linked_settings(agent_home: &AgentHome) -> Vec<UserPath> {
    let mut linked = Vec::new();
    let mut rest = agent_home.settings.clone();
    while let Some(user_path) = rest.pop() {
        if agent_home.logins.iter().any(|login| login.file.place.starts_with(&user_path.place)) {
            let entries = user_path.source.read_dir().into_iter().flatten().flatten();
            rest.extend(
                entries.map(|it| UserPath { place: user_path.place.join(it.file_name()), source: it.path() }),
            );
        } else if user_path.source.exists() {
            linked.push(user_path);
        }
    }
    linked
}
