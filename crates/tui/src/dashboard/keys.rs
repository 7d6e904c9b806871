//! What keys and pastes do.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tenon_ops::QuestionAnswer;

use super::list::List;
use super::{Asking, Choice, Dashboard, LiveRow, LiveState, Pane, Purpose, Saved};
use crate::editor::Editor;

impl Dashboard {
    pub fn input(&mut self, event: Event, live: &[LiveRow]) -> Option<Choice> {
        self.follow(live);
        let choice = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.key(key),
            Event::Paste(text) => self.paste(&text),
            _ => None,
        };
        self.follow(live);
        choice
    }

    /// With no field open, a paste is something to look for.
    fn paste(&mut self, text: &str) -> Option<Choice> {
        if self.asking.is_none() {
            self.find();
        }
        match &mut self.asking {
            Some(Asking::Text(Purpose::Answer(_), editor)) => editor.insert(text),
            Some(Asking::Text(_, editor)) => editor.insert(&text.lines().collect::<Vec<_>>().join(" ")),
            Some(Asking::Close(_)) | None => {}
        }
        self.apply_query();
        None
    }

    fn key(&mut self, key: KeyEvent) -> Option<Choice> {
        self.notice = None;
        let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('o'), true) => return Some(Choice::Leave),
            (KeyCode::Char('c'), true) if self.asking.is_none() => return Some(Choice::Leave),
            (KeyCode::Char('c'), true) => KeyCode::Esc,
            (KeyCode::Char('n'), true) => KeyCode::Down,
            (KeyCode::Char('p'), true) => KeyCode::Up,
            (KeyCode::Char(_), _) if !(key.modifiers - KeyModifiers::SHIFT).is_empty() => KeyCode::Null,
            (code, _) => code,
        };
        let Some(asking) = self.asking.take() else { return self.browse(code) };
        let (purpose, mut editor) = match asking {
            Asking::Close(key) => {
                return matches!(code, KeyCode::Char('y' | 'Y')).then_some(Choice::Close(key));
            }
            Asking::Text(purpose, editor) => (purpose, editor),
        };
        let finds = matches!(purpose, Purpose::Filter | Purpose::Search);
        match code {
            KeyCode::Esc => return None,
            KeyCode::Tab | KeyCode::BackTab if finds => return self.browse(code),
            KeyCode::Enter => return self.submit(purpose, editor),
            KeyCode::Up | KeyCode::Down | KeyCode::PageUp | KeyCode::PageDown if finds => self.select(code),
            KeyCode::Up | KeyCode::Down | KeyCode::PageUp | KeyCode::PageDown => {
                _ = self.detail.key(code, usize::MAX)
            }
            _ => _ = editor.key(key),
        }
        self.asking = Some(Asking::Text(purpose, editor));
        self.apply_query();
        None
    }

    fn browse(&mut self, code: KeyCode) -> Option<Choice> {
        match (code, self.pane) {
            (KeyCode::Tab, Pane::Tasks) | (KeyCode::BackTab, Pane::Stored) | (KeyCode::Char('1'), _) => {
                self.focus(Pane::Live)
            }
            (KeyCode::Tab, Pane::Live) | (KeyCode::BackTab, Pane::Tasks) | (KeyCode::Char('2'), _) => {
                self.focus(Pane::Stored)
            }
            (KeyCode::Tab | KeyCode::BackTab | KeyCode::Char('3'), _) | (KeyCode::Char('r'), Pane::Tasks) => {
                self.focus(Pane::Tasks)
            }
            (KeyCode::Right | KeyCode::Char('l'), _) => self.in_detail = self.count(self.pane) > 0,
            (KeyCode::Left | KeyCode::Char('h') | KeyCode::Esc, _) if self.in_detail => {
                self.in_detail = false
            }
            (KeyCode::Esc, Pane::Live) if !self.live.filter.is_empty() => self.live.filter.clear(),
            (KeyCode::Esc, Pane::Stored) if !self.stored.query.is_empty() => self.search(""),
            (KeyCode::Esc | KeyCode::Char('q'), _) => return Some(Choice::Leave),
            (KeyCode::Enter, _) => return self.enter(),
            (KeyCode::Char('n'), Pane::Live | Pane::Stored) => return Some(Choice::New),
            (KeyCode::Char('/'), _) => self.find(),
            (KeyCode::Char('s'), Pane::Live) => self.live.order = self.live.order.next(),
            (KeyCode::Char('p'), Pane::Live) => return Some(Choice::Pin(self.live.selected()?.key)),
            (KeyCode::Char('x'), Pane::Live) => match *self.live.selected()? {
                LiveRow { key, state: LiveState::Idle | LiveState::Failed, .. } => {
                    return Some(Choice::Close(key));
                }
                LiveRow { key, .. } => self.asking = Some(Asking::Close(key)),
            },
            (KeyCode::Char('r'), Pane::Live) => {
                let row = self.live.selected()?;
                self.asking = Some(field(Purpose::LiveTitle(row.key), &row.title));
            }
            (KeyCode::Char('r'), Pane::Stored) => {
                let session = &self.stored.selected()?.session;
                let purpose =
                    self.live_key().map_or(Purpose::StoredTitle(session.id.clone()), Purpose::LiveTitle);
                self.asking = Some(field(purpose, session.title.as_deref().unwrap_or_default()));
            }
            (KeyCode::Char('a'), Pane::Stored) => {
                self.stored.everywhere ^= true;
                self.stored.ask();
            }
            _ if self.in_detail => _ = self.detail.key(code, usize::MAX),
            _ => self.select(code),
        }
        None
    }

    fn focus(&mut self, pane: Pane) {
        (self.pane, self.in_detail, self.detail) = (pane, false, List::default());
        if pane == Pane::Tasks {
            self.tasks.load(true);
        }
    }

    fn select(&mut self, code: KeyCode) {
        let count = self.count(self.pane);
        if self.list(self.pane).key(code, count) {
            self.detail = List::default();
        }
    }

    fn enter(&mut self) -> Option<Choice> {
        match self.pane {
            Pane::Live => Some(Choice::Switch(self.live.selected()?.key)),
            // What is shown is about to be replaced, and is not what was asked for.
            Pane::Stored if self.stored.outdated => None,
            Pane::Stored => {
                let id = &self.stored.selected()?.session.id;
                Some(self.live_key().map_or(Choice::Open(id.clone()), Choice::Switch))
            }
            Pane::Tasks => {
                match self.tasks.question(self.tasks.selected()?) {
                    Some(question) => self.asking = Some(field(Purpose::Answer(question.clone()), "")),
                    None => self.in_detail = true,
                }
                self.detail = List::default();
                None
            }
        }
    }

    /// That of the selected stored session, if it is live.
    fn live_key(&self) -> Option<usize> {
        let id = &self.stored.selected()?.session.id;
        self.seen.iter().find(|row| row.id.as_ref() == Some(id)).map(|row| row.key)
    }

    fn find(&mut self) {
        self.asking = match self.pane {
            Pane::Live => Some(field(Purpose::Filter, &self.live.filter)),
            Pane::Stored => Some(field(Purpose::Search, &self.stored.query)),
            Pane::Tasks => return,
        };
        self.in_detail = false;
    }

    fn apply_query(&mut self) {
        match &self.asking {
            Some(Asking::Text(Purpose::Filter, editor)) => self.live.filter = editor.text().into(),
            Some(Asking::Text(Purpose::Search, editor)) => self.search(&String::from(editor.text())),
            _ => {}
        }
    }

    fn search(&mut self, query: &str) {
        if self.stored.query != query {
            (self.stored.query, self.detail) = (query.into(), List::default());
            self.stored.ask();
        }
    }

    fn submit(&mut self, purpose: Purpose, editor: Box<Editor>) -> Option<Choice> {
        let text = editor.text().trim().to_owned();
        let (store, client, saving) = (self.store.clone(), self.client.clone(), self.saving.clone());
        let typed = Asking::Text(purpose.clone(), editor);
        match purpose {
            Purpose::Filter | Purpose::Search => return self.enter(),
            Purpose::LiveTitle(key) => return Some(Choice::Rename(key, text)),
            Purpose::Answer(_) if text.is_empty() => self.asking = Some(typed),
            Purpose::Answer(question) => drop(tokio::spawn(async move {
                let answer = QuestionAnswer { id: question.id, answer: question.meant(&text).into() };
                let outcome = client.call(&answer, None).await.map(|_| "The Leader has your answer.");
                let _ = saving.send(Saved { outcome, typed });
            })),
            Purpose::StoredTitle(id) => {
                let title = Some(self.secrets.mask(&text).into_owned()).filter(|title| !title.is_empty());
                tokio::spawn(async move {
                    let outcome = store.rename(&id, title, None).await;
                    let _ = saving.send(Saved { outcome: outcome.map(|_| "Renamed."), typed });
                });
            }
        }
        None
    }

    pub(super) fn count(&self, pane: Pane) -> usize {
        match pane {
            Pane::Live => self.live.rows.len(),
            Pane::Stored => self.stored.entries.len(),
            Pane::Tasks => self.tasks.lines().len(),
        }
    }

    pub(super) fn list(&mut self, pane: Pane) -> &mut List {
        match pane {
            Pane::Live => &mut self.live.list,
            Pane::Stored => &mut self.stored.list,
            Pane::Tasks => &mut self.tasks.list,
        }
    }

    /// The keys that matter now, the most useful first.
    pub(super) fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let query = match self.pane {
            Pane::Live => self.live.filter.as_str(),
            Pane::Stored => &self.stored.query,
            Pane::Tasks => "",
        };
        let asks = self.tasks.selected().is_some_and(|line| self.tasks.question(line).is_some());
        let scope = ("a", if self.stored.everywhere { "this project" } else { "all projects" });
        let mut hints = match (&self.asking, self.pane) {
            (Some(Asking::Close(_)), _) => return vec![("y", "close"), ("n", "keep it")],
            (Some(Asking::Text(Purpose::Filter | Purpose::Search, _)), _) => {
                return vec![("enter", "open"), ("↑↓", "choose"), ("esc", "to the list")];
            }
            (Some(Asking::Text(Purpose::Answer(_), _)), _) => {
                return vec![("enter", "send"), ("esc", "not now")];
            }
            (Some(Asking::Text(..)), _) => return vec![("enter", "save"), ("esc", "cancel")],
            _ if self.in_detail => return vec![("↑↓", "scroll"), ("←", "list")],
            (None, Pane::Live) => vec![
                ("enter", "switch"),
                ("n", "new"),
                ("p", "pin"),
                ("r", "rename"),
                ("x", "close"),
                ("/", "filter"),
                ("s", "sort"),
            ],
            (None, Pane::Stored) => {
                vec![("enter", "open"), ("/", "search"), scope, ("r", "rename"), ("n", "new")]
            }
            (None, Pane::Tasks) if asks => vec![("enter", "answer"), ("r", "reload")],
            (None, Pane::Tasks) => vec![("r", "reload")],
        };
        hints.retain(|(key, _)| self.count(self.pane) > 0 || !["enter", "p", "x"].contains(key));
        hints.extend((self.count(self.pane) > 0).then_some(("→", "details")));
        hints.push(("esc", if query.is_empty() { "back" } else { "clear" }));
        hints
    }
}

fn field(purpose: Purpose, text: &str) -> Asking {
    let mut editor = Box::<Editor>::default();
    editor.set(text);
    Asking::Text(purpose, editor)
}
