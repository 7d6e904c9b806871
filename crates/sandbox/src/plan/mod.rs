//! Turns a [`crate::Policy`] into a [`Plan`]: what commands can do with each path, whether they have the
//! network, and their variables. It knows nothing of how a system enforces that.

mod agent_home;
mod builds;
mod home;
mod inputs;
mod lfs;
mod paths;
mod repositories;
mod scratch;
mod toolchains;

use std::io;
use std::path::PathBuf;

pub use self::inputs::{Inputs, moved, user_home};
pub use self::paths::{Plan, Rule};
pub use self::repositories::Repositories;
pub use self::scratch::Scratch;
pub use self::toolchains::SYSTEM;
use crate::Access;

/// Of two rules for one path, the later wins.
pub fn make(inputs: &Inputs, repositories: &Repositories) -> io::Result<Plan> {
    let policy = inputs.policy;
    let mut plan = Plan::empty(inputs.policy);
    SYSTEM.iter().for_each(|path| plan.show(path.as_ref()));
    let home = user_home().and_then(|home| plan.resolve(&home));
    if let Some(home) = home.as_ref().filter(|home| home.parent().is_some() && !plan.is_in_project(home)) {
        plan.set(home, Access::Hidden);
    }
    for folder in &policy.folders {
        plan.set(folder, if policy.write { Access::Write } else { Access::Read });
    }
    home::add(&mut plan, inputs, home.as_deref())?;
    builds::add(&mut plan, inputs, home.as_deref())?;
    let denied =
        policy.denied.iter().filter(|path| !path.is_symlink() && (inputs.can_mount() || !policy.write));
    let closed: Vec<PathBuf> = denied.chain(&plan.private).cloned().collect();
    closed.iter().for_each(|path| plan.hide(path));
    repositories.add_to(&mut plan, inputs);
    lfs::add(&mut plan, inputs, repositories)?;
    for path in policy.read.iter().filter_map(|path| plan.resolve(path)).collect::<Vec<_>>() {
        if !closed.contains(&path) && (plan.access(&path) < Access::Read || plan.is_replaced(&path)) {
            plan.set(&path, Access::Read);
        }
    }
    if let Some(agent_home) = &policy.agent_home {
        agent_home::add(&mut plan, agent_home);
    }
    let tracked = std::mem::take(&mut plan.tracked);
    plan.tracked = tracked.into_iter().filter(|file| plan.access(file) == Access::List).collect();
    let temporary = inputs.scratch.temporary()?;
    plan.set(&temporary, Access::Write);
    plan.env.extend(["TMPDIR", "TMP", "TEMP"].map(|name| (name, temporary.clone().into())));
    Ok(plan)
}
