//! How a client and the Controller talk: on a socket in the state folder, a line of JSON each.
//!
//! The Controller greets, the client asks, and the Controller answers. Whoever can open the socket is
//! the user.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_tasks::invalid;
use tenon_types::{Fault, Object};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The longest request. An answer is as long as the records that it holds.
pub const REQUEST_LIMIT: u64 = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
    pub pid: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Call(Box<Call>),
    /// Has no answer: the connection closes when the Controller has ended.
    Stop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub path: String,
    pub input: Object,
    /// A change with the id of an earlier one is not made again, and gets that one's answer.
    pub request_id: Option<String>,
    pub caller: CallerContext,
}

/// Where the user's command ran. It holds keys, so it is kept in memory only.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallerContext {
    pub variables: Vec<(String, String)>,
    pub current_dir: PathBuf,
    /// Absolute, if `--config` gave one.
    pub config_file: Option<PathBuf>,
    pub speaker: CallerKind,
}

/// A front that passes an agent's calls on says so, and the Controller then takes fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallerKind {
    User,
    /// An agent that acts as the user.
    Client,
    Operator,
}

pub type Answer = Result<Value, Fault>;

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self, limit: u64) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(limit).read_until(b'\n', &mut line).await?;
        match line.last() {
            Some(b'\n') => {
                serde_json::from_slice(&line).map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))
            }
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Returns when the other side has left.
    pub async fn closed(&mut self) {
        let _ = tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await;
    }
}

/// The process is out of descriptors, most likely: some must close first.
pub async fn after_failed_accept(error: &io::Error) {
    tenon_types::log::warn!("Failed to accept a connection: {error}");
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
}

pub(crate) fn require_short(request: &impl Serialize) -> Result<(), Fault> {
    if serde_json::to_vec(request).is_ok_and(|line| line.len() as u64 >= REQUEST_LIMIT) {
        return invalid("The request is over 8 MiB", "Shorten it.");
    }
    Ok(())
}

/// A socket's address, which holds for as long as the file is open. An address has room for only about
/// a hundred bytes, so a longer path is reached through its open folder.
pub fn address_of(socket: &Path) -> io::Result<(PathBuf, File)> {
    let folder = File::open(socket.parent().unwrap_or(socket))?;
    let short = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd()))
        .join(socket.file_name().unwrap_or_default());
    Ok((if socket.as_os_str().len() < 100 { socket.into() } else { short }, folder))
}
