//! Checkpoints and undo, through a host. What must hold however a turn is recorded is tested both ways.

#![expect(clippy::duplicate_mod, reason = "the same tests run with two rigs")]

mod rig;

#[cfg(target_os = "linux")]
#[path = "."]
mod witnessed {
    type Rig = super::rig::Rig<true>;

    mod attribution;
    mod coverage;
    mod property;
    mod safety;
    mod storage;
    mod witness;
}

#[path = "."]
mod compared {
    type Rig = super::rig::Rig<false>;

    mod attribution;
    mod comparison;
    mod coverage;
    mod property;
    mod safety;
    mod storage;
}
