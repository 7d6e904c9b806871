//! Answering a question by key, so that no key that was meant for the prompt answers it.
//!
//! The dialog waits for a pause in typing, and ignores what was read before it was drawn. While typing
//! could still be going on, a key counts only if no other follows it at once.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::desk::{Answer, NO, Question};
use crate::editor::Editor;

/// Without a key for this long, the user has stopped typing.
pub const PAUSE: Duration = Duration::from_millis(700);
/// Within this time the next letter of a word comes.
const HOLD: Duration = Duration::from_millis(350);
/// After this long, the user has seen the dialog.
const NOTICED: Duration = Duration::from_secs(1);

pub struct Dialog {
    /// `None` until it has been drawn.
    pub shown_at: Option<Instant>,
    held: Option<(KeyEvent, Instant)>,
    /// The words of a refusal, while they are written.
    pub note: Option<Editor>,
}

pub enum Effect {
    Nothing,
    Answer(Answer),
    /// The user is typing: these keys are the prompt's, and the dialog gives way.
    Typing(Vec<KeyEvent>),
    /// The key is not the dialog's.
    Pass,
}

impl Dialog {
    pub fn new() -> Self {
        Self { shown_at: None, held: None, note: None }
    }

    pub fn key(&mut self, key: KeyEvent, read_at: Instant, question: &Question, has_draft: bool) -> Effect {
        let Some(shown_at) = self.shown_at.filter(|&shown_at| shown_at <= read_at) else {
            return Effect::Typing(vec![key]);
        };
        if let Some(note) = &mut self.note {
            match key.code {
                KeyCode::Enter => {
                    let note = Some(note.text().trim().to_owned()).filter(|note| !note.is_empty());
                    return Effect::Answer(Answer { key: NO, note });
                }
                KeyCode::Esc => self.note = None,
                _ if note.key(key) => {}
                _ => return Effect::Pass,
            }
            return Effect::Nothing;
        }
        match (letter(key), self.held.take()) {
            (None, Some((held, _))) if key.code == KeyCode::Enter && !has_draft => {
                self.choose(held, question)
            }
            (None, None) if key.code == KeyCode::Enter && !has_draft => Effect::Nothing,
            (None, _) if key.code == KeyCode::Esc || key.modifiers.contains(KeyModifiers::CONTROL) => {
                Effect::Pass
            }
            (_, Some((held, _))) => Effect::Typing(vec![held, key]),
            (Some(letter), None) if question.offers(letter) => {
                if !has_draft && (letter == NO || read_at >= shown_at + NOTICED) {
                    return self.choose(key, question);
                }
                self.held = Some((key, read_at + HOLD));
                Effect::Nothing
            }
            (_, None) => Effect::Typing(vec![key]),
        }
    }

    /// When a key that is held back counts.
    pub fn deadline(&self) -> Option<Instant> {
        self.held.map(|(_, until)| until)
    }

    pub fn time_passed(&mut self, question: &Question) -> Effect {
        let due = self.held.take_if(|(_, until)| *until <= Instant::now());
        due.map_or(Effect::Nothing, |(key, _)| self.choose(key, question))
    }

    fn choose(&mut self, key: KeyEvent, question: &Question) -> Effect {
        match letter(key) {
            Some(NO) if question.takes_note => self.note = Some(Editor::default()),
            Some(key) => return Effect::Answer(Answer { key, note: None }),
            None => {}
        }
        Effect::Nothing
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
        let options = vec![('y', String::new()), ('a', String::new()), (NO, String::new())];
        let reply = tokio::sync::oneshot::channel().0;
        let question =
            Question { subject: Vec::new(), title: String::new(), options, takes_note: true, reply };
        let start = Instant::now();
        let answers = |keys: &[(char, u64)], has_draft| {
            let mut dialog = Dialog { shown_at: Some(start + Duration::from_millis(100)), ..Dialog::new() };
            let mut press = |&(letter, ms): &(char, u64)| {
                dialog.key(
                    KeyCode::Char(letter).into(),
                    start + Duration::from_millis(ms),
                    &question,
                    has_draft,
                )
            };
            keys.iter().map(&mut press).any(|effect| matches!(effect, Effect::Answer(_)))
                || dialog.deadline().is_some()
        };
        assert!(
            answers(&[('y', 150)], false) && answers(&[('Y', 5000)], false) && answers(&[('a', 5000)], true)
        );
        assert!(!answers(&[('y', 99)], false));
        assert!(!answers(&[('a', 150), ('l', 250)], false));
        assert!(!answers(&[('a', 5000), ('n', 5100)], true));
    }
}
