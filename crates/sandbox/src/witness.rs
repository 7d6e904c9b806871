//! Being told of each change to a file that a command is about to make, while the command waits.
//!
//! This is a record, not a guard: a command that swaps a path in its memory at the right moment can write
//! another file than the one that was named. It still writes only where its sandbox allows.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What a command is about to try. Paths are absolute, with links resolved as the call will resolve them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Makes a file or link where there is nothing.
    Make(PathBuf),
    MakeFolder(PathBuf),
    /// Gives a file a further name.
    Link {
        from: PathBuf,
        to: PathBuf,
    },
    /// Opens what is there for writing, or truncates it.
    Alter(PathBuf),
    Chmod(PathBuf),
    Remove(PathBuf),
    /// With `swaps`, what is at `to` moves to `from`.
    Move {
        from: PathBuf,
        to: PathBuf,
        swaps: bool,
    },
    /// The process does not let its memory be read.
    Unknown,
}

/// How long a [`Witness`] may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// No other call is heard meanwhile, and one that is not heard yet can be interrupted by a signal. An
    /// answer of [`io::ErrorKind::WouldBlock`] has it asked again, at leisure.
    AtOnce,
    AtLeisure,
}

/// The thread that is about to write. With none, the owner itself is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writer(pub(crate) Option<u32>);

impl Writer {
    /// Its program's name and arguments.
    pub fn command_line(self) -> Vec<OsString> {
        let line = self.0.and_then(|thread| std::fs::read(format!("/proc/{thread}/cmdline")).ok());
        line.unwrap_or_default().split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect()
    }

    pub fn has_ended(self) -> bool {
        self.0.is_some_and(|thread| !Path::new(&format!("/proc/{thread}")).exists())
    }
}

pub trait Witness: Send + Sync {
    /// With an error, the command's call fails with it.
    fn before(&self, write: &Write, by: Writer, pace: Pace) -> io::Result<()>;
}
