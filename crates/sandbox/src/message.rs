//! What a sandbox's processes say to each other: JSON after its length, with file descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;

const HEADER: usize = size_of::<u32>();
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// One command. It gets no standard input unless it is fed, piped or started on a terminal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// A path, or a name to find in the sandbox's `PATH`.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    /// Its whole environment, in place of the sandbox's.
    pub env: Option<Vec<(String, String)>>,
    /// It has ended only when all that it started has. Otherwise the rest lives on in the sandbox.
    pub whole_tree: bool,
    /// The time between `SIGTERM` and `SIGKILL` when it is stopped.
    pub grace: Duration,
    /// The [home](crate::AgentHome::home) whose logins it renews. It is not ended in the middle of that.
    pub renews_in: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It was still running when it was told to stop.
    Stopped,
}

/// Follows the policy, which is answered by a report or the reason why there is none. An owner with a
/// witness attaches a socket to the policy, for its broker.
#[derive(Serialize, Deserialize)]
pub enum ToSupervisor {
    /// Start a keeper on the attached socket. Not answered.
    Keeper,
    /// Answered by the Git files that had to be restored, as is the end of the stream.
    Guard { busy: bool },
}

#[derive(Serialize, Deserialize)]
pub enum ToKeeper {
    /// Standard output and standard error are attached, and standard input if it has any.
    Run(Request),
    /// All three are attached, and are one terminal.
    RunOnTerminal(Request),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum FromKeeper {
    NotStarted(String),
    /// With `leftovers`, the keeper takes no further command and says `Empty` when they have ended.
    Ended {
        exit: Exit,
        leftovers: bool,
    },
    Empty,
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; HEADER];
    serde_json::to_writer(&mut frame, message)?;
    let length = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?;
    frame[..HEADER].copy_from_slice(&length.to_ne_bytes());
    Ok(frame)
}

fn send_part(socket: BorrowedFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        attached.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let flags = crate::platform::SEND_FLAGS;
    Ok(retry_on_intr(|| rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut attached, flags))?)
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let frame = encode(message)?;
    let sent = send_part(socket.as_fd(), &frame, descriptors)?;
    socket.write_all(&frame[sent..])
}

/// The end of the stream is an error.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let mut header = [0; HEADER];
    let received = retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut header)],
            &mut attached,
            crate::platform::RECEIVE_FLAGS,
        )
    })?;
    let mut descriptors = Vec::new();
    if let Some(RecvAncillaryMessage::ScmRights(rights)) = attached.drain().next() {
        descriptors.extend(rights);
    }
    descriptors.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    socket.read_exact(&mut header[received.bytes..])?;
    let mut body = vec![0; u32::from_ne_bytes(header) as usize];
    socket.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, descriptors))
}

pub async fn send_async(
    socket: &tokio::net::UnixStream,
    message: &impl Serialize,
    mut descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let frame = encode(message)?;
    let mut rest = frame.as_slice();
    while !rest.is_empty() {
        let sent =
            socket.async_io(Interest::WRITABLE, || send_part(socket.as_fd(), rest, descriptors)).await?;
        (rest, descriptors) = (&rest[sent..], &[]);
    }
    Ok(())
}

/// Receives on the owner's side. A call that is dropped loses nothing.
#[derive(Default)]
pub struct Inbox(Vec<u8>);

impl Inbox {
    pub async fn receive<T: DeserializeOwned>(&mut self, socket: &tokio::net::UnixStream) -> io::Result<T> {
        loop {
            if let Some((header, rest)) = self.0.split_first_chunk::<HEADER>()
                && let Some(body) = rest.get(..u32::from_ne_bytes(*header) as usize)
            {
                let message = serde_json::from_slice(body);
                self.0 = rest[body.len()..].to_vec();
                return Ok(message?);
            }
            socket.readable().await?;
            self.0.reserve(256);
            match socket.try_read_buf(&mut self.0) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    }
}
