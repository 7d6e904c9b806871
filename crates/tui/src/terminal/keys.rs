//! Where each key goes: to the dashboard, a dialog, the prompt, or the session.

use std::io;
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent};
use rustix::process::{Signal, kill_current_process_group};

use super::composer::ComposerAction;
use super::dialog::DialogAction;
use super::tty::{Input, is_control};
use super::view::{self, Overlay};
use super::{App, external_editor, live_rows};
use crate::command;
use crate::dashboard::{Dashboard, DashboardAction, Pane};
use crate::live::{UiAction, When};
use crate::render::Para;
use crate::signals::Ending;
use crate::wording;

const OTHERS_WORK: &str = "Other sessions are working. Ctrl-C again stops them and leaves.";

const AGAIN: &str = "Ctrl-C again leaves.";
/// For the second press of a Ctrl-C or a Shift-Tab that is pressed twice.
const TWICE: Duration = Duration::from_millis(1500);

impl App {
    pub(super) async fn input(&mut self, input: Input) -> io::Result<()> {
        match &input.event {
            Event::Resize(..) => self.screen.resized(),
            Event::FocusGained => self.has_focus = Some(true),
            Event::FocusLost => self.has_focus = Some(false),
            &Event::Key(key) if is_control(key, 'z') => {
                self.screen.give_back();
                kill_current_process_group(Signal::TSTP)?;
                self.screen.take_back()?;
            }
            event if self.dashboard.is_some() => self.dashboard_input(event.clone()),
            Event::Paste(pasted) => self.paste(pasted, input.read_at),
            &Event::Key(key) => {
                let live = self.sessions.current();
                let asked = self.dialog.as_mut().zip(live.question.as_ref());
                let keys = match asked.filter(|_| self.presented == Some(live.question_id())) {
                    None => vec![key],
                    Some((dialog, question)) => match dialog.key(key, input.read_at, question) {
                        DialogAction::Pass => return self.session_key(key, None).await,
                        effect => self.dialog_effect(effect),
                    },
                };
                for key in keys {
                    self.typed_at = Some(input.read_at);
                    self.prompt_key(key).await?;
                }
            }
            Event::Mouse(_) => {}
        }
        Ok(())
    }

    pub(super) fn time_passed(&mut self) {
        if self.widening.is_some_and(|(_, at)| at <= Instant::now()) {
            self.settle_mode();
        }
        let live = self.sessions.current();
        let asked = self.dialog.as_mut().zip(live.question.as_ref());
        if let Some((dialog, question)) = asked.filter(|_| self.presented == Some(live.question_id())) {
            let effect = dialog.time_passed(question);
            self.dialog_effect(effect);
        }
    }

    /// The way from `ask` to `read-only` leads through the widest mode, in which nothing may run meanwhile.
    fn cycle_mode(&mut self) {
        let next = self.shown_mode().next();
        let live = self.sessions.current();
        self.widening = (next > live.session.mode()).then(|| (next, Instant::now() + TWICE));
        if self.widening.is_none() {
            live.set_mode(next);
        }
    }

    fn settle_mode(&mut self) {
        if let Some((mode, _)) = self.widening.take() {
            self.sessions.current().set_mode(mode);
        }
    }

    /// Gives the keys that turn out to be the prompt's.
    fn dialog_effect(&mut self, effect: DialogAction) -> Vec<KeyEvent> {
        match effect {
            DialogAction::Nothing | DialogAction::Pass => {}
            DialogAction::Answer(answer) => {
                self.dialog = None;
                self.sessions.current_mut().answer(answer);
            }
            DialogAction::Typing(keys) => {
                self.dialog = None;
                return keys;
            }
        }
        Vec::new()
    }

    fn paste(&mut self, pasted: &str, at: Instant) {
        if let Some(note) = self.dialog.as_mut().and_then(|dialog| dialog.note.as_mut()) {
            return note.insert(
                &tenon_types::text::head(pasted, 16 << 10).replace("\r\n", "\n").replace('\r', "\n"),
            );
        }
        self.dialog = None;
        self.typed_at = Some(at);
        let refusal =
            "The paste was refused: a message has at most 8 MiB. Save it, and attach the file with @.";
        self.overlay = (!self.composer.draft.paste(pasted)).then(|| Overlay::Remark(refusal.into()));
        self.composer.refresh(&self.sessions);
    }

    async fn prompt_key(&mut self, key: KeyEvent) -> io::Result<()> {
        let overlay = self.overlay.take();
        let is_blank = self.composer.draft.is_empty() && self.composer.menu.is_none();
        match key.code {
            KeyCode::Char('?') | KeyCode::Esc if matches!(overlay, Some(Overlay::Keys)) => {}
            KeyCode::Char('?') if is_blank => self.overlay = Some(Overlay::Keys),
            _ if is_control(key, 'd') && is_blank && self.sessions.current().busy.is_none() => {
                self.leave(overlay)
            }
            _ => {
                match self.composer.key(key, self.screen.width().saturating_sub(view::MARGIN), &self.sessions)
                {
                    ComposerAction::Nothing => {}
                    ComposerAction::Send(when) => self.send(when).await,
                    ComposerAction::Pass => self.session_key(key, overlay).await?,
                }
            }
        }
        Ok(())
    }

    async fn session_key(&mut self, key: KeyEvent, overlay: Option<Overlay>) -> io::Result<()> {
        let live = self.sessions.current_mut();
        match key.code {
            KeyCode::Esc => drop(live.cancel()),
            KeyCode::BackTab if live.is_operator() => {}
            KeyCode::BackTab => self.cycle_mode(),
            _ if is_control(key, 'c') => match live.cancel() {
                true => self.stopped_at = Some(Instant::now()),
                false if self.composer.draft.is_empty() => self.leave(overlay),
                false => drop(self.composer.draft.take()),
            },
            _ if is_control(key, 'o') => self.open_dashboard(Pane::Live).await,
            _ if is_control(key, 'g') => self.edit_outside().await?,
            _ if is_control(key, 'l') => self.screen.resized(),
            _ => {}
        }
        self.composer.refresh(&self.sessions);
        Ok(())
    }

    fn leave(&mut self, overlay: Option<Overlay>) {
        let warning = match self.sessions.others().iter().any(|live| live.busy.is_some()) {
            true => Some(OTHERS_WORK),
            false => self.stopped_at.take().filter(|at| at.elapsed() < TWICE).map(|_| AGAIN),
        };
        match warning.filter(|warning| !matches!(&overlay, Some(Overlay::Remark(shown)) if shown == warning))
        {
            Some(warning) => self.overlay = Some(Overlay::Remark(warning.into())),
            None => self.ending = Some(Ending::Left),
        }
    }

    async fn send(&mut self, when: When) {
        let (meaning, line) = self.composer.draft.take();
        self.typed_at = None;
        self.stopped_at = None;
        self.settle_mode();
        self.composer.refresh(&self.sessions);
        match self.sessions.submit(meaning, line, when) {
            None => {}
            Some(UiAction::Quit) => self.ending = Some(Ending::Left),
            Some(UiAction::Help) => {
                let live = self.sessions.current_mut();
                live.say(view::keys().chain([Para::blank()]).chain(command::help(!live.is_operator())))
            }
            Some(UiAction::Sessions) => self.open_dashboard(Pane::Stored).await,
            Some(UiAction::Tasks) => self.open_dashboard(Pane::Tasks).await,
        }
    }

    async fn edit_outside(&mut self) -> io::Result<()> {
        self.close_dialog();
        self.screen.give_back();
        let draft = self.composer.draft.text();
        let mut edit =
            std::pin::pin!(external_editor::edit(&draft, &self.sessions.shared.options.config.environment));
        let edited = loop {
            tokio::select! {
                biased;
                // Ctrl-C is the editor's.
                ending = self.signals.next() => if ending == Ending::Terminated {
                    self.ending = Some(ending);
                    return Ok(());
                },
                edited = &mut edit => break edited,
            }
        };
        match edited {
            Ok(text) => self.composer.draft.set(&text),
            Err(error) => self.overlay = Some(Overlay::Remark(format!("The draft is unchanged: {error}"))),
        }
        self.screen.take_back()
    }

    async fn open_dashboard(&mut self, pane: Pane) {
        let tasks = self.sessions.shared.options.tasks.clone();
        let root = self.sessions.current().place.root.clone();
        match self.sessions.shared.store().await.cloned() {
            Ok(store) => {
                self.close_dialog();
                self.settle_mode();
                let secrets = self.sessions.shared.options.config.secrets_in(&self.sessions.current().place);
                self.dashboard = Some(Dashboard::new(store, tasks, root, secrets, pane));
            }
            Err(fault) => self.sessions.current_mut().say(wording::failure(&fault)),
        }
    }

    fn dashboard_input(&mut self, event: Event) {
        let rows = live_rows(&self.sessions);
        let Some(choice) = self.dashboard.as_mut().and_then(|dashboard| dashboard.input(event, &rows)) else {
            return;
        };
        match choice {
            DashboardAction::Close(key) => return self.sessions.close(key),
            DashboardAction::Pin(key) => {
                if let Some(live) = self.sessions.find(key) {
                    live.pinned ^= true;
                }
                return;
            }
            DashboardAction::Rename(key, title) => return self.sessions.rename(key, title),
            DashboardAction::Leave => {}
            DashboardAction::Switch(key) => self.sessions.switch(key),
            DashboardAction::New => self.sessions.open(None),
            DashboardAction::Open(id) => self.sessions.go_to(id.to_string()),
        }
        self.dashboard = None;
    }
}
