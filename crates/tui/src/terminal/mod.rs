//! The terminal UI's loop: wait for a key, for an update or for a deadline, then draw. Idle, it has no deadline.

mod composer;
mod dialog;
mod draft;
mod external_editor;
mod inline;
mod keys;
mod menu;
mod screen;
mod tty;
mod view;

use std::io;
use std::time::{Duration, Instant};

use tenon_agent::Mode;
use tenon_types::text;
use tokio::sync::mpsc::UnboundedReceiver;

use self::composer::Composer;
use self::dialog::Dialog;
use self::inline::Region;
use self::screen::Screen;
use self::tty::Input;
use self::view::{Overlay, View};
use crate::dashboard::{Dashboard, LiveRow, LiveState};
use crate::editor::Editor;
use crate::live::{Alert, LiveSession, LiveSessions, QuestionKey, UiOptions};
use crate::render::Para;
use crate::signals::{Ending, Signals};
use crate::wording::note;

/// Updates are drawn at most this often. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(16);

struct App {
    sessions: LiveSessions,
    screen: Screen,
    signals: Signals,
    composer: Composer,
    dialog: Option<Dialog>,
    /// The session and the number of the question whose subject ends the finished lines.
    presented: Option<QuestionKey>,
    /// The words of a refusal whose dialog is out of sight, with its question.
    note: Option<(QuestionKey, Editor)>,
    /// A wider mode that Shift-Tab has reached and may yet pass, with the time when it takes effect.
    widening: Option<(Mode, Instant)>,
    /// When Ctrl-C last stopped a turn.
    stopped_at: Option<Instant>,
    dashboard: Option<Dashboard>,
    overlay: Option<Overlay>,
    /// When the draft last got a key, unless it has been sent since.
    typed_at: Option<Instant>,
    /// `None` if the terminal does not say.
    has_focus: Option<bool>,
    ending: Option<Ending>,
}

/// Runs the terminal UI until the user leaves. Standard input and output must be a terminal.
pub async fn terminal(options: UiOptions) -> io::Result<Ending> {
    tty::restore_on_panic();
    let signals = Signals::watch()?.with_terminal()?;
    let screen = Screen::take(options.config.environment.get("NO_COLOR").is_none())?;
    let (sessions, thread) = LiveSessions::new(options)?;
    let mut app = App {
        sessions,
        screen,
        signals,
        composer: Composer::default(),
        dialog: None,
        presented: None,
        note: None,
        widening: None,
        stopped_at: None,
        dashboard: None,
        overlay: None,
        typed_at: None,
        has_focus: None,
        ending: None,
    };
    let greeting = view::greeting(&app.sessions);
    app.sessions.current_mut().unseen.push(greeting);
    let first = app.draw();
    thread.start()?;
    let ended = if let Err(error) = first { Err(error) } else { app.run().await };
    let App { mut sessions, mut screen, mut signals, composer, .. } = app;
    let draft = Some(composer.draft.text()).filter(|draft| !draft.trim().is_empty());
    sessions.current_mut().returned.extend(draft);
    screen.give_back();
    let last = signals.allow(sessions.leave()).await.unwrap_or_default();
    let _ = screen.draw(&last, Region::default()).and_then(|()| tty::write("\x1b[?25h"));
    ended
}

impl App {
    async fn run(&mut self) -> io::Result<Ending> {
        let mut inputs = tty::inputs()?;
        self.composer.load_history(self.sessions.shared.clone());
        let mut drawn_at = Instant::now();
        let mut is_stale = false;
        loop {
            let deadline = self.deadline(drawn_at, is_stale);
            let timer = or_never(deadline.map(|deadline| tokio::time::sleep_until(deadline.into())));
            tokio::select! {
                biased;
                ending = self.signals.next() => return Ok(ending),
                input = inputs.recv() => self.take_inputs(input, &mut inputs).await?,
                () = timer => self.time_passed(),
                () = self.composer.loaded() => self.composer.refresh(&self.sessions),
                () = or_never(self.dashboard.as_mut().map(Dashboard::changed)) => {}
                () = self.sessions.changed() => if drawn_at.elapsed() < FRAME {
                    is_stale = true;
                    continue;
                },
            }
            if let Some(ending) = self.ending {
                return Ok(ending);
            }
            self.draw()?;
            drawn_at = Instant::now();
            is_stale = false;
        }
    }

    async fn take_inputs(
        &mut self,
        first: Option<Input>,
        more: &mut UnboundedReceiver<Input>,
    ) -> io::Result<()> {
        self.ending = first.is_none().then_some(Ending::Left);
        for input in first.into_iter().chain(std::iter::from_fn(|| more.try_recv().ok())) {
            if self.ending.is_none() {
                self.input(input).await?;
            }
        }
        Ok(())
    }

    fn deadline(&self, drawn_at: Instant, is_stale: bool) -> Option<Instant> {
        let spins =
            self.sessions.current().busy.is_some() && self.dialog.is_none() && self.dashboard.is_none();
        let deadlines = [
            is_stale.then(|| drawn_at + FRAME),
            spins.then(|| drawn_at + Duration::from_millis(view::SPIN_MS)),
            self.dialog.as_ref().and_then(Dialog::deadline),
            self.widening.map(|(_, at)| at),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn draw(&mut self) -> io::Result<()> {
        self.call_user()?;
        if let Some(dashboard) = &mut self.dashboard {
            let rows = live_rows(&self.sessions);
            return self.screen.draw_second(|frame| dashboard.draw(frame, &rows));
        }
        self.take_returned();
        let mut finished = std::mem::take(&mut self.sessions.current_mut().unseen);
        self.present_question(&mut finished);
        let live = self.sessions.current();
        let view = View {
            sessions: &self.sessions,
            composer: &self.composer,
            dialog: self.dialog.as_ref().zip(live.question.as_ref()),
            overlay: self.overlay.as_ref(),
            mode: self.shown_mode(),
            width: self.screen.width(),
            height: self.screen.height(),
        };
        let drawn_at = Instant::now();
        self.screen.draw(&finished, view.region())?;
        if let Some(dialog) = &mut self.dialog {
            dialog.shown_at.get_or_insert(drawn_at);
        }
        Ok(())
    }

    /// Makes the subject of an open question the last of the finished lines, and opens its dialog.
    fn present_question(&mut self, finished: &mut Vec<Para>) {
        let live = self.sessions.current();
        let asked = live.question.as_ref().map(|_| live.question_id());
        if self.presented != asked || !finished.is_empty() {
            self.close_dialog();
            self.presented = None;
        }
        if let Some((_, note)) = self.note.take_if(|(question, _)| Some(*question) != asked) {
            self.composer.draft.history.insert(0, note.text().into());
        }
        let has_paused = self.typed_at.is_none_or(|at| at.elapsed() >= dialog::PAUSE);
        if let Some(question) = self.sessions.current().question.as_ref().filter(|_| has_paused) {
            if std::mem::replace(&mut self.presented, asked).is_none() {
                finished.extend(question.introduction());
            }
            if self.dialog.is_none() && self.composer.draft.is_empty() {
                self.dialog = Some(Dialog::new(self.note.take().map(|(_, note)| note)));
            }
        }
    }

    fn close_dialog(&mut self) {
        let note = self.dialog.take().and_then(|dialog| dialog.note).filter(|note| !note.text().is_empty());
        self.note = self.presented.zip(note).or(self.note.take());
    }

    fn shown_mode(&self) -> Mode {
        self.widening.map_or_else(|| self.sessions.current().session.mode(), |(mode, _)| mode)
    }

    /// What was never acted on goes back to the prompt if that is free. Up has the rest.
    fn take_returned(&mut self) {
        let live = self.sessions.current_mut();
        for line in std::mem::take(&mut live.returned) {
            match self.composer.draft.is_empty() {
                true => self.composer.draft.set(&line),
                false => live.say([note(format!("Not sent (Up has it): {}", text::line(&line, 200)))]),
            }
        }
    }

    /// The bell, and the desktop notification that some terminals show. A terminal that reports no focus
    /// rings only for a question.
    fn call_user(&mut self) -> io::Result<()> {
        match (self.sessions.alert.take(), self.has_focus) {
            (Some(Alert::Question), None) => tty::write("\x07"),
            (Some(Alert::Question), Some(false)) => tty::write("\x1b]9;Tenon has a question\x1b\\\x07"),
            (Some(Alert::Finished), Some(false)) => tty::write("\x1b]9;Tenon has finished\x1b\\\x07"),
            _ => Ok(()),
        }
    }
}

async fn or_never(wait: Option<impl Future<Output = ()>>) {
    match wait {
        Some(wait) => wait.await,
        None => std::future::pending().await,
    }
}

fn live_rows(sessions: &LiveSessions) -> Vec<LiveRow> {
    let row = |live: &LiveSession| LiveRow {
        key: live.key(),
        id: live.id.clone(),
        title: live.name().into(),
        state: match (&live.question, &live.busy) {
            (Some(_), _) => LiveState::Asking,
            (None, Some(_)) => LiveState::Working,
            (None, None) if live.failed => LiveState::Failed,
            (None, None) => LiveState::Idle,
        },
        unread: live.unread,
        pinned: live.pinned,
        current: live.key() == sessions.current().key(),
        model: live.model.clone(),
        used_at: live.used_at,
    };
    let mut rows: Vec<_> = sessions.all().map(row).collect();
    rows.sort_by_key(|row| row.key);
    rows
}
