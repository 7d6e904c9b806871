//! The socket at which Tenon's processes wait at their failpoints.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::mpsc::Sender;
use std::thread;

use super::process::Process;

pub const VARIABLE: &str = "TENON_FAILPOINTS";

/// One passing of a failpoint, written like `store.commit:after#3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub name: String,
    /// Counted from 1, over all the processes of a trial.
    pub hit: usize,
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.name, self.hit)
    }
}

impl FromStr for Point {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let point = text.split_once('#').and_then(|(name, hit)| Some((name.into(), hit.parse().ok()?)));
        point.map(|(name, hit)| Self { name, hit }).ok_or(format!("`{text}` is not NAME#NUMBER"))
    }
}

/// A process with a thread that waits at a failpoint until this is dropped.
pub struct Arrival {
    pub name: String,
    pub process: Process,
    _held: UnixStream,
}

pub struct Gate(tempfile::TempDir);

impl Gate {
    /// Sends each arrival, until the gate is dropped.
    pub fn open<T: From<Arrival> + Send + 'static>(arrivals: Sender<T>) -> Self {
        let gate = Self(tempfile::Builder::new().prefix("tenon-gate-").tempdir().unwrap());
        let listener = UnixListener::bind(gate.socket()).unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut line = String::new();
                let _ = BufReader::new(&stream).read_line(&mut line);
                if line == "\n" {
                    break;
                }
                // It may have been killed on its way here.
                if let Some((id, name)) = line.trim_end().split_once(' ')
                    && let Some(process) = Process::find(id.parse().unwrap())
                {
                    let _ = arrivals.send(Arrival { name: name.into(), process, _held: stream }.into());
                }
            }
        });
        gate
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("socket")
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ =
            UnixStream::connect(self.socket()).map(|mut gate| std::io::Write::write_all(&mut gate, b"\n"));
    }
}
