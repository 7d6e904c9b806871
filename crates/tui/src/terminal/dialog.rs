//! Answering a question by key, so that no key that was meant for the prompt answers it.
//!
//! The dialog waits until the draft is empty and typing has paused, and ignores what was read before it was
//! drawn. A letter counts only if no other follows it at once, since it may start a word.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tenon_session::Answer;

use crate::editor::Editor;
use crate::live::{QuestionView, TYPE};

/// Without a key for this long, the user has stopped typing.
pub const PAUSE: Duration = Duration::from_millis(700);
/// Within this time the next letter of a word comes.
const HOLD: Duration = Duration::from_millis(350);

pub struct Dialog {
    /// `None` until it has been drawn.
    pub shown_at: Option<Instant>,
    held: Option<(KeyEvent, Instant)>,
    /// The words of a refusal or of an answer, while they are written.
    pub note: Option<Editor>,
}

pub enum DialogAction {
    Nothing,
    Answer(Answer),
    /// The user is typing: these keys are the prompt's, and the dialog gives way.
    Typing(Vec<KeyEvent>),
    /// The key is not the dialog's.
    Pass,
}

impl Dialog {
    pub fn new(note: Option<Editor>) -> Self {
        Self { shown_at: None, held: None, note }
    }

    pub fn key(&mut self, key: KeyEvent, read_at: Instant, question: &QuestionView) -> DialogAction {
        if self.note.is_none() && self.shown_at.is_none_or(|shown_at| read_at < shown_at) {
            return DialogAction::Typing(vec![key]);
        }
        if let Some(note) = &mut self.note {
            match key.code {
                KeyCode::Enter => {
                    return question.typed(note.text()).map_or(DialogAction::Nothing, DialogAction::Answer);
                }
                KeyCode::Esc => self.note = None,
                _ if note.key(key) => {}
                _ => return DialogAction::Pass,
            }
            return DialogAction::Nothing;
        }
        match (letter(key), self.held.take()) {
            (None, held) if key.code == KeyCode::Enter => {
                held.map_or(DialogAction::Nothing, |(held, _)| self.choose(held, question, false))
            }
            (None, _) if matches!(key.code, KeyCode::Esc | KeyCode::BackTab) => DialogAction::Pass,
            (None, _) if key.modifiers.contains(KeyModifiers::CONTROL) => DialogAction::Pass,
            (_, Some((held, _))) => DialogAction::Typing(vec![held, key]),
            (Some(letter), None) if question.answer(letter).is_some() => {
                self.held = Some((key, read_at + HOLD));
                DialogAction::Nothing
            }
            (_, None) => DialogAction::Typing(vec![key]),
        }
    }

    /// When a key that is held back counts.
    pub fn deadline(&self) -> Option<Instant> {
        self.held.map(|(_, until)| until)
    }

    pub fn time_passed(&mut self, question: &QuestionView) -> DialogAction {
        let due = self.held.take_if(|(_, until)| *until <= Instant::now());
        due.map_or(DialogAction::Nothing, |(key, _)| self.choose(key, question, question.takes_note))
    }

    fn choose(&mut self, key: KeyEvent, question: &QuestionView, asks_why: bool) -> DialogAction {
        match letter(key).and_then(|letter| question.answer(letter)) {
            Some(Answer::No(_)) if asks_why || letter(key) == Some(TYPE) => {
                self.note = Some(Editor::default())
            }
            Some(answer) => return DialogAction::Answer(answer),
            None => {}
        }
        DialogAction::Nothing
    }
}

fn letter(key: KeyEvent) -> Option<char> {
    let is_plain = key.modifiers.difference(KeyModifiers::SHIFT).is_empty();
    key.code.as_char().filter(|_| is_plain).map(|letter| letter.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_by_itself_after_the_dialog_appeared_answers() {
        let options = vec![('y', String::new()), ('a', String::new()), ('n', String::new())];
        let question = QuestionView {
            subject: Vec::new(),
            title: String::new(),
            options,
            takes_note: true,
            inquiry: None,
        };
        let start = Instant::now();
        let answers = |keys: &[(char, u64)]| {
            let mut dialog =
                Dialog { shown_at: Some(start + Duration::from_millis(100)), ..Dialog::new(None) };
            let mut press = |&(letter, ms): &(char, u64)| {
                dialog.key(KeyCode::Char(letter).into(), start + Duration::from_millis(ms), &question)
            };
            keys.iter().map(&mut press).any(|effect| matches!(effect, DialogAction::Answer(_)))
                || dialog.deadline().is_some()
        };
        assert!(answers(&[('y', 150)]) && answers(&[('Y', 5000)]));
        assert!(!answers(&[('y', 99)]));
        assert!(!answers(&[('a', 150), ('l', 250)]));
        assert!(!answers(&[('a', 5000), ('c', 5100)]));
        assert!(!answers(&[('n', 5000), ('o', 5100)]));
    }
}
