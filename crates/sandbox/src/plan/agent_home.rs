//! Adds to a plan the home folder that stands in for the user's.

use super::inputs::{moved, user_home};
use super::paths::Plan;
use super::toolchains;
use crate::{Access, AgentHome, UserPath};

pub fn add(plan: &mut Plan, agent_home: &AgentHome) {
    for UserPath { source, .. } in &agent_home.settings {
        if let Some(real) = plan.resolve_outside(source) {
            plan.set(&real, Access::Read);
        }
    }
    agent_home.writable.iter().chain([&agent_home.home]).for_each(|folder| plan.set(folder, Access::Write));
    // By another path to its cache, a build would start afresh.
    let Some(home) = user_home() else { return };
    for cache in
        toolchains::CACHES.iter().filter(|cache| !cache.variable.is_empty() && !cache.default.is_empty())
    {
        let usual = home.join(cache.default);
        let is_moved =
            moved(cache.variable).is_some() || plan.env.iter().any(|(name, _)| *name == cache.variable);
        if !is_moved && usual.is_dir() {
            plan.env.push((cache.variable, usual.into()));
        }
    }
}
