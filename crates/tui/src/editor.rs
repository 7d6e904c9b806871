//! A text field that moves by what a reader takes for one character, and wraps at words.

use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::Line;
use tenon_types::text;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

const MOST_UNDOS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    /// What the last kill removed.
    killed: String,
    /// Earlier texts, with their cursors.
    undos: Vec<(String, usize)>,
    /// The last change added to a word, so the next that does is undone with it.
    in_word: bool,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    pub fn set(&mut self, text: impl AsRef<str>) {
        self.replace(0..self.text.len(), text.as_ref());
    }

    pub fn insert(&mut self, text: &str) {
        self.replace(self.cursor..self.cursor, text);
    }

    /// Leaves the cursor after the new text.
    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        let in_word = range.is_empty() && text.len() <= 4 && !text.contains(char::is_whitespace);
        if !(in_word && self.in_word) && self.text[range.clone()] != *text {
            if self.undos.len() == MOST_UNDOS {
                self.undos.remove(0);
            }
            self.undos.push((self.text.clone(), self.cursor));
        }
        self.in_word = in_word;
        self.cursor = range.start + text.len();
        self.text.replace_range(range, text);
    }

    /// Takes readline's keys, and says whether this was one. Enter, Up and Down are the owner's.
    pub fn key(&mut self, key: KeyEvent) -> bool {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        let at = self.cursor;
        match (key.code, control, alt) {
            (KeyCode::Char(letter), false, false) => self.insert(letter.encode_utf8(&mut [0; 4])),
            (KeyCode::Left, false, false) | (KeyCode::Char('b'), true, _) => self.go(self.left()),
            (KeyCode::Right, false, false) | (KeyCode::Char('f'), true, _) => self.go(self.right()),
            (KeyCode::Left, ..) | (KeyCode::Char('b'), ..) => self.go(self.word_left(char::is_alphanumeric)),
            (KeyCode::Right, ..) | (KeyCode::Char('f'), ..) => self.go(self.word_right()),
            (KeyCode::Home, ..) | (KeyCode::Char('a'), true, _) => self.go(self.line().start),
            (KeyCode::End, ..) | (KeyCode::Char('e'), true, _) => self.go(self.line().end),
            (KeyCode::Backspace, false, false) | (KeyCode::Char('h'), true, _) => {
                self.replace(self.left()..at, "")
            }
            (KeyCode::Delete, false, false) | (KeyCode::Char('d'), true, _) => {
                self.replace(at..self.right(), "")
            }
            (KeyCode::Backspace, ..) => self.kill(self.word_left(char::is_alphanumeric)..at),
            (KeyCode::Delete, ..) | (KeyCode::Char('d'), ..) => self.kill(at..self.word_right()),
            (KeyCode::Char('w'), true, _) => self.kill(self.word_left(|letter| !letter.is_whitespace())..at),
            (KeyCode::Char('u'), true, _) => self.kill(self.line().start.min(self.left())..at),
            (KeyCode::Char('k'), true, _) => self.kill(at..self.line().end.max(self.right())),
            (KeyCode::Char('y'), true, _) => self.insert(&self.killed.clone()),
            // Terminals send Ctrl-_ as Ctrl-7.
            (KeyCode::Char('_' | '7' | '-' | '/'), true, _) => self.undo(),
            _ => return false,
        }
        true
    }

    /// Moves some rows down or up, if there is a row there.
    pub fn climb(&mut self, rows: isize, width: u16) -> bool {
        let all = self.rows(width);
        let (column, row) = self.place(&all);
        let Some(target) = row.checked_add_signed(rows).and_then(|row| all.get(row)) else { return false };
        let continues = all.iter().any(|next| next.start == target.end && next != target);
        let mut used = 0;
        let mut at = target.start;
        for character in self.text[target.clone()].graphemes(true) {
            used += shown(character).width();
            if used > column || continues && at + character.len() == target.end {
                break;
            }
            at += character.len();
        }
        self.go(at);
        true
    }

    /// The rows, and the cursor's column and row among them.
    pub fn view(&self, width: u16) -> (Vec<Line<'static>>, (u16, u16)) {
        let rows = self.rows(width);
        let (column, row) = self.place(&rows);
        let line = |row: &Range<usize>| self.text[row.clone()].graphemes(true).map(shown).collect::<String>();
        let cells = |count| u16::try_from(count).unwrap_or(u16::MAX);
        (rows.iter().map(line).map(Line::from).collect(), (cells(column), cells(row)))
    }

    fn place(&self, rows: &[Range<usize>]) -> (usize, usize) {
        let row = rows.partition_point(|row| row.start <= self.cursor).saturating_sub(1);
        let before = &self.text[rows.get(row).map_or(0, |row| row.start)..self.cursor];
        (before.graphemes(true).map(|character| shown(character).width()).sum(), row)
    }

    /// Each leaves a column for the cursor.
    fn rows(&self, width: u16) -> Vec<Range<usize>> {
        let room = usize::from(width.saturating_sub(1));
        let mut rows = Vec::new();
        let mut start = 0;
        let mut used = 0;
        // Where the last word began, and the columns before it.
        let mut word = None;
        for (at, character) in self.text.grapheme_indices(true) {
            if character.ends_with('\n') {
                rows.push(start..at);
                start = at + character.len();
                used = 0;
                word = None;
                continue;
            }
            let columns = shown(character).width();
            while used + columns > room && at > start {
                let (end, gone) = word.take().unwrap_or((at, used));
                rows.push(start..end);
                start = end;
                used -= gone;
            }
            used += columns;
            if character == " " || columns > 1 {
                word = Some((at + character.len(), used));
            }
        }
        rows.push(start..self.text.len());
        rows
    }

    fn go(&mut self, to: usize) {
        self.cursor = to;
        self.in_word = false;
    }

    fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.killed = self.text[range.clone()].into();
            self.replace(range, "");
        }
    }

    fn undo(&mut self) {
        if let Some((text, cursor)) = self.undos.pop() {
            self.text = text;
            self.go(cursor);
        }
    }

    fn left(&self) -> usize {
        self.cursor - self.before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn right(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn word_left(&self, in_word: fn(char) -> bool) -> usize {
        self.cursor - word(self.before_cursor().graphemes(true).rev(), in_word)
    }

    fn word_right(&self) -> usize {
        self.cursor + word(self.text[self.cursor..].graphemes(true), char::is_alphanumeric)
    }

    fn line(&self) -> Range<usize> {
        let end = self.text[self.cursor..].find('\n').map_or(self.text.len(), |end| self.cursor + end);
        self.before_cursor().rfind('\n').map_or(0, |end| end + 1)..end
    }
}

/// The bytes up to the end of the first word.
fn word<'a>(characters: impl Iterator<Item = &'a str>, in_word: fn(char) -> bool) -> usize {
    let mut reached = false;
    let within = characters.take_while(|character| {
        let is_letter = character.starts_with(in_word);
        reached |= is_letter;
        is_letter || !reached
    });
    within.map(str::len).sum()
}

/// The text keeps what cannot be drawn, and the screen gets a sign.
fn shown(character: &str) -> &str {
    match character {
        "\t" => "    ",
        _ if character.contains(text::is_control) => "\u{fffd}",
        _ => character,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(text: &str, keys: &[(KeyCode, KeyModifiers)]) -> Editor {
        let mut editor = Editor::default();
        editor.insert(text);
        keys.iter().for_each(|&(code, modifiers)| assert!(editor.key(KeyEvent::new(code, modifiers))));
        editor
    }

    const LEFT: (KeyCode, KeyModifiers) = (KeyCode::Left, KeyModifiers::NONE);

    fn control(letter: char) -> (KeyCode, KeyModifiers) {
        (KeyCode::Char(letter), KeyModifiers::CONTROL)
    }

    #[test]
    fn the_cursor_steps_over_whole_characters() {
        let text = "a修👨‍👩‍👧e\u{301}";
        let columns = (0..5).map(|steps| typed(text, &vec![LEFT; steps]).view(80).1.0);
        assert_eq!(columns.collect::<Vec<_>>(), [6, 5, 3, 1, 0]);
        assert_eq!(typed(text, &[LEFT, (KeyCode::Backspace, KeyModifiers::NONE)]).text(), "a修e\u{301}");
    }

    #[test]
    fn rows_break_at_words_and_the_cursor_climbs_them() {
        let mut editor = typed("one two three\n修好了修好了\x1b", &[]);
        let (rows, cursor) = editor.view(10);
        let rows: Vec<_> = rows.iter().map(Line::to_string).collect();
        assert_eq!(rows, ["one two ", "three", "修好了修", "好了\u{fffd}"]);
        assert_eq!(cursor, (5, 3));
        let ups: Vec<_> = (0..4).map(|_| (editor.climb(-1, 10), editor.view(10).1)).collect();
        assert_eq!(ups, [(true, (4, 2)), (true, (4, 1)), (true, (4, 0)), (false, (4, 0))]);
    }

    #[test]
    fn what_is_killed_can_be_yanked_or_undone() {
        assert_eq!(typed("fix src/a.rs ", &[control('w')]).text(), "fix ");
        assert_eq!(typed("one two", &[control('w'), control('a'), control('y')]).text(), "twoone ");
        assert_eq!(typed("one\ntwo", &[control('u'), control('u'), control('7')]).text(), "one\n");
    }
}
