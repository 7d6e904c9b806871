//! Asking the Leader's question on the terminal, in a way that can be given up at any moment.

use std::io::{self, Write};

use rustix::fs::{Mode, OFlags};
use rustix::termios::{QueueSelector, tcflush};
use tenon_tasks::Question;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::screen::{Size, wrap};
use crate::out::{self, Style};

pub struct Prompt {
    pub question: Question,
    keyboard: Receiver,
    /// The cursor is still on the line that is being typed.
    is_typing: bool,
}

impl Prompt {
    pub fn open(question: &Question, size: Size) -> io::Result<Self> {
        // Opened anew, since stdin must not be made non-blocking: the shell shares it.
        let terminal =
            rustix::fs::open("/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        // What was typed before the question cannot be its answer.
        tcflush(&terminal, QueueSelector::IFlush)?;
        let keyboard = Receiver::from_owned_fd_unchecked(terminal)?;
        out::note(&[]);
        out::note(&[(Style::Warning, "The Leader asks"), (Style::Dim, &format!("  {}", question.id))]);
        for line in question.text.lines().flat_map(|line| wrap(line, size.width.saturating_sub(2))) {
            out::note(&[(Style::Plain, "  "), (Style::Plain, &line)]);
        }
        for (option, number) in question.options.iter().zip(1..) {
            out::note(&[(Style::Bold, &format!("{number:>3}  ")), (Style::Plain, option)]);
        }
        Ok(Self { question: question.clone(), keyboard, is_typing: false })
    }

    /// `None` is the end of input. Nothing is lost if the future is dropped.
    pub async fn answer(&mut self) -> Option<String> {
        let (options, mut line) = (&self.question.options, [0; 4096]);
        loop {
            if !std::mem::replace(&mut self.is_typing, true) {
                let label =
                    if options.is_empty() { "Answer: " } else { "Answer (a number, or your own words): " };
                let _ = io::stderr().write_all(label.as_bytes());
            }
            let length = self.keyboard.read(&mut line).await.ok().filter(|&length| length > 0)?;
            self.is_typing = false;
            let typed = String::from_utf8_lossy(&line[..length]).trim().to_owned();
            if !typed.is_empty() {
                return Some(self.question.meant(&typed).into());
            }
        }
    }
}

impl Drop for Prompt {
    fn drop(&mut self) {
        // Half an answer, or the rest of a pasted one, must not reach the shell.
        let _ = tcflush(&self.keyboard, QueueSelector::IFlush);
        out::note(&[]);
    }
}
