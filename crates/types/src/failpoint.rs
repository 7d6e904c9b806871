//! Named points at which a test can hold the process, to kill it there or to take its disk away.
//!
//! In a build with debug assertions, a process that has `TENON_FAILPOINTS` connects to that socket at each
//! point, sends its id and the point's name, and goes on once the socket is closed. Any other build has
//! nothing of this.

use std::fmt::Display;

/// Does a durable write between the points `NAME:before` and `NAME:after`.
#[inline(always)]
pub fn around<T>(name: impl Display, write: impl FnOnce() -> T) -> T {
    pass(format_args!("{name}:before"));
    let outcome = write();
    pass(format_args!("{name}:after"));
    outcome
}

#[cfg(debug_assertions)]
pub fn pass(name: impl Display) {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    if let Some(Ok(mut test)) = std::env::var_os("TENON_FAILPOINTS").map(UnixStream::connect) {
        let line = format!("{} {name}\n", std::process::id());
        let _ = test.write_all(line.as_bytes()).and_then(|()| test.read_to_end(&mut Vec::new()));
    }
}

#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn pass(_name: impl Display) {}
