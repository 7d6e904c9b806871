//! Processes, held by descriptors so that no signal can reach a stranger who has taken over an id.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub struct Process {
    pub id: Pid,
    handle: OwnedFd,
}

impl Process {
    pub fn find(id: i32) -> Option<Self> {
        let id = Pid::from_raw(id)?;
        Some(Self { id, handle: pidfd_open(id, PidfdFlags::empty()).ok()? })
    }

    /// Those whose folder or command line lies in `top`.
    pub fn all_in(top: &Path) -> Vec<Self> {
        let ids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_inside = |id: &i32| {
            fs::read_link(format!("/proc/{id}/cwd")).is_ok_and(|folder| folder.starts_with(top))
                || command_line(*id).contains(top.to_str().unwrap())
        };
        ids.filter(is_inside).filter_map(Self::find).collect()
    }

    pub fn descendants(&self) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id)).into_iter().flatten().flatten();
        let children: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        let children = children.split_whitespace().flat_map(str::parse).filter_map(Self::find);
        children.flat_map(|child| child.descendants().into_iter().chain([child])).collect()
    }

    pub fn ends_within(&self, patience: Duration) -> bool {
        let patience = patience.try_into().unwrap();
        retry_on_intr(|| poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&patience))).unwrap() > 0
    }

    pub fn is_alive(&self) -> bool {
        !self.ends_within(Duration::ZERO)
    }

    /// Says whether it was still alive, and returns once it is not.
    pub fn kill(&self) -> bool {
        self.is_alive()
            && pidfd_send_signal(&self.handle, Signal::KILL).is_ok()
            && self.ends_within(Duration::from_secs(60))
    }

    pub fn describe(&self) -> String {
        format!("{} ({})", self.id, command_line(self.id.as_raw_pid()).trim())
    }
}

fn command_line(id: i32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default()).replace('\0', " ")
}
