//! Where the panes go, and their frames.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::text::{Line, Span, Text};

use super::list::{DetailPane, Emphasis, Row};
use super::tasks::{Listing, NONE};
use super::{Dashboard, Field, Footer, LiveRow, LiveState, Pane, task};
use crate::render::Para;
use crate::render::theme::{ACCENT, BOLD, CODE, DIM, GOOD, PLAIN, WARN};
use crate::wording::{self, note};

const PANES: [Pane; 3] = [Pane::Live, Pane::Stored, Pane::Tasks];
/// From this size all three lists are in view, and below the other only one pane.
const WIDE: (u16, u16) = (120, 24);
const SPLIT: (u16, u16) = (60, 20);
const FIELD_ROWS: usize = 3;

impl Dashboard {
    pub fn draw(&mut self, frame: &mut Frame, live: &[LiveRow]) {
        self.follow(live);
        let screen = frame.area();
        if screen.width < 12 || screen.height < 4 {
            return;
        }
        let (footer, cursor) = self.footer(screen.width - 2, usize::from(screen.height / 4));
        let [main, bottom] = Layout::vertical([Fill(1), Length(footer.len() as u16)]).areas(screen);
        let bottom = bottom.inner(Margin::new(1, 0));
        frame.render_widget(Text::from(footer), bottom);
        if let Some((column, row)) = cursor {
            frame.set_cursor_position((bottom.x + column, bottom.y + row));
        }
        let reaches = |(width, height)| screen.width >= width && screen.height >= height;
        let [tabs, body] = Layout::vertical([Length(1), Fill(1)]).areas(main);
        frame.render_widget(self.tabs(screen.width), tabs);
        if reaches(WIDE) {
            let [lists, detail] = Layout::horizontal([Length((screen.width * 2 / 5).clamp(56, 84)), Fill(1)])
                .spacing(2)
                .areas(body);
            let [live, tasks] =
                [Pane::Live, Pane::Tasks].map(|pane| Length(self.height(pane).min(body.height * 3 / 10)));
            let areas: [Rect; 3] = Layout::vertical([live, Fill(1), tasks]).areas(lists);
            PANES.into_iter().zip(areas).for_each(|(pane, area)| self.draw_list(frame, pane, area));
            self.draw_detail(frame, detail);
        } else if reaches(SPLIT) && self.count(self.pane) > 0 {
            let most = if self.reads_detail() { body.height / 4 } else { body.height / 2 + 1 };
            let [list, detail] =
                Layout::vertical([Length(self.height(self.pane).min(most)), Fill(1)]).areas(body);
            self.draw_list(frame, self.pane, list);
            self.draw_detail(frame, detail);
        } else if self.reads_detail() {
            self.draw_detail(frame, body);
        } else {
            self.draw_list(frame, self.pane, body);
        }
    }

    fn reads_detail(&self) -> bool {
        self.in_detail || matches!(self.asking, Some(Footer::Text(Field::Answer(_), _)))
    }

    /// The rows that a list would like, with its heading and the gap below it.
    fn height(&self, pane: Pane) -> u16 {
        let rows = match self.count(pane) {
            0 => 3,
            count => count * self.row_height(pane),
        };
        rows.min(1000) as u16 + 2
    }

    fn row_height(&self, pane: Pane) -> usize {
        1 + usize::from(
            pane == Pane::Stored && self.stored.selected().is_some_and(|entry| entry.snippet.is_some()),
        )
    }

    /// Each says if something in it needs the user.
    fn tabs(&self, width: u16) -> Line<'static> {
        let asking = self.seen.iter().filter(|row| row.state == LiveState::Asking).count();
        let questions = self.tasks.lines().iter().filter(|line| self.tasks.question(line).is_some()).count();
        let mut tabs = Para::blank();
        for (pane, name, asks) in
            [(Pane::Live, "Live", asking), (Pane::Stored, "Stored", 0), (Pane::Tasks, "Tasks", questions)]
        {
            tabs = if pane == self.pane {
                tabs.then(ACCENT, format!("[{name}]"))
            } else {
                tabs.then(PLAIN, format!(" {name} "))
            };
            tabs =
                tabs.then(WARN, if asks > 0 { format!("?{asks} ") } else { String::new() }).then(PLAIN, " ");
        }
        tabs.then(DIM, " tab for the next").row(width)
    }

    fn draw_list(&mut self, frame: &mut Frame, pane: Pane, area: Rect) {
        let count = self.count(pane);
        let focused = pane == self.pane && !self.reads_detail();
        let room = usize::from(area.height.saturating_sub(2)).max(1) / self.row_height(pane);
        let list = self.list(pane);
        let window = list.window(count, room.max(1));
        let selected = list.selected;
        let more = if pane == Pane::Stored && self.stored.cursor.is_some() { "+" } else { "" };
        let place =
            if window.len() < count { format!("{} of {count}{more}", selected + 1) } else { String::new() };
        let (title, about) = self.heading(pane);
        let mut lines = vec![heading(title, &about, &place, focused, area.width)];
        for index in window {
            let emphasis = match (pane == self.pane && index == selected, focused) {
                (true, true) => Emphasis::Focused,
                (true, false) => Emphasis::Chosen,
                (false, _) => Emphasis::None,
            };
            lines.extend(self.row(pane, index).lines(area.width, emphasis));
        }
        if count == 0 {
            let empty = self.empty(pane).into_iter().map(|para| para.indent("  ".into(), "  ".into()));
            lines.extend(empty.flat_map(|para| para.rows(area.width - 1)));
        }
        frame.render_widget(Text::from(lines), area);
    }

    fn heading(&self, pane: Pane) -> (&'static str, String) {
        let (title, about, query) = match pane {
            Pane::Live => ("Live sessions", self.live.order.name(), self.live.filter.trim()),
            Pane::Stored if self.stored.everywhere => {
                ("Stored sessions", "all projects", self.stored.query.trim())
            }
            Pane::Stored => ("Stored sessions", "this project", self.stored.query.trim()),
            Pane::Tasks => ("Tasks", "", ""),
        };
        (title, if query.is_empty() { about.into() } else { format!("{about} · “{query}”") })
    }

    fn row(&self, pane: Pane, index: usize) -> Row {
        match pane {
            Pane::Live => self.live.rows[index].row(),
            Pane::Stored => self.stored.row(&self.stored.entries[index], &self.seen),
            Pane::Tasks => {
                let line = &self.tasks.lines()[index];
                task::row(line, self.tasks.question(line).is_some())
            }
        }
    }

    fn empty(&self, pane: Pane) -> Vec<Para> {
        let stored = &self.stored;
        let words = match (pane, &stored.fault, &self.tasks.listing) {
            (Pane::Stored, Some(fault), _) | (Pane::Tasks, _, Listing::Failed(fault)) => {
                return wording::failure(fault);
            }
            (Pane::Live, ..) => "No live session matches.",
            (Pane::Stored, ..) if stored.outdated => "…",
            (Pane::Stored, ..) => match (stored.query.trim().is_empty(), stored.everywhere) {
                (true, true) => "No sessions yet. Each is stored from its first prompt.",
                (true, false) => "No sessions in this project yet.",
                (false, true) => "No session has this text.",
                (false, false) => "No session of this project has this text.",
            },
            (Pane::Tasks, _, Listing::Loading) => "…",
            (Pane::Tasks, _, Listing::Asleep) => "None is at work. Go to this pane to see them.",
            (Pane::Tasks, _, Listing::Lines(_)) => NONE,
        };
        vec![note(words)]
    }

    fn draw_detail(&mut self, frame: &mut Frame, area: Rect) {
        let focused = self.reads_detail();
        let log = self.timeline.lines();
        let detail = match (self.pane, &self.asking) {
            // The question stays in view, whatever becomes of the task.
            (_, Some(Footer::Text(Field::Answer(question), _))) => {
                Some(DetailPane { title: question.id.to_string(), head: task::question(question), log: &[] })
            }
            (Pane::Live, _) => {
                self.live.selected().map(|row| DetailPane { title: row.name().into(), head: row.head(), log })
            }
            (Pane::Stored, _) => self.stored.selected().map(|entry| DetailPane {
                title: entry.name().into(),
                head: entry.head(&self.seen),
                log,
            }),
            (Pane::Tasks, _) => self.tasks.selected().map(|line| {
                let followed = self.tasks.followed.get(&line.id);
                let head = followed.map(|it| task::detail(&it.view, &it.events)).unwrap_or_default();
                DetailPane { title: format!("{} {}", line.id, line.title), head, log: &[] }
            }),
        };
        let DetailPane { title, head, log } = detail.unwrap_or_default();
        let text =
            Rect { y: area.y + 1, height: area.height.saturating_sub(2), ..area.inner(Margin::new(2, 0)) };
        let head: Vec<_> = head.iter().flat_map(|para| para.rows(text.width)).collect();
        let count = head.len() + log.len();
        let window = self.detail.scrolled(count, text.height.into());
        let place = match (window.start, count - window.end) {
            (0, 0) => String::new(),
            (0, below) => format!("↓{below}"),
            (above, 0) => format!("↑{above}"),
            (above, below) => format!("↑{above} ↓{below}"),
        };
        let line = |index: usize| {
            head.get(index).cloned().unwrap_or_else(|| log[index - head.len()].row(text.width))
        };
        frame.render_widget(heading(&title, "", &place, focused, area.width), area);
        frame.render_widget(window.map(line).collect::<Text>(), text);
    }

    /// The notice, the field and the hints, with the cursor's place among them.
    fn footer(&self, width: u16, most: usize) -> (Vec<Line<'static>>, Option<(u16, u16)>) {
        let above = match (&self.notice, &self.asking) {
            (Some(Err(fault)), _) => wording::failure(fault),
            (Some(Ok(done)), _) => vec![Para::new(GOOD, "✓ ").then(PLAIN, done)],
            (None, Some(Footer::Close(_))) => {
                vec![Para::new(WARN, "It is in a turn. Cancel that and close it?")]
            }
            (None, _) => Vec::new(),
        };
        let mut lines: Vec<_> = above.iter().flat_map(|para| para.rows(width)).take(most).collect();
        let mut cursor = None;
        if let Some(Footer::Text(purpose, editor)) = &self.asking {
            let label = match purpose {
                Field::Filter => "Filter ",
                Field::Search => "Search ",
                Field::LiveTitle(_) | Field::StoredTitle(_) => "Title ",
                Field::Answer(_) => "Answer ",
            };
            let (mut rows, (column, row)) = editor.view(width - label.len() as u16);
            if let Field::Answer(question) = purpose
                && editor.text().is_empty()
                && !question.options.is_empty()
            {
                rows = vec![Line::from(Span::styled("a number, or your own words", DIM))];
            }
            let skipped = (usize::from(row) + 1).saturating_sub(FIELD_ROWS.min(most));
            cursor = Some((label.len() as u16 + column, (lines.len() + usize::from(row) - skipped) as u16));
            for (index, row) in rows.into_iter().skip(skipped).take(FIELD_ROWS.min(most)).enumerate() {
                let label = if index == 0 { label.into() } else { " ".repeat(label.len()) };
                lines.push([Span::styled(label, ACCENT)].into_iter().chain(row.spans).collect());
            }
        }
        lines.extend(hints(&self.hints(), width).into_iter().take(most.min(2)));
        (lines, cursor)
    }
}

/// A heavy rule shows the focus, also without colours.
fn heading(title: &str, about: &str, place: &str, focused: bool, width: u16) -> Line<'static> {
    let (rule, rule_style, title_style) = if focused { ("━", CODE, ACCENT) } else { ("─", DIM, BOLD) };
    let spaced = |text: &str| if text.is_empty() { String::new() } else { format!(" {text} ") };
    let end = Line::from(vec![Span::styled(spaced(place), DIM), Span::styled(rule, rule_style)]);
    let start =
        Para::new(rule_style, rule).then(title_style, spaced(title)).then(DIM, spaced(about).trim_start());
    let mut line = start.row(width.saturating_sub(end.width() as u16));
    line.push_span(Span::styled(
        rule.repeat(usize::from(width).saturating_sub(line.width() + end.width())),
        rule_style,
    ));
    line.spans.extend(end.spans);
    line
}

/// On as many lines as they need.
fn hints(hints: &[(&'static str, &'static str)], width: u16) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for (key, effect) in hints {
        let hint = Line::from(vec![Span::raw(*key), Span::styled(format!(" {effect}  "), DIM)]);
        match lines.last_mut() {
            Some(line) if line.width() + hint.width() <= usize::from(width) + 2 => {
                line.spans.extend(hint.spans)
            }
            _ => lines.push(hint),
        }
    }
    lines
}
