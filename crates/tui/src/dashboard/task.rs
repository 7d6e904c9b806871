//! How a task is worded.

use ratatui::style::Style;
use ratatui::text::Span;
use tenon_ops::{ItemLine, RunLine, TaskLine, TaskView};
use tenon_tasks::{Delivered, Question, TaskEvent, TaskState};

use super::age;
use super::list::Row;
use crate::render::theme::{BAD, BOLD, CODE, DIM, GOOD, PLAIN, WARN};
use crate::render::{self, Para};
use crate::wording::{self, marked};

fn appearance(state: &TaskState) -> (Style, &'static str, &'static str) {
    match state {
        TaskState::Draft => (DIM, "○", "draft"),
        TaskState::Active => (CODE, "●", "active"),
        TaskState::Paused { .. } => (WARN, "‖", "paused"),
        TaskState::Completed { delivery: Some(Delivered::Failed { .. }), .. } => (BAD, "!", "undelivered"),
        TaskState::Completed { verified: false, .. } => (WARN, "✓", "unverified"),
        TaskState::Completed { .. } => (GOOD, "✓", "completed"),
        TaskState::Cancelled => (DIM, "-", "cancelled"),
        TaskState::Archived { .. } => (DIM, "-", "archived"),
    }
}

pub fn row(line: &TaskLine, asks: bool) -> Row {
    let (style, mark, state) = if asks { (WARN, "?", "asks") } else { appearance(&line.state) };
    let name = Para::new(DIM, format!("{} ", line.id)).then(PLAIN, &line.title);
    let cells = vec![(4, Para::new(DIM, age(line.updated_at))), (11, Para::new(style, state))];
    Row { mark: Span::styled(mark, style), name, cells, note: None }
}

pub fn headline(line: &TaskLine) -> Para {
    let (style, _, state) = appearance(&line.state);
    Para::new(BOLD, format!("{} ", line.id))
        .then(style, format!("({state})"))
        .then(PLAIN, format!(": {}", line.title))
}

/// Those that can still be answered.
pub fn questions(view: &TaskView) -> &[Question] {
    if view.task.is_over() { &[] } else { &view.questions }
}

pub fn question(question: &Question) -> Vec<Para> {
    let mut lines = marked(Span::styled("? ", WARN), render::lines(BOLD, question.text.trim()));
    lines.extend(question.options.iter().zip(1..).map(|(option, number)| {
        Para::new(PLAIN, option).indent(Span::styled(format!("{number:>3} "), WARN), "    ".into())
    }));
    lines
}

/// What needs the user comes first.
pub fn body(view: &TaskView) -> Vec<Para> {
    let mut parts: Vec<Vec<Para>> = questions(view).iter().map(question).collect();
    let outlook = &view.outlook;
    let budget = view.task.plan.budget;
    let waits = outlook.waiting_for != "nothing" && parts.is_empty();
    let leader = view.leader.as_deref().map(|doing| if doing.is_empty() { "thinking" } else { doing });
    let spent =
        format!("{} of {} tokens", wording::amount(view.spend.tokens), wording::amount(budget.max_tokens));
    let cost = view.spend.usage.cost.map(|cost| format!(" · cost {}", tenon_display::cost(cost)));
    let facts = [
        ("Waits for", waits.then(|| local(view, &outlook.waiting_for))),
        ("Leader", leader.map(String::from)),
        ("Next", (outlook.needs_user || !parts.is_empty()).then(|| outlook.next.clone())),
        ("Spent", Some(spent + &cost.unwrap_or_default())),
    ];
    let fact = |(label, value): (&str, Option<String>)| {
        Some(Para::new(PLAIN, value?).indent(Span::styled(format!("{label:10}"), DIM), " ".repeat(10).into()))
    };
    parts.push(facts.into_iter().filter_map(fact).collect());
    if let Some(proposal) = &view.proposal {
        parts.push(section("Plan", render::lines(PLAIN, proposal)));
    }
    if let TaskState::Completed { summary, .. } = &view.task.state {
        parts.push(section("Summary", render::lines(PLAIN, summary.trim())));
    }
    parts.push(section("Items", view.items.iter().map(|line| item(view, line)).collect()));
    parts.push(section("Runs", view.runs.iter().map(|line| run(view, line)).collect()));
    parts.retain(|part| !part.is_empty());
    parts.join(&Para::blank())
}

pub fn detail(view: &TaskView, events: &[TaskEvent]) -> Vec<Para> {
    let event = |event: &TaskEvent| {
        let time = Span::styled(format!("{:>4} ", age(event.at)), DIM);
        Para::new(DIM, local(view, &event.text)).indent(time, "     ".into())
    };
    [body(view), section("Latest events", events.iter().rev().map(event).collect())].join(&Para::blank())
}

fn section(title: &str, mut lines: Vec<Para>) -> Vec<Para> {
    if !lines.is_empty() {
        lines.insert(0, Para::new(BOLD, title));
    }
    lines
}

fn item(view: &TaskView, item: &ItemLine) -> Para {
    let mark = match item.status.as_str() {
        "accepted" => Span::styled("✓ ", GOOD),
        "retired" => Span::styled("- ", DIM),
        _ => Span::raw("○ "),
    };
    let text = Para::new(PLAIN, &item.title).then(DIM, format!(" · {}", local(view, &item.stage)));
    entry(mark, local(view, &item.id.to_string()), text)
}

fn run(view: &TaskView, run: &RunLine) -> Para {
    let mark = if run.status == "running" { Span::styled("● ", CODE) } else { Span::styled("○ ", DIM) };
    let doing = run.detail.as_deref().filter(|detail| !detail.is_empty()).unwrap_or(&run.status);
    let text = Para::new(PLAIN, local(view, &run.duty.seat().actor().to_string()));
    entry(
        mark,
        local(view, &run.id.to_string()),
        text.then(DIM, format!(" · {} · {doing}", run.agent_label())),
    )
}

fn entry(mark: Span<'static>, id: String, text: Para) -> Para {
    text.indent(Span::styled(format!("{id:7} "), DIM), " ".repeat(8).into()).indent(mark, "  ".into())
}

/// Within one task, its id need not start every other.
fn local(view: &TaskView, words: &str) -> String {
    let prefix = format!("{}/", view.task.id);
    words.split(' ').map(|word| word.strip_prefix(&prefix).unwrap_or(word)).collect::<Vec<_>>().join(" ")
}
