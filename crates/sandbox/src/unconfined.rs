//! All but Linux on x86-64 and Arm64: only level `off` exists, and a command is its process group.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Pid;

use crate::helper::{Launcher, process};
use crate::{Activity, Policy, Refusal, Report, Witness};

pub const SEND_FLAGS: SendFlags = SendFlags::empty();
pub const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

pub enum Confinement {}

impl Confinement {
    pub fn await_renewals(&self) -> Option<std::fs::File> {
        match *self {}
    }

    pub fn guard(&mut self, _busy: bool) -> Vec<PathBuf> {
        match *self {}
    }
}

#[derive(Clone)]
pub enum Covers {}

impl Covers {
    pub fn new(_: &Policy, _: Option<Arc<dyn Witness>>) -> Option<Self> {
        None
    }

    pub fn variable(&self, _: &[(OsString, OsString)]) -> Option<(OsString, OsString)> {
        match *self {}
    }

    pub fn attach(&self, _: &Report) {
        match *self {}
    }

    pub fn watch_for_new_files(&self) {
        match *self {}
    }

    pub fn refresh(&self, _: Activity) -> io::Result<()> {
        match *self {}
    }

    pub fn save(&self, _: Activity) {
        match *self {}
    }

    pub fn are_idle(&self) -> bool {
        match *self {}
    }

    pub fn exist(&self) -> bool {
        match *self {}
    }

    pub fn news(&self) -> (Vec<PathBuf>, Vec<Refusal>) {
        match *self {}
    }
}

pub fn supervise_only(_: Option<&UnixStream>) -> io::Result<(Launcher, Report)> {
    Ok((Launcher::start(process::fork, |_| Ok(()), None)?, Report::unconfined()))
}

pub fn start_broker_for(_: Option<Arc<dyn Witness>>, _: Option<Covers>, _: UnixStream) -> io::Result<()> {
    Ok(())
}

pub fn is_being_written(_: &File) -> Option<bool> {
    None
}

pub fn confine(_: &Policy, _: Option<&UnixStream>, _: bool) -> io::Result<(Launcher, Report, Confinement)> {
    Err(io::Error::other("commands can be confined only on Linux for x86-64 and Arm64"))
}

#[derive(Clone, Copy)]
pub enum Quota {}

impl Quota {
    pub fn excess(self, _launcher: Pid) -> Option<String> {
        match self {}
    }
}

pub fn can_confine() -> bool {
    false
}

pub fn spawn_reading(command: &mut Command, _: &[PathBuf]) -> io::Result<Child> {
    command.spawn()
}

pub fn own_executable() -> PathBuf {
    std::env::current_exe().unwrap_or_default()
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub fn wake_when_orphaned() -> io::Result<()> {
    Ok(())
}

pub fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    HashMap::new()
}
