//! Starts processes as on a machine that lacks some of what the sandbox needs.

use std::collections::BTreeMap;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// This one as it is.
    Unchanged,
    /// No namespace can be made, as in most containers.
    WithoutNamespaces,
    /// Namespaces can be made, but nothing can be mounted in them, as on stock Ubuntu 24.04.
    WithoutMounts,
    /// Neither namespaces nor Landlock.
    WithoutLandlock,
    /// Files' permissions bind the superuser too.
    WithoutOverride,
}

impl Machine {
    /// Runs `work` on a new thread. The thread, and every process that it starts, is on this machine.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        let limited = || {
            let limited = self.limit_this_thread();
            assert!(limited.is_ok(), "cannot act as {self:?}: {limited:?}");
            work()
        };
        std::thread::scope(|scope| scope.spawn(limited).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn limit_this_thread(self) -> Result<(), seccompiler::Error> {
        if matches!(self, Self::WithoutNamespaces | Self::WithoutLandlock) {
            let flag = libc::CLONE_NEWUSER as u64;
            let condition =
                SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag)?;
            refuse(libc::SYS_clone, vec![SeccompRule::new(vec![condition])?], libc::EPERM)?;
            refuse(libc::SYS_unshare, Vec::new(), libc::EPERM)?;
            // A filter cannot see its flags. The C library falls back to `clone`.
            refuse(libc::SYS_clone3, Vec::new(), libc::ENOSYS)?;
        }
        match self {
            Self::WithoutMounts => refuse(libc::SYS_mount, Vec::new(), libc::EACCES),
            Self::WithoutLandlock => refuse(libc::SYS_landlock_create_ruleset, Vec::new(), libc::ENOSYS),
            Self::WithoutOverride => {
                // Any other user may not do this, and need not.
                let _ = remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE);
                Ok(())
            }
            Self::Unchanged | Self::WithoutNamespaces => Ok(()),
        }
    }
}

fn refuse(call: libc::c_long, when: Vec<SeccompRule>, errno: i32) -> Result<(), seccompiler::Error> {
    let rules = BTreeMap::from([(call, when)]);
    let refusal = SeccompAction::Errno(errno.unsigned_abs());
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
