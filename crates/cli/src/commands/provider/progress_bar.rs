//! A download's progress on stderr: a bar on a terminal, and a line for each tenth elsewhere.

use std::io::{self, IsTerminal, Write};

use tenon_types::text;

use crate::out::{self, Style};

const BAR_CELLS: usize = 20;

pub struct ProgressBar {
    redraws: bool,
    /// The step that was shown last, and how far it had come.
    shown: Option<(String, usize)>,
}

impl ProgressBar {
    pub fn new() -> Self {
        let redraws = io::stderr().is_terminal() && !out::is_dumb();
        Self { redraws, shown: None }
    }

    /// `step` must be free of control characters.
    pub fn show(&mut self, step: &str, bytes: Option<(u64, u64)>) {
        let step = text::line(step, 30);
        let thousandths = bytes.map_or(0, |(done, all)| (u128::from(done) * 1000 / u128::from(all)) as usize);
        let mark = if self.redraws { thousandths } else { thousandths / 100 };
        match self.shown.replace((step.clone(), mark)) {
            Some((last, last_mark)) if last == step && last_mark == mark => return,
            Some((last, _)) if last != step && self.redraws => draw("\n"),
            _ => {}
        }
        let figures = bytes.map(|(done, all)| {
            format!(" {:3}%  {} of {}", thousandths / 10, out::size(done), out::size(all))
        });
        let figures = figures.unwrap_or_default();
        if !self.redraws {
            return out::note(&[(Style::Plain, &step), (Style::Plain, &figures)]);
        }
        let bar = bytes.map(|_| format!("  {:░<BAR_CELLS$}", "█".repeat(thousandths * BAR_CELLS / 1000)));
        // A line that wraps could not be redrawn, so wrapping is off while it is written.
        draw(&format!("\r\x1b[K\x1b[?7l{step}{}{figures}\x1b[?7h", bar.unwrap_or_default()));
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        if self.redraws && self.shown.is_some() {
            draw("\n");
        }
    }
}

fn draw(codes: &str) {
    let _ = io::stderr().write_all(codes.as_bytes());
}
