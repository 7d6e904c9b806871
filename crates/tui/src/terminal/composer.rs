//! The prompt: its keys, its menus, and what those need, which is loaded in the background on first use.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tenon_types::log::OrWarn;
use tokio::task::JoinSet;

use super::draft::Draft;
use super::menu::{self, Menu, MenuItem, Query};
use super::tty::is_control;
use crate::live::{LiveSessions, UiContext, When};

const MOST_FILES: usize = 200_000;
const MOST_HISTORY: usize = 500;

/// What a key asks of the composer's owner.
pub enum ComposerAction {
    Nothing,
    Send(When),
    /// The key is not the composer's.
    Pass,
}

enum Loaded {
    History(Vec<String>),
    Skills(Vec<(String, String)>),
    Models(Vec<String>),
    Files { all: Arc<[String]>, query: String, choices: Vec<MenuItem> },
}

#[derive(Default)]
pub struct Composer {
    pub draft: Draft,
    pub menu: Option<Menu>,
    /// The menu that the user closed stays closed while this is asked for.
    dismissed: Option<Query>,
    /// The draft that a search of the history has put aside.
    aside: Option<String>,
    skills: Vec<(String, String)>,
    models: Option<Vec<String>>,
    files: Option<Arc<[String]>>,
    /// The query that the file menu's choices answer.
    answered: Option<String>,
    is_searching_files: bool,
    loads: JoinSet<Loaded>,
}

impl Composer {
    pub fn load_history(&mut self, shared: Arc<UiContext>) {
        self.loads.spawn(async move { Loaded::History(shared.recent_prompts(MOST_HISTORY).await) });
    }

    pub fn is_searching_history(&self) -> bool {
        self.aside.is_some()
    }

    pub fn key(&mut self, key: KeyEvent, width: u16, sessions: &LiveSessions) -> ComposerAction {
        let wanted = self.menu_key(key).unwrap_or_else(|| self.draft_key(key, width, sessions));
        self.refresh(sessions);
        wanted
    }

    fn menu_key(&mut self, key: KeyEvent) -> Option<ComposerAction> {
        let menu = self.menu.as_mut()?;
        let is_search = self.aside.is_some();
        match key.code {
            KeyCode::Up => menu.step(-1),
            KeyCode::Down => menu.step(1),
            _ if is_control(key, 'p') => menu.step(-1),
            _ if is_control(key, 'n') || is_control(key, 'r') && is_search => menu.step(1),
            _ if key.code == KeyCode::Esc || is_search && (is_control(key, 'c') || is_control(key, 'g')) => {
                self.dismissed = Some(menu.query.clone());
                if let Some(aside) = self.aside.take() {
                    self.draft.editor.set(aside);
                }
            }
            KeyCode::Tab | KeyCode::Enter if key.modifiers.is_empty() => {
                return self.choose(key.code == KeyCode::Enter);
            }
            _ => return None,
        }
        Some(ComposerAction::Nothing)
    }

    fn choose(&mut self, is_enter: bool) -> Option<ComposerAction> {
        let menu = self.menu.as_ref()?;
        let is_stale = matches!(&menu.query, Query::File(query) if self.answered.as_ref() != Some(query));
        let typed = &self.draft.editor.text()[menu.range.clone()];
        let choice = menu.chosen().filter(|_| !is_stale).cloned();
        match (&menu.query, choice) {
            (Query::History(_), None) => {}
            (Query::History(_), Some(choice)) => {
                // What was put aside stays within reach of Up.
                self.draft.history.splice(..0, self.aside.take().filter(|aside| !aside.is_empty()));
                self.draft.set(&choice.text);
                self.dismissed = Query::of(&self.draft).map(|(query, _)| query);
            }
            (Query::Model(query), _) if is_enter && query.is_empty() && menu.selected == 0 => return None,
            (_, Some(choice)) if !is_enter || choice.text.trim_end() != typed => {
                self.draft.editor.replace(menu.range.clone(), &choice.text);
                if is_enter && choice.is_whole {
                    return Some(ComposerAction::Send(When::Now));
                }
            }
            _ if is_enter => return None,
            _ => {}
        }
        Some(ComposerAction::Nothing)
    }

    fn draft_key(&mut self, key: KeyEvent, width: u16, sessions: &LiveSessions) -> ComposerAction {
        let draft = &mut self.draft;
        let up = key.code == KeyCode::Up || is_control(key, 'p');
        let down = key.code == KeyCode::Down || is_control(key, 'n');
        match key.code {
            KeyCode::Enter if key.modifiers.intersects(KeyModifiers::SHIFT | KeyModifiers::ALT) => {
                draft.editor.insert("\n")
            }
            _ if is_control(key, 'j') => draft.editor.insert("\n"),
            KeyCode::Enter | KeyCode::Tab if draft.editor.text().trim().is_empty() => {}
            KeyCode::Enter => return ComposerAction::Send(When::Now),
            KeyCode::Tab if sessions.current().busy.is_some() => return ComposerAction::Send(When::Next),
            _ if up || down => {
                match (draft.editor.climb(if up { -1 } else { 1 }, width), up) {
                    (true, _) => return ComposerAction::Nothing,
                    (false, true) => draft.recall_older(),
                    (false, false) => draft.recall_newer(),
                }
                self.dismissed = Query::of(draft).map(|(query, _)| query);
            }
            _ if is_control(key, 'r') => {
                self.aside = Some(draft.editor.text().into());
                self.dismissed = None;
                draft.editor.set("");
            }
            KeyCode::Backspace if draft.drop_paste() => {}
            _ if draft.editor.key(key) => {}
            _ => return ComposerAction::Pass,
        }
        ComposerAction::Nothing
    }

    /// Makes the menu match the draft.
    pub fn refresh(&mut self, sessions: &LiveSessions) {
        let asked = match self.aside {
            Some(_) => Some((Query::History(self.draft.editor.text().into()), 0..0)),
            None => Query::of(&self.draft),
        };
        let old = self.menu.take();
        self.dismissed.take_if(|dismissed| asked.as_ref().is_none_or(|(query, _)| query != dismissed));
        let Some((query, range)) = asked.filter(|_| self.dismissed.is_none()) else {
            // The next menu sees the project as it is then.
            self.files = None;
            self.answered = None;
            return;
        };
        let selected = old.as_ref().filter(|old| old.query == query).map_or(0, |old| old.selected);
        let shared = Arc::clone(&sessions.shared);
        let place = sessions.current().place.clone();
        let choices = match &query {
            Query::History(query) => Some(menu::history(query, &self.draft.history)),
            Query::Command(query) => {
                if old.is_none() {
                    self.loads.spawn(async move {
                        Loaded::Skills(
                            shared.skills(place).await.or_warn("list the skills").unwrap_or_default(),
                        )
                    });
                }
                Some(menu::commands(query, &self.skills))
            }
            Query::Model(query) => {
                if self.models.is_none() && !old.is_some_and(|old| matches!(old.query, Query::Model(_))) {
                    self.loads.spawn(async move {
                        Loaded::Models(shared.models().await.or_warn("list the models").unwrap_or_default())
                    });
                }
                self.models.as_ref().map(|models| menu::models(query, models))
            }
            Query::File(query) => {
                self.search_files(query, place.cwd);
                old.filter(|old| matches!(old.query, Query::File(_))).and_then(|old| old.choices)
            }
        };
        self.menu = Some(Menu { query, range, choices, selected });
    }

    /// One search at a time, so that fast typing skips some.
    fn search_files(&mut self, query: &str, cwd: PathBuf) {
        if self.answered.as_deref() == Some(query) || std::mem::replace(&mut self.is_searching_files, true) {
            return;
        }
        let known = self.files.clone();
        let query = query.to_owned();
        self.loads.spawn_blocking(move || {
            let all = known.unwrap_or_else(|| {
                let paths = tenon_host::project_files(&cwd, MOST_FILES).into_iter();
                let mut names: Vec<_> =
                    paths.filter_map(|path| path.into_os_string().into_string().ok()).collect();
                names.sort_by_key(|name| name.starts_with('.'));
                names.into()
            });
            Loaded::Files { choices: menu::files(&query, &all), all, query }
        });
    }

    /// Waits until something has been loaded, after which the menu needs a refresh. It is cancel-safe.
    pub async fn loaded(&mut self) {
        match self.loads.join_next().await {
            None => std::future::pending().await,
            Some(Err(_)) => self.is_searching_files = false,
            Some(Ok(Loaded::History(stored))) => self.draft.history.extend(stored),
            Some(Ok(Loaded::Skills(skills))) => self.skills = skills,
            Some(Ok(Loaded::Models(models))) => self.models = Some(models),
            Some(Ok(Loaded::Files { all, query, choices })) => {
                self.is_searching_files = false;
                if let Some(menu @ Menu { query: Query::File(_), .. }) = &mut self.menu {
                    self.files = Some(all);
                    self.answered = Some(query);
                    menu.choices = Some(choices);
                    menu.selected = 0;
                }
            }
        }
    }
}
