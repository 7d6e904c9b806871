//! Putting the Leader's question or plan to the user on the terminal, in a way that can be given up at any moment.

use std::io::{self, Write};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::termios::{LocalModes, OptionalActions, QueueSelector, tcflush, tcgetattr, tcsetattr};
use tenon_tasks::Question;
use tenon_types::log::OrWarn;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::screen::{Size, wrap};
use crate::out::{self, Style};

/// Input that follows a line's end this closely was pasted with it.
const PASTE_GAP: Duration = Duration::from_millis(50);

pub struct QuestionPrompt {
    label: &'static str,
    keyboard: Receiver,
    /// The cursor is still on the line that is being typed.
    is_typing: bool,
    typed: Vec<u8>,
}

impl QuestionPrompt {
    pub fn open(question: &Question, size: Size) -> io::Result<Self> {
        let label =
            if question.options.is_empty() { "Answer: " } else { "Answer (a number, or your own words): " };
        let id = format!("  {}", question.id);
        let prompt = Self::show(
            &[(Style::Warning, "The Leader asks"), (Style::Dim, &id)],
            &question.text,
            label,
            size,
        )?;
        for (option, number) in question.options.iter().zip(1..) {
            out::note(&[(Style::Bold, &format!("{number:>3}  ")), (Style::Plain, option)]);
        }
        Ok(prompt)
    }

    pub fn for_plan(plan: &str, size: Size) -> io::Result<Self> {
        Self::show(
            &[(Style::Warning, "The Leader's plan")],
            plan,
            "Go ahead? (yes, no, or what to change): ",
            size,
        )
    }

    fn show(heading: &[(Style, &str)], words: &str, label: &'static str, size: Size) -> io::Result<Self> {
        // Opened anew, since stdin must not be made non-blocking: the shell shares it.
        let terminal =
            rustix::fs::open("/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        // What was typed before the question cannot be its answer.
        tcflush(&terminal, QueueSelector::IFlush)?;
        let keyboard = Receiver::from_owned_fd_unchecked(terminal)?;
        out::note(&[]);
        out::note(heading);
        for line in words.lines().flat_map(|line| wrap(line, size.width.saturating_sub(2))) {
            out::note(&[(Style::Plain, "  "), (Style::Plain, &line)]);
        }
        Ok(Self { label, keyboard, is_typing: false, typed: Vec::new() })
    }

    /// `None` is the end of input. Nothing is lost if the future is dropped.
    pub async fn answer(&mut self) -> Option<String> {
        loop {
            if !std::mem::replace(&mut self.is_typing, true) {
                let _ = io::stderr().write_all(self.label.as_bytes());
            }
            self.read_lines().await?;
            self.is_typing = false;
            let typed = String::from_utf8_lossy(&std::mem::take(&mut self.typed)).trim().to_owned();
            if !typed.is_empty() {
                return Some(typed);
            }
        }
    }

    /// Reads up to a line's end that nothing follows.
    async fn read_lines(&mut self) -> Option<()> {
        let mut line = [0; 4096];
        loop {
            let patience = if self.typed.ends_with(b"\n") { PASTE_GAP } else { Duration::MAX };
            let length = match tokio::time::timeout(patience, self.keyboard.read(&mut line)).await {
                Ok(read) => read.ok().filter(|&length| length > 0)?,
                Err(_) => match self.read_unended(&mut line) {
                    Ok(length @ 1..) => length,
                    _ => return Some(()),
                },
            };
            self.typed.extend(&line[..length]);
        }
    }

    /// A paste's last line may have no end yet, and a terminal gives that only outside its line mode.
    fn read_unended(&self, line: &mut [u8]) -> rustix::io::Result<usize> {
        let modes = tcgetattr(&self.keyboard)?;
        let mut raw = modes.clone();
        raw.local_modes -= LocalModes::ICANON;
        tcsetattr(&self.keyboard, OptionalActions::Now, &raw)?;
        let read = rustix::io::read(&self.keyboard, line);
        tcsetattr(&self.keyboard, OptionalActions::Now, &modes).or_warn("restore the terminal");
        read
    }
}

impl Drop for QuestionPrompt {
    fn drop(&mut self) {
        // Half an answer must not reach the shell.
        let _ = tcflush(&self.keyboard, QueueSelector::IFlush);
        out::note(&[]);
    }
}
