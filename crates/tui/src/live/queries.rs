//! The commands that need only the store, and so are answered while a turn runs.

use std::sync::Arc;

use tenon_host::checkpoints::{self, ChangeKind, Texts};
use tenon_host::tool::try_blocking;
use tenon_session::stored::{self, no_turn};
use tenon_store::{ListQuery, SearchQuery, SessionInfo};
use tenon_types::{Fault, Place, SessionId, text};

use super::context::UiContext;
use super::event::{EventSender, UiEvent};
use super::list::LiveSessions;
use super::renderer::LastTurns;
use super::session::LiveSession;
use crate::render::theme::{ACCENT, BOLD, DIM, PLAIN};
use crate::render::{self, Para};
use crate::transcript::{Detail, TranscriptView};
use crate::wording::{self, amount, count, fact, note};

const LISTED: u8 = 15;
const MOST_DIFF_LINES: usize = 5000;

impl LiveSessions {
    /// A query on the current session, which must have begun.
    fn query_stored<F>(
        &mut self,
        query: impl FnOnce(Arc<UiContext>, EventSender, SessionId) -> F,
    ) -> Result<(), Fault>
    where
        F: Future<Output = Result<Vec<Para>, Fault>> + Send + 'static,
    {
        let id = self.current.id.clone().ok_or_else(no_turn)?;
        self.current.query(|shared, events| query(shared, events, id));
        Ok(())
    }

    pub fn go_to(&mut self, id: String) {
        self.current.query(|shared, events| async move {
            let store = shared.store().await?;
            let session = store.session(&store.resolve(&SessionId::new(id.to_lowercase())).await?).await?;
            shared.options.config.confirm_place(&session.place)?;
            events.send(UiEvent::Go(session.into()));
            Ok(Vec::new())
        });
    }

    pub fn rename(&mut self, key: usize, title: String) {
        let Some(live) = self.find(key) else { return };
        let id = live.id.clone();
        let place = live.place.clone();
        live.query(|shared, events| async move {
            let title = shared.options.config.secrets_in(&place).mask(&text::plain(&title)).into_owned();
            let title = Some(text::line(&title, usize::MAX).chars().take(200).collect::<String>())
                .filter(|title| !title.is_empty());
            if let Some(id) = id {
                shared.store().await?.rename(&id, title.clone(), None).await?;
            }
            let told = fact("Title", title.as_deref().unwrap_or("none"));
            events.send(UiEvent::Title(title));
            Ok(vec![told])
        });
    }

    /// The live ones, and the stored ones of this root or with this text.
    pub fn list_sessions(&mut self, text: String) {
        let mut live: Vec<_> = self.all().filter(|_| text.is_empty()).collect();
        live.sort_by_key(|live| live.key());
        let line = |live: &LiveSession| {
            let state = match (&live.question, &live.busy) {
                _ if live.key() == self.current.key() => "current".into(),
                (Some(_), _) => "asks".into(),
                (None, Some(_)) => "working".into(),
                (None, None) => format!("{} unread", live.unread),
            };
            Para::new(ACCENT, format!("  {}  ", live.key()))
                .then(PLAIN, live.name())
                .then(DIM, format!(" · {state}"))
        };
        let mut lines: Vec<_> = live.into_iter().map(line).collect();
        let root = Some(self.current.place.root.clone());
        self.current.query(|shared, _| async move {
            let store = shared.store().await?;
            if text.is_empty() {
                let page =
                    store.list_sessions(ListQuery { root, limit: LISTED, ..Default::default() }).await?;
                lines.extend(page.items.iter().map(stored_line));
            } else {
                let page = store.search(SearchQuery { text, limit: LISTED, ..Default::default() }).await?;
                for hit in page.items {
                    lines.push(stored_line(&hit.session));
                    lines.push(note(format!("    {}", text::line(&hit.snippet, 200))));
                }
            }
            let hint = if lines.is_empty() { "No session has that text." } else { "/use goes to one." };
            lines.push(note(hint));
            Ok(lines)
        });
    }

    pub fn list_tasks(&mut self) {
        self.current
            .query(|shared, _| async move { crate::dashboard::tasks_summary(&shared.options.tasks).await });
    }

    pub(super) fn list_models(&mut self) {
        let current = fact("Model", &self.current.model);
        self.current.query(|shared, _| async move {
            let others = shared.models().await.map_or_else(|fault| fault.message, |models| models.join(", "));
            let offered = fact("Offered", text::line(&others, 4000));
            Ok(vec![current, offered, note("/model NAME changes it for this session.")])
        });
    }

    pub(super) fn fork(&mut self, turns: Option<u32>) -> Result<(), Fault> {
        self.query_stored(|shared, events, id| async move {
            let state_dir = shared.options.config.state_dir();
            let (fork, warning) = stored::fork(shared.store().await?, state_dir, &id, turns).await?;
            events.send(UiEvent::Said(warning.as_deref().map(wording::warning).unwrap_or_default()));
            events.send(UiEvent::Said(vec![note(format!("Forked as {}. The files are shared.", fork.id))]));
            events.send(UiEvent::Go(fork.into()));
            Ok(Vec::new())
        })
    }

    pub(super) fn history(&mut self, turns: u32) -> Result<(), Fault> {
        let transcript =
            TranscriptView::new(self.current.place.cwd.clone(), self.shared.syntaxes.clone(), Detail::Whole);
        self.query_stored(|shared, _, id| async move {
            let keep = move |last: &mut LastTurns, event| last.add(event, turns as usize);
            let (last, _) = shared.store().await?.fold(&id, keep).await?;
            try_blocking(move || Ok(last.retell(transcript))).await
        })
    }

    pub(super) fn diff(&mut self) -> Result<(), Fault> {
        let place = self.current.place.clone();
        self.query_stored(|shared, _, id| try_blocking(move || shared.diff(&id, &place)))
    }

    pub(super) fn info(&mut self) -> Result<(), Fault> {
        self.query_stored(|shared, _, id| async move {
            let store = shared.store().await?;
            let session = store.session(&id).await?;
            let ((), receipt) = store.fold(&id, |(), _| {}).await?;
            Ok(vec![
                fact("Session", id.as_str()),
                fact("Title", session.title.as_deref().unwrap_or("none")),
                fact("Root", session.place.root.to_string_lossy()),
                fact("Cwd", session.place.cwd.to_string_lossy()),
                fact("Created", format!("{:.0}", session.created_at)),
                fact("Turns", session.turns.to_string()),
                fact("Receipt", format!("revision {}, digest {}", receipt.revision, receipt.digest)),
            ])
        })
    }

    pub(super) fn context(&mut self) -> Result<(), Fault> {
        self.query_stored(|shared, _, id| async move {
            let report = stored::context(shared.store().await?, &id).await?;
            let share = |bytes: usize| 100.0 * bytes as f64 / report.window_bytes.max(1) as f64;
            let tokens = amount(report.estimated_tokens as u64);
            let heading = format!("About {tokens} tokens: {:.0}% of the window", share(report.used_bytes));
            let mut lines = vec![Para::new(BOLD, heading)];
            lines.extend(report.parts.iter().take(12).map(|part| {
                let kept = if part.required { " · always kept" } else { "" };
                Para::new(ACCENT, format!("{:6.1}%  ", share(part.bytes)))
                    .then(PLAIN, &part.name)
                    .then(DIM, kept)
                    .verbatim()
            }));
            Ok(lines)
        })
    }
}

impl UiContext {
    fn diff(&self, id: &SessionId, place: &Place) -> Result<Vec<Para>, Fault> {
        let changes = checkpoints::changes(self.options.config.state_dir(), id, None)?;
        let redaction = self.options.config.redaction(place, &changes)?;
        let mut lines = Vec::new();
        for change in changes {
            if lines.len() > MOST_DIFF_LINES {
                lines.truncate(MOST_DIFF_LINES);
                lines.push(note(format!("… `tenon sessions diff {id}` shows all")));
                break;
            }
            let (about, body) = match change.texts(&redaction)? {
                Texts::Hidden(why) => (why.into(), Vec::new()),
                Texts::Shown { before, after } => {
                    let side = |text, absent| Some(text).filter(|_| change.kind != absent);
                    let before = side(before.as_str(), ChangeKind::Added);
                    let after = side(&after, ChangeKind::Deleted);
                    let diff = render::diff(&self.syntaxes, &change.path, before, after);
                    (format!("+{} −{}", diff.added, diff.removed), diff.lines)
                }
            };
            let mode =
                change.modes().map(|(old, new)| format!(" · mode {old:o} to {new:o}")).unwrap_or_default();
            let show = |path| redaction.secrets.mask(&checkpoints::show(path)).into_owned();
            let from = match &change.from {
                Some(from) => format!(" · renamed from {}", show(from)),
                None if change.kind == ChangeKind::Deleted => " · deleted".into(),
                None => String::new(),
            };
            let name = show(&change.path);
            let committed = if change.is_committed { " · committed" } else { "" };
            lines.push(Para::blank());
            lines.push(Para::new(BOLD, name).then(DIM, format!(" · {about}{mode}{from}{committed}")));
            lines.extend(body.into_iter().map(|line| line.indent("  ".into(), "  ".into())));
        }
        Ok(if lines.is_empty() {
            vec![note("This session has changed no file.")]
        } else {
            std::iter::once(note("The last turn that changed files:")).chain(lines).collect()
        })
    }
}

fn stored_line(session: &SessionInfo) -> Para {
    let name = session.title.as_deref().or(session.preview.as_deref()).unwrap_or_default();
    let turns = format!(" · {}", count(session.turns as usize, "turn"));
    Para::new(ACCENT, format!("  {}  ", session.id)).then(PLAIN, text::line(name, 80)).then(DIM, turns)
}
