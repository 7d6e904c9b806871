//! What the live region shows: what is under way, the prompt or a dialog, and the status line.

use ratatui::text::{Line, Span};
use tenon_agent::Mode;
use tenon_types::{Grant, text};

use super::composer::Composer;
use super::dialog::Dialog;
use super::inline::{Cursor, Region};
use crate::command::{self, entry};
use crate::editor::Editor;
use crate::live::{LiveSession, LiveSessions, QuestionView, TYPE, mode_name};
use crate::render::Para;
use crate::render::theme::{ACCENT, BOLD, DIM, GOOD, PLAIN, SELECTED, WARN};
use crate::wording::{self, count, note};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
pub const SPIN_MS: u64 = 100;
const MOST_NOW: usize = 14;
const MOST_MENU: usize = 8;
/// The columns of the sign before the prompt.
pub const MARGIN: u16 = 2;

const KEYS: [(&str, &str); 12] = [
    ("Enter", "Send; while busy, steer the turn"),
    ("Tab", "While busy, queue for the next turn"),
    ("Ctrl-J", "New line; Shift-Enter too"),
    ("Esc Ctrl-C", "Stop the turn; Ctrl-C when idle leaves"),
    ("Shift-Tab", "Grants: read-only, ask, write and run"),
    ("Up Ctrl-R", "Earlier messages; search them"),
    ("Ctrl-G", "Edit the draft in $EDITOR"),
    ("Ctrl-O", "Dashboard: sessions and tasks"),
    ("@", "Attach a file or an image"),
    ("/", "Commands and skills"),
    ("!", "Run a command"),
    ("/undo", "Take back the last turn"),
];

pub fn keys() -> impl Iterator<Item = Para> {
    KEYS.iter().map(|(key, about)| entry(key, about))
}

/// The first line, which says where the agent works.
pub fn greeting(sessions: &LiveSessions) -> Para {
    let live = sessions.current();
    let options = &sessions.shared.options;
    let (name, place) =
        if live.is_operator() { ("Tenon Operator", &options.place) } else { ("Tenon", &live.place) };
    let root = &place.root;
    let home = options.config.environment.get("HOME");
    let root = match home.and_then(|home| root.strip_prefix(home).ok()) {
        Some(below) if below != "" => format!("~/{}", below.display()),
        _ => root.display().to_string(),
    };
    Para::new(BOLD, name).then(DIM, format!(" {} · {root}", env!("CARGO_PKG_VERSION")))
}

pub struct View<'a> {
    pub sessions: &'a LiveSessions,
    pub composer: &'a Composer,
    pub dialog: Option<(&'a Dialog, &'a QuestionView)>,
    /// In place of the status line, until the next key.
    pub overlay: Option<&'a Overlay>,
    pub mode: Mode,
    pub width: u16,
    pub height: usize,
}

pub enum Overlay {
    Keys,
    Remark(String),
}

impl View<'_> {
    pub fn region(&self) -> Region {
        let mut region = match self.dialog {
            Some((dialog, question)) => self.asking(dialog, question),
            None => self.conversation(),
        };
        let over = region.rows.len().saturating_sub(self.height);
        region.rows.drain(..over);
        if let Cursor::At { row, .. } = &mut region.cursor {
            *row = row.saturating_sub(over as u16);
        }
        region
    }

    fn asking(&self, dialog: &Dialog, question: &QuestionView) -> Region {
        let mut region = Region { rows: vec![Line::default()], cursor: Cursor::Hidden };
        region.rows.extend(self.waiting(self.sessions.current()));
        region.rows.extend(question.title_line().rows(self.width));
        let hint = match &dialog.note {
            Some(editor) if question.inquiry.is_some() => {
                let meaning = question.options.iter().find(|(key, _)| *key == TYPE);
                self.field(&mut region, editor, ("› ", meaning.map_or("", |(_, meaning)| meaning)), 3);
                "Enter answers · Esc goes back"
            }
            Some(editor) => {
                self.field(&mut region, editor, ("› ", "What should it do instead?"), 3);
                "Enter denies · Esc goes back"
            }
            None => {
                region.rows.extend(question.option_lines().flat_map(|line| line.rows(self.width)));
                "Esc stops the turn"
            }
        };
        let hint = note(format!("  {hint} · mode: {}", mode_name(self.mode)));
        region.rows.extend((question.takes_note || question.inquiry.is_some()).then(|| hint.row(self.width)));
        region
    }

    /// The last messages that the model does not have yet.
    fn waiting(&self, live: &LiveSession) -> Vec<Line<'static>> {
        let steers = live.steers.iter().map(|steer| ("steering", &steer.text));
        let waiting: Vec<_> = steers.chain(live.queue.iter().map(|order| ("queued", &order.line))).collect();
        let line = |(kind, line): &(&str, &String)| {
            note(format!("  ↳ {kind}: {}", text::line(line, 300))).row(self.width)
        };
        waiting.iter().rev().take(3).rev().map(line).collect()
    }

    fn conversation(&self) -> Region {
        let live = self.sessions.current();
        let editor = &self.composer.draft.editor;
        let below = self.below(live);
        let mut above = Vec::new();
        if let Some(busy) = &live.busy {
            above.extend([Line::default(), self.activity(live, busy.doing(), busy.since)]);
            above.extend(self.waiting(live));
        }
        let mut prompt = Region { rows: vec![Line::default()], cursor: Cursor::Hidden };
        let sign = match &live.busy {
            _ if self.composer.is_searching_history() => ("⌕ ", "Search earlier messages"),
            Some(_) => ("› ", "Enter steers, Tab queues"),
            None if live.is_operator() => ("› ", "Ask for work, or about a task; Ctrl-O shows them"),
            None => ("› ", "Ask anything; ? shows the keys"),
        };
        let most =
            self.height.saturating_sub(above.len() + below.len() + 1).clamp(1, (self.height / 2).max(1));
        self.field(&mut prompt, editor, sign, most);
        let room = self.height.saturating_sub(above.len() + prompt.rows.len() + below.len()).min(MOST_NOW);
        let now = live.busy.iter().flat_map(|busy| &busy.now).rev();
        let mut rows: Vec<_> =
            now.flat_map(|line| line.rows(self.width).into_iter().rev()).take(room).collect();
        rows.reverse();
        rows.extend(above);
        let cursor = match prompt.cursor {
            Cursor::At { column, row } if live.busy.is_none() || !editor.text().is_empty() => {
                Cursor::At { column, row: row + rows.len() as u16 }
            }
            _ => {
                // A stand-in, as the real one rests where a resize cannot mislay it.
                let line = Para::new(ACCENT, sign.0).then(SELECTED, " ").then(DIM, sign.1);
                prompt.rows.splice(1.., [line.verbatim().row(self.width)]);
                Cursor::Hidden
            }
        };
        rows.extend(prompt.rows.into_iter().chain(below));
        Region { rows, cursor }
    }

    /// Adds at most `most` rows of a text field, those around its cursor.
    fn field(&self, region: &mut Region, editor: &Editor, (sign, hint): (&'static str, &str), most: usize) {
        let width = self.width.saturating_sub(MARGIN);
        let (mut rows, (column, row)) = editor.view(width);
        if editor.text().is_empty() {
            rows = vec![note(hint).row(width)];
        }
        let is_shell = matches!(command::meaning(editor.text()), command::Meaning::Shell);
        let skipped = (usize::from(row) + 1).saturating_sub(most);
        region.cursor = Cursor::At {
            column: column + MARGIN,
            row: (region.rows.len() + usize::from(row) - skipped) as u16,
        };
        for (at, mut line) in rows.into_iter().enumerate().skip(skipped).take(most) {
            let sign = if at == 0 { sign } else { "  " };
            line.spans.insert(0, Span::styled(sign, if is_shell { WARN } else { ACCENT }.patch(BOLD)));
            region.rows.push(line);
        }
    }

    fn activity(&self, live: &LiveSession, doing: &str, since: std::time::Instant) -> Line<'static> {
        let time = since.elapsed();
        let sign = SPINNER[(time.as_millis() / u128::from(SPIN_MS)) as usize % SPINNER.len()];
        let line = match live.question {
            Some(_) if self.composer.draft.is_empty() => Para::new(WARN, "? A question waits"),
            Some(_) => Para::new(WARN, "? To answer, first send, queue or clear the draft"),
            None => Para::new(ACCENT, format!("{sign} {doing}"))
                .then(DIM, format!(" · {} · Esc stops", wording::duration(time))),
        };
        line.row(self.width)
    }

    fn below(&self, live: &LiveSession) -> Vec<Line<'static>> {
        let room = self.height.saturating_sub(2).max(1);
        match (&self.composer.menu, self.overlay) {
            (Some(menu), _) => menu.rows(self.width, MOST_MENU.min(room / 2).max(1)),
            (None, Some(Overlay::Keys)) => keys().map(|line| line.row(self.width)).take(room).collect(),
            (None, Some(Overlay::Remark(remark))) => {
                let line = Para::new(WARN, remark).indent("  ".into(), "  ".into());
                std::iter::once(Line::default()).chain(line.rows(self.width)).collect()
            }
            (None, None) => vec![Line::default(), self.status(live)],
        }
    }

    /// The parts that matter least give way first.
    fn status(&self, live: &LiveSession) -> Line<'static> {
        let mode = self.mode;
        let style = match mode {
            Mode::ReadOnly => GOOD,
            Mode::Ask => PLAIN,
            Mode::Sandbox => WARN,
        };
        let is_named =
            |grant: &Grant| mode == Mode::Sandbox && matches!(grant, Grant::Write | Grant::Command);
        let mut further = mode.grants(&self.sessions.shared.options.authority.grants);
        further.retain(|grant| !is_named(grant));
        let grants = match wording::grants(&further).as_str() {
            _ if live.is_operator() => "operator".into(),
            "" => mode_name(mode).into(),
            further => format!("{} + {further}", mode_name(mode)),
        };
        let others = self.sessions.others();
        let asking = others.iter().any(|live| live.question.is_some());
        let unread = others.iter().any(|live| live.unread > 0);
        let elsewhere = match (asking, unread) {
            _ if others.is_empty() => None,
            (true, _) => Some((0, WARN, "another session asks: Ctrl-O".to_owned())),
            (false, true) => Some((2, ACCENT, "news in another session: Ctrl-O".to_owned())),
            (false, false) => Some((5, DIM, count(others.len() + 1, "session"))),
        };
        let context = live
            .context_percent
            .map(|used| (1, if used >= 80 { WARN } else { DIM }, format!("{used}% context")));
        let mut parts = vec![(0, style, grants), (1, DIM, live.model.clone())];
        parts.extend(context);
        parts.extend(
            wording::spend(&live.usage).into_iter().zip([4, 3]).map(|(spent, rank)| (rank, DIM, spent)),
        );
        parts.extend(elsewhere);
        let line = |rank: u8| {
            let kept = parts.iter().filter(|(own, ..)| *own <= rank).enumerate();
            let start = Para::new(PLAIN, "  ").verbatim();
            kept.fold(start, |line, (at, (_, style, text))| {
                line.then(DIM, if at == 0 { "" } else { " · " }).then(*style, text)
            })
        };
        let rank = (0..=5).rev().find(|&rank| line(rank).rows(self.width).len() == 1);
        line(rank.unwrap_or(0)).row(self.width)
    }
}
