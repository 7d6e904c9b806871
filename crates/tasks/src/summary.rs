//! A completed task's summary, which covers all its follow-ups.

use tenon_types::text;

use crate::{Board, TEXT_LIMIT, Task};

/// The most files with weakened tests that a summary names.
const MOST_TESTS: usize = 100;

impl Task {
    /// What was said at each completion, then what Tenon has found.
    pub(crate) fn summary(&self) -> String {
        let mut whole = String::new();
        for said in &self.summaries {
            if said.trim().is_empty() && whole.is_empty() {
                whole.clone_from(&self.plan.title);
            } else if said.contains(whole.trim()) {
                whole.clone_from(said);
            } else if !whole.contains(said.trim()) {
                whole = format!("{}\n\nFollow-up: {said}", whole.trim_end());
            }
        }
        let mut whole = text::clip(&whole, TEXT_LIMIT, "The task's record has it all.").into_owned();
        if !self.weakened_tests.is_empty() {
            whole += "\n\nTenon found these tests deleted or possibly weakened:";
            whole.extend(self.weakened_tests.iter().map(|line| format!("\n- {line}")));
        }
        whole
    }
}

impl Board {
    /// For the summary of the completion that follows.
    pub fn set_weakened_tests(&mut self, mut lines: Vec<String>) {
        if lines.len() > MOST_TESTS {
            let more = lines.split_off(MOST_TESTS).len();
            lines.push(format!("and {more} more files"));
        }
        self.task_mut().weakened_tests = lines;
    }
}
