//! Typing into a job's terminal, and waiting for the job to answer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenon_types::{CancellationToken, Code, Fault, text};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::lock;

/// A terminal drops the rest of a longer line.
pub const LONGEST_LINE: usize = 4000;
/// For an answer that keeps coming.
pub const USUAL_WAIT: Duration = Duration::from_secs(10);
/// The silence after which a job counts as waiting: in the middle of a line, as at a prompt, and elsewhere.
const PAUSE_AT_PROMPT: Duration = Duration::from_millis(150);
const PAUSE: Duration = Duration::from_secs(2);
/// How long a terminal may take no input.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Keyboard {
    /// `None` once the job has ended.
    keys: Mutex<Option<Arc<pipe::Sender>>>,
    /// What has been typed since the last line break.
    line: Mutex<String>,
    /// Whether what was shown since the last input ends in the middle of a line. It is set at each output.
    is_at_prompt: watch::Sender<bool>,
}

impl Keyboard {
    pub fn new(keys: pipe::Sender) -> Self {
        Self {
            keys: Mutex::new(Some(keys.into())),
            line: Mutex::default(),
            is_at_prompt: watch::Sender::new(false),
        }
    }

    pub fn close(&self) {
        *lock(&self.keys) = None;
    }

    pub fn note_shown(&self, bytes: &[u8]) {
        let end = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(256)..]);
        if let Some(last) = text::plain(&end).chars().next_back() {
            self.is_at_prompt.send_replace(last != '\n');
        }
    }

    /// The lines that the job will have read, once this is typed.
    pub fn lines_with(&self, input: &str) -> String {
        format!("{}{input}", lock(&self.line)).replace('\r', "\n")
    }

    pub async fn type_in(&self, input: &str, cancel: &CancellationToken) -> Result<(), Fault> {
        // The Enter key sends a return, and programs that read single keys take nothing else for it.
        let pressed = input.replace("\r\n", "\r").replace('\n', "\r");
        let keys = lock(&self.keys).clone();
        self.is_at_prompt.send_replace(false);
        let mut sent = 0;
        while sent < pressed.len()
            && let Some(keys) = &keys
            && let Some(Ok(Ok(()))) = cancel.run_until_cancelled(timeout(PATIENCE, keys.writable())).await
        {
            match keys.try_write(&pressed.as_bytes()[sent..]) {
                Ok(count) => sent += count,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(_) => break,
            }
        }
        let lines = self.lines_with(text::head(&pressed, sent));
        // A shell joins a line that ends in a backslash with the next.
        let lines = lines.replace("\\\n", "");
        *lock(&self.line) = lines.rsplit(['\n', '\x03']).next().unwrap_or_default().into();
        if sent == pressed.len() {
            return Ok(());
        }
        let message = format!("The job took only {sent} of {} bytes of the input", pressed.len());
        Err(Fault::new(Code::new("input_not_taken"), message).hint("It has ended, or is not reading."))
    }

    /// Waits until the job seems to wait for input or has ended, for `longest` at most.
    pub async fn await_prompt(&self, ended: &CancellationToken, longest: Duration) {
        let mut shown = self.is_at_prompt.subscribe();
        // Whoever allows more time expects a silence.
        let pause = if longest > USUAL_WAIT { longest } else { PAUSE };
        let silence = async {
            loop {
                let is_at_prompt = *shown.borrow_and_update();
                if timeout(if is_at_prompt { PAUSE_AT_PROMPT } else { pause }, shown.changed()).await.is_err()
                {
                    return;
                }
            }
        };
        ended.run_until_cancelled(timeout(longest, silence)).await;
    }
}
