//! The message being written: its text, its folded pastes, and the messages before it.

use crate::command::{self, Meaning};
use crate::editor::Editor;
use crate::wording::{amount, count};

/// As for the standard input of `tenon run`.
pub const LIMIT: usize = 8 << 20;
/// A longer text is folded.
const MOST_LINES: usize = 12;
const MOST_BYTES: usize = 2000;

#[derive(Default)]
pub struct Draft {
    pub editor: Editor,
    /// Each label that stands in the text, with what it stands for.
    pastes: Vec<(String, String)>,
    /// Newest first.
    pub history: Vec<String>,
    /// The place in the history, and the text that was there before.
    recalled: Option<(usize, String)>,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.editor.text().is_empty()
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let mut rest = self.editor.text();
        let first =
            |rest: &str| self.pastes.iter().filter_map(|paste| Some((rest.find(&paste.0)?, paste))).min();
        while let Some((at, (label, pasted))) = first(rest) {
            text += &rest[..at];
            text += pasted;
            rest = &rest[at + label.len()..];
        }
        text + rest
    }

    /// `false` if the message would be over the limit.
    #[must_use]
    pub fn paste(&mut self, pasted: &str) -> bool {
        let fits = self.text().len() + pasted.len() <= LIMIT;
        if fits {
            // Terminals send each line end of a paste as a carriage return.
            let shown = self.fold(&pasted.replace("\r\n", "\n").replace('\r', "\n"));
            // Only one line, which is not a Markdown image, can be meant as a command.
            let is_prose = shown.trim_end().contains('\n') || shown.starts_with("![");
            if is_prose
                && self.editor.before_cursor().is_empty()
                && !matches!(command::meaning(&shown), Meaning::Prompt)
            {
                self.editor.insert(" ");
            }
            self.editor.insert(&shown);
        }
        fits
    }

    pub fn set(&mut self, text: &str) {
        // A command's name stays in sight.
        let name = match command::meaning(text) {
            Meaning::Command(_) | Meaning::Skill => text.find(' ').map_or(0, |space| space + 1),
            Meaning::Shell if text.len() <= 10 * MOST_BYTES => text.len(),
            Meaning::Shell | Meaning::Prompt => 0,
        };
        let shown = format!("{}{}", &text[..name], self.fold(&text[name..]));
        self.editor.set(shown);
    }

    fn fold(&mut self, text: &str) -> String {
        let lines = text.lines().count();
        if lines <= MOST_LINES && text.len() <= MOST_BYTES {
            return text.into();
        }
        if let Some((label, _)) = self.pastes.iter().find(|(_, known)| known == text) {
            return label.clone();
        }
        let number = self.pastes.len() + 1;
        let bytes = amount(text.len() as u64);
        let label = format!("[Paste {number}: {}, {bytes}B]", count(lines, "line"));
        self.pastes.push((label.clone(), text.into()));
        label
    }

    /// Removes the whole of a folded paste that ends at the cursor.
    pub fn drop_paste(&mut self) -> bool {
        let before = self.editor.before_cursor();
        let label = self.pastes.iter().find(|(label, _)| before.ends_with(label));
        let range = label.map(|(label, _)| before.len() - label.len()..before.len());
        range.map(|range| self.editor.replace(range, "")).is_some()
    }

    /// Empties the draft into the history.
    pub fn take(&mut self) -> (Meaning, String) {
        let meaning = command::meaning(self.editor.text());
        let text = self.text();
        self.history.retain(|earlier| *earlier != text);
        self.history.insert(0, text.clone());
        *self = Self { history: std::mem::take(&mut self.history), ..Self::default() };
        (meaning, text)
    }

    pub fn recall_older(&mut self) {
        let at = self.recalled.as_ref().map_or(0, |(at, _)| at + 1);
        if let Some(older) = self.history.get(at).cloned() {
            let own = self.recalled.take().map_or_else(|| self.editor.text().into(), |(_, own)| own);
            self.recalled = Some((at, own));
            self.set(&older);
        }
    }

    pub fn recall_newer(&mut self) {
        match self.recalled.take() {
            Some((0, own)) => self.editor.set(own),
            Some((at, own)) => {
                self.recalled = Some((at - 1, own));
                self.set(&self.history[at - 1].clone());
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_prose_is_no_command() {
        for (pasted, is_prompt) in
            [("!note\rrm a", true), ("![a](b.png)", true), ("/quit\rnow", true), ("!ls\r", false)]
        {
            let mut draft = Draft::default();
            assert!(draft.paste(pasted));
            assert_eq!(matches!(draft.take().0, Meaning::Prompt), is_prompt, "{pasted}");
        }
    }

    #[test]
    fn a_folded_paste_is_sent_whole_and_is_never_a_command() {
        let mut draft = Draft::default();
        let first = format!("!rm x\r{}[Paste 2: 1 line, 3.0kB]", "line\r\n".repeat(20));
        assert!(draft.paste(&first) && draft.paste(&"x".repeat(3000)) && !draft.paste(&"y".repeat(LIMIT)));
        assert_eq!(draft.editor.text(), "[Paste 1: 22 lines, 130B][Paste 2: 1 line, 3.0kB]");
        let (meaning, text) = draft.take();
        assert!(matches!(meaning, Meaning::Prompt));
        assert_eq!(
            text,
            format!("!rm x\n{}[Paste 2: 1 line, 3.0kB]{}", "line\n".repeat(20), "x".repeat(3000))
        );
    }
}
