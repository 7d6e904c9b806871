//! Lines over blocking streams. Each direction has a thread, so that any kind of stream will do and none
//! of its flags change.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use tenon_types::CancellationToken;

use super::{SendError, SendLimits};
use crate::LINE_LIMIT;

/// Lines that are read ahead.
const READ_AHEAD: usize = 16;
const BUFFER: usize = 64 * 1024;

/// The lines of `input` that are within the limit, without their endings.
pub fn read(input: impl Read + Send + 'static) -> io::Result<tokio::sync::mpsc::Receiver<Vec<u8>>> {
    let (lines, receiver) = tokio::sync::mpsc::channel(READ_AHEAD);
    let mut input = BufReader::with_capacity(BUFFER, input);
    let mut next = move || -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        if (&mut input).take(LINE_LIMIT as u64 + 2).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.pop_if(|end| *end == b'\n').is_some() {
            line.pop_if(|end| *end == b'\r');
        } else {
            input.skip_until(b'\n')?;
        }
        Ok(Some(if line.len() <= LINE_LIMIT { line } else { Vec::new() }))
    };
    thread::Builder::new().spawn(move || {
        while let Ok(Some(line)) = next()
            && lines.blocking_send(line).is_ok()
        {}
    })?;
    Ok(receiver)
}

/// Dropping it closes the stream once all is written.
pub struct LineWriter {
    lines: mpsc::Sender<Vec<u8>>,
    queued: Arc<QueueSize>,
    limits: SendLimits,
}

#[derive(Default)]
struct QueueSize {
    lines: AtomicUsize,
    bytes: AtomicUsize,
}

impl LineWriter {
    /// `closed` is cancelled when the stream has been closed.
    pub fn start(
        output: impl Write + Send + 'static,
        limits: SendLimits,
        closed: CancellationToken,
    ) -> io::Result<Self> {
        let (lines, queue) = mpsc::channel::<Vec<u8>>();
        let queued = Arc::new(QueueSize::default());
        let writer = Self { lines, queued: Arc::clone(&queued), limits };
        thread::Builder::new().spawn(move || -> io::Result<()> {
            let _closed = closed.drop_guard();
            let mut output = BufWriter::with_capacity(BUFFER, output);
            for first in &queue {
                for line in [first].into_iter().chain(queue.try_iter()) {
                    output.write_all(&line)?;
                    queued.lines.fetch_sub(1, Ordering::Relaxed);
                    queued.bytes.fetch_sub(line.len(), Ordering::Relaxed);
                }
                output.flush()?;
            }
            Ok(())
        })?;
        Ok(writer)
    }

    pub fn send(&mut self, mut line: Vec<u8>) -> Result<(), SendError> {
        if line.len() > LINE_LIMIT {
            return Err(SendError::TooLong);
        }
        line.push(b'\n');
        let QueueSize { lines, bytes } = &*self.queued;
        if lines.load(Ordering::Relaxed) >= self.limits.queued_frames
            || bytes.load(Ordering::Relaxed) + line.len() > self.limits.queued_bytes
        {
            return Err(SendError::Congested);
        }
        lines.fetch_add(1, Ordering::Relaxed);
        bytes.fetch_add(line.len(), Ordering::Relaxed);
        self.lines.send(line).map_err(|_| SendError::Closed)
    }
}
