//! What is shown of a task while it is followed: a line for each event, and the team at a glance.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use tenon_ops::{ItemLine, RunLine, TaskView};
use tenon_tasks::{Duty, EventKind, TaskEvent};
use unicode_width::UnicodeWidthStr;

use super::screen::{Line, Size, cut, fit, wrap};
use super::text::work::{activity, local};
use super::text::{clock, task};
use crate::out::{self, Style};

/// The most rows for the members of the team, on however tall a terminal.
const MOST_ROWS: usize = 12;
/// Below this width, what is only a help is left out.
const NARROW: usize = 60;

/// On a terminal, it is wrapped under its own start.
pub fn event(event: &TaskEvent, view: &TaskView, size: Option<Size>) -> Vec<Line> {
    // The region shows the queue.
    if size.is_some() && event.kind == EventKind::Run && event.text.starts_with("Queued") {
        return Vec::new();
    }
    let words = shorten(&event.text, view);
    let said = words.strip_prefix("Leader: ").filter(|_| event.kind == EventKind::Session);
    let (label, style) = match event.kind {
        _ if said.is_some() => ("leader".into(), Style::Plain),
        EventKind::Task => ("task".into(), Style::Bold),
        EventKind::Checks => ("checks".into(), Style::Bold),
        EventKind::Release => ("release".into(), Style::Bold),
        EventKind::Question => ("question".into(), Style::Bold),
        EventKind::Item | EventKind::Review => (local(&event.subject), Style::Plain),
        EventKind::Message | EventKind::Note => (local(event.by), Style::Plain),
        EventKind::Session => ("session".into(), Style::Plain),
        EventKind::Run => (local(&event.subject), Style::Dim),
        EventKind::Integration => ("merge".into(), Style::Dim),
        EventKind::Workspace => ("files".into(), Style::Dim),
    };
    let words = said.unwrap_or(&words);
    let time = clock(event.at.duration_since(view.task.created_at));
    let margin = match size {
        Some(size) if size.width < NARROW => format!("{label:8} "),
        _ => format!("{time:>5}  {label:8}  "),
    };
    let room = size.map(|size| size.width.saturating_sub(margin.len()).max(10));
    let lines = room.map_or_else(|| vec![words.into()], |room| wrap(words, room));
    let margins = std::iter::once(margin.clone()).chain(std::iter::repeat(" ".repeat(margin.len())));
    margins.zip(lines).map(|(margin, line)| vec![(Style::Dim, margin), (style, line)]).collect()
}

/// Within one task, its id need not start every other.
fn shorten(words: &str, view: &TaskView) -> String {
    format!(" {words}").replace(&format!(" {}/", view.task.id), " ").split_off(1)
}

/// A member of the team, or an item that waits for one.
struct MemberRow {
    rank: Rank,
    name: String,
    stage: String,
    title: String,
    doing: String,
}

/// Where there is no room for all, the first are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Working,
    Open,
    Queued,
    Accepted,
    Retired,
}

impl Rank {
    fn of(run: &RunLine) -> Self {
        if run.status == "running" { Self::Working } else { Self::Queued }
    }

    fn appearance(self) -> (Style, &'static str, &'static str) {
        match self {
            Self::Working => (Style::Warning, "● ", "working"),
            Self::Open => (Style::Plain, "○ ", "open"),
            Self::Queued => (Style::Dim, "○ ", "queued"),
            Self::Accepted => (Style::Good, "✓ ", "accepted"),
            Self::Retired => (Style::Dim, "- ", "retired"),
        }
    }
}

/// The region. It takes at most half of the terminal. `keys` says what Ctrl-C does.
pub fn region(view: &TaskView, size: Size, keys: &str) -> Vec<Line> {
    let plan = &view.task.plan;
    let width = size.width;
    let time = clock(Timestamp::now().duration_since(view.task.created_at));
    let state = format!("{} · {time}", task::status(&view.task.state, view.unverified));
    let name = format!("{} ", view.task.id);
    let room = width.saturating_sub(name.len() + state.width() + 2);
    let title = out::pad(&cut(&plan.title, room), room + 2);
    let head = vec![(Style::Bold, name), (Style::Plain, title), (Style::Dim, state)];

    let fact = |label: &str, words: String| vec![(Style::Dim, format!("  {label:9}")), (Style::Plain, words)];
    let mut spent = fact("spent", task::spend(&view.spend, &plan.budget));
    let gap = width.checked_sub(spent.iter().map(|(_, words)| words.width()).sum::<usize>() + keys.len());
    spent.extend(gap.filter(|&gap| gap >= 2).map(|gap| (Style::Dim, " ".repeat(gap) + keys)));
    let checks = fact("checks", task::checks(view).replace("\n(", "  (").replace('\n', " · "));

    let team = team(rows(view), (size.height / 2).saturating_sub(4).clamp(2, MOST_ROWS), width);
    let lines = [head].into_iter().chain(team).chain([checks, spent]);
    lines.take(size.height.saturating_sub(2)).map(|line| fit(line, width)).collect()
}

/// The Leader comes first, also while it waits, so that the others do not jump.
fn rows(view: &TaskView) -> Vec<MemberRow> {
    let doing = |run: &RunLine| run.detail.as_deref().map_or("", activity).to_owned();
    let runs: HashMap<_, _> = view.runs.iter().map(|run| (run.duty.seat(), run)).collect();
    let awaited = if view.runs.is_empty() { view.outlook.waiting_for.as_str() } else { "" };
    let (rank, stage, detail) = match view.leader.as_deref() {
        Some(detail) => (Rank::Working, "working", activity(detail)),
        None => (Rank::Open, "waiting", awaited),
    };
    let leader = MemberRow {
        rank,
        name: "leader".into(),
        stage: stage.into(),
        title: String::new(),
        doing: shorten(detail, view),
    };
    let item = |item: &ItemLine| {
        let run = runs.get(&tenon_tasks::Seat::Worker(item.id)).copied();
        let rank = match item.status.as_str() {
            "accepted" => Rank::Accepted,
            "retired" => Rank::Retired,
            _ => run.map_or(Rank::Open, Rank::of),
        };
        let doing = run.map(doing).unwrap_or_default();
        MemberRow {
            rank,
            name: local(item.id),
            stage: shorten(&item.stage, view),
            title: item.title.clone(),
            doing,
        }
    };
    let of_run = |run: &RunLine, name, busy: &str, title: &str| {
        let stage = if Rank::of(run) == Rank::Working { busy } else { &run.status };
        MemberRow { rank: Rank::of(run), name, stage: stage.into(), title: title.into(), doing: doing(run) }
    };
    let reviews = view.runs.iter().filter(|run| matches!(run.duty, Duty::Review { .. }));
    let reviews = reviews.map(|run| of_run(run, local(run.duty.seat().actor()), "reviewing", ""));
    let lane = |run: &RunLine| {
        let Duty::Work { lane: Some(lane), .. } = run.duty else { return None };
        Some(of_run(run, format!(" lane-{}", lane.number), "working", run.agent_label()))
    };
    let items = view.items.iter().flat_map(|line| {
        let own = view.runs.iter().filter(|run| run.duty.seat().actor().item() == Some(line.id));
        let mut row = item(line);
        let lanes = own.filter_map(lane).collect::<Vec<_>>();
        // Where rows are left out, an item stays above its lanes.
        row.rank = lanes.iter().map(|lane| lane.rank).fold(row.rank, Rank::min);
        [row].into_iter().chain(lanes)
    });
    [leader].into_iter().chain(items).chain(reviews).collect()
}

/// At most `most` lines, the last of which counts the rows that are left out.
fn team(mut rows: Vec<MemberRow>, most: usize, width: usize) -> Vec<Line> {
    let mut rest = BTreeMap::<Rank, usize>::new();
    if rows.len() > most {
        rows[1..].sort_by_key(|row| row.rank);
        rows.drain(most - 1..).for_each(|row| *rest.entry(row.rank).or_default() += 1);
    }
    let widest = |cell: fn(&MemberRow) -> &str| rows.iter().map(|row| cell(row).width()).max().unwrap_or(0);
    // Wide enough for the usual stages, so that the columns stand still.
    let stages = widest(|row| &row.stage).max(if width < NARROW { 0 } else { 17 });
    let titles = widest(|row| &row.title).min(width.saturating_sub(stages + 13) / 2);
    let line = |row: &MemberRow| {
        let (style, mark, _) = row.rank.appearance();
        let (title, doing) = match (row.title.as_str(), row.doing.as_str()) {
            ("", doing) => (String::new(), doing),
            (title, doing) if doing.is_empty() || width < NARROW => (title.into(), ""),
            (title, doing) => (out::pad(&cut(title, titles), titles + 2), doing),
        };
        let cells = format!("{:8} {}  {title}", row.name, out::pad(&row.stage, stages));
        vec![(style, mark.into()), (Style::Plain, cells), (Style::Dim, doing.into())]
    };
    let counts: Vec<_> =
        rest.iter().map(|(rank, count)| format!("{count} {}", rank.appearance().2)).collect();
    let more = (!counts.is_empty()).then(|| vec![(Style::Dim, format!("  … and {}", counts.join(", ")))]);
    rows.iter().map(line).chain(more).collect()
}
