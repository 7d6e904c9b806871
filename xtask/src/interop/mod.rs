//! The real binary against servers and clients that nobody here wrote.
//!
//! Only the installation has the network.

mod agents;
mod lfs;
mod llama;
mod mcp;
mod ollama;
mod release;
mod rig;
mod sdks;
mod serve;
pub mod web;

use std::path::Path;

use self::rig::Rig;
use crate::isolation::{self, INSIDE};
use crate::{Result, build_tenon, install, peers};

/// A name, what fills the cache while there is a network, and the scenarios.
type Group = (&'static str, fn(&Path) -> Result, fn(&mut Rig));

const GROUPS: &[Group] = &[
    ("models", install::models, models),
    ("sdks", sdks::install, sdks::scenarios),
    ("mcp", mcp::install, mcp::scenarios),
    ("agents", peers::install, agents::scenarios),
    ("logins", peers::install, agents::logins::scenarios),
    ("release", release::install, release::scenarios),
    ("lfs", lfs::install, lfs::scenarios),
    ("serve", serve::install, serve::scenarios),
    ("web", web::install, web::scenarios),
];

/// Takes the groups to run, or else all.
pub fn run(arguments: &[String]) -> Result {
    let cache = install::cache();
    match arguments {
        [flag, tenon, names @ ..] if flag == INSIDE => {
            let mut rig = Rig::new(tenon.into(), cache)?;
            chosen(names)?.iter().for_each(|(.., scenarios)| scenarios(&mut rig));
            std::process::exit(i32::from(!rig.finish()))
        }
        [flag, tenon, url] if flag == mcp::conformance::CLIENT => {
            mcp::conformance::client(&Rig::new(tenon.into(), cache)?, url)
        }
        names => enter(&cache, names),
    }
}

fn chosen(names: &[String]) -> Result<Vec<&'static Group>> {
    crate::chosen(GROUPS, |group| group.0, names)
}

fn enter(cache: &Path, names: &[String]) -> Result {
    let groups = chosen(names)?;
    isolation::require()?;
    std::fs::create_dir_all(cache)?;
    groups.iter().try_for_each(|(_, install, _)| install(cache))?;
    isolation::enter("interop", &build_tenon("dev")?, names)
}

fn models(rig: &mut Rig) {
    // Ollama comes first, because it converts the model for llama.cpp.
    ollama::scenarios(rig);
    llama::scenarios(rig);
}
