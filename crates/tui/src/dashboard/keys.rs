//! What keys and pastes do.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tenon_ops::QuestionAnswer;

use super::list::List;
use super::{Dashboard, DashboardAction, Field, Footer, LiveRow, LiveState, Pane, SaveOutcome};
use crate::editor::Editor;

impl Dashboard {
    pub fn input(&mut self, event: Event, live: &[LiveRow]) -> Option<DashboardAction> {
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
    fn paste(&mut self, text: &str) -> Option<DashboardAction> {
        if self.asking.is_none() {
            self.find();
        }
        match &mut self.asking {
            Some(Footer::Text(Field::Answer(_), editor)) => editor.insert(text),
            Some(Footer::Text(_, editor)) => editor.insert(&text.lines().collect::<Vec<_>>().join(" ")),
            Some(Footer::Close(_)) | None => {}
        }
        self.apply_query();
        None
    }

    fn key(&mut self, key: KeyEvent) -> Option<DashboardAction> {
        self.notice = None;
        let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('o'), true) => return Some(DashboardAction::Leave),
            (KeyCode::Char('c'), true) if self.asking.is_none() => return Some(DashboardAction::Leave),
            (KeyCode::Char('c'), true) => KeyCode::Esc,
            (KeyCode::Char('n'), true) => KeyCode::Down,
            (KeyCode::Char('p'), true) => KeyCode::Up,
            (KeyCode::Char(_), _) if !(key.modifiers - KeyModifiers::SHIFT).is_empty() => KeyCode::Null,
            (code, _) => code,
        };
        let Some(asking) = self.asking.take() else { return self.browse(code) };
        let (purpose, mut editor) = match asking {
            Footer::Close(key) => {
                return matches!(code, KeyCode::Char('y' | 'Y')).then_some(DashboardAction::Close(key));
            }
            Footer::Text(purpose, editor) => (purpose, editor),
        };
        let finds = matches!(purpose, Field::Filter | Field::Search);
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
        self.asking = Some(Footer::Text(purpose, editor));
        self.apply_query();
        None
    }

    fn browse(&mut self, code: KeyCode) -> Option<DashboardAction> {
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
            (KeyCode::Esc | KeyCode::Char('q'), _) => return Some(DashboardAction::Leave),
            (KeyCode::Enter, _) => return self.enter(),
            (KeyCode::Char('n'), Pane::Live | Pane::Stored) => return Some(DashboardAction::New),
            (KeyCode::Char('/'), _) => self.find(),
            (KeyCode::Char('s'), Pane::Live) => self.live.order = self.live.order.next(),
            (KeyCode::Char('p'), Pane::Live) => return Some(DashboardAction::Pin(self.live.selected()?.key)),
            (KeyCode::Char('x'), Pane::Live) => match *self.live.selected()? {
                LiveRow { key, state: LiveState::Idle | LiveState::Failed, .. } => {
                    return Some(DashboardAction::Close(key));
                }
                LiveRow { key, .. } => self.asking = Some(Footer::Close(key)),
            },
            (KeyCode::Char('r'), Pane::Live) => {
                let row = self.live.selected()?;
                self.asking = Some(field(Field::LiveTitle(row.key), &row.title));
            }
            (KeyCode::Char('r'), Pane::Stored) => {
                let session = &self.stored.selected()?.session;
                let purpose =
                    self.live_key().map_or(Field::StoredTitle(session.id.clone()), Field::LiveTitle);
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
        self.pane = pane;
        self.in_detail = false;
        self.detail = List::default();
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

    fn enter(&mut self) -> Option<DashboardAction> {
        match self.pane {
            Pane::Live => Some(DashboardAction::Switch(self.live.selected()?.key)),
            // What is shown is about to be replaced, and is not what was asked for.
            Pane::Stored if self.stored.outdated => None,
            Pane::Stored => {
                let id = &self.stored.selected()?.session.id;
                Some(self.live_key().map_or(DashboardAction::Open(id.clone()), DashboardAction::Switch))
            }
            Pane::Tasks => {
                match self.tasks.question(self.tasks.selected()?) {
                    Some(question) => self.asking = Some(field(Field::Answer(question.clone()), "")),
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
            Pane::Live => Some(field(Field::Filter, &self.live.filter)),
            Pane::Stored => Some(field(Field::Search, &self.stored.query)),
            Pane::Tasks => return,
        };
        self.in_detail = false;
    }

    fn apply_query(&mut self) {
        match &self.asking {
            Some(Footer::Text(Field::Filter, editor)) => self.live.filter = editor.text().into(),
            Some(Footer::Text(Field::Search, editor)) => self.search(&String::from(editor.text())),
            _ => {}
        }
    }

    fn search(&mut self, query: &str) {
        if self.stored.query != query {
            self.stored.query = query.into();
            self.detail = List::default();
            self.stored.ask();
        }
    }

    fn submit(&mut self, purpose: Field, editor: Box<Editor>) -> Option<DashboardAction> {
        let text = editor.text().trim().to_owned();
        let store = self.store.clone();
        let client = self.client.clone();
        let saving = self.saving.clone();
        let typed = Footer::Text(purpose.clone(), editor);
        match purpose {
            Field::Filter | Field::Search => return self.enter(),
            Field::LiveTitle(key) => return Some(DashboardAction::Rename(key, text)),
            Field::Answer(_) if text.is_empty() => self.asking = Some(typed),
            Field::Answer(question) => drop(tokio::spawn(async move {
                let answer = QuestionAnswer { id: question.id, answer: question.meant(&text).into() };
                let outcome = client.call(&answer, None).await.map(|_| "The Leader has your answer.");
                let _ = saving.send(SaveOutcome { outcome, typed });
            })),
            Field::StoredTitle(id) => {
                let title = Some(self.secrets.mask(&text).into_owned()).filter(|title| !title.is_empty());
                tokio::spawn(async move {
                    let outcome = store.rename(&id, title, None).await;
                    let _ = saving.send(SaveOutcome { outcome: outcome.map(|_| "Renamed."), typed });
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
            (Some(Footer::Close(_)), _) => return vec![("y", "close"), ("n", "keep it")],
            (Some(Footer::Text(Field::Filter | Field::Search, _)), _) => {
                return vec![("enter", "open"), ("↑↓", "choose"), ("esc", "to the list")];
            }
            (Some(Footer::Text(Field::Answer(_), _)), _) => {
                return vec![("enter", "send"), ("esc", "not now")];
            }
            (Some(Footer::Text(..)), _) => return vec![("enter", "save"), ("esc", "cancel")],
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

fn field(purpose: Field, text: &str) -> Footer {
    let mut editor = Box::<Editor>::default();
    editor.set(text);
    Footer::Text(purpose, editor)
}
