//! The messages of a task's commits.

use tenon_git::{Commit, FileChange};
use tenon_tasks::{Board, CandidateId, CandidateSource, Lead, RoleAgent, Seat, TaskPlan, invalid};
use tenon_types::text;

use crate::Result;

/// That of each save of the main workspace, until the saves are joined into one commit.
pub(crate) const DRAFT: &str = "Work in progress, saved by Tenon";
const TRAILER: &str = "Assisted-by: ";
const MESSAGE_LIMIT: usize = 16 * 1024;
/// In characters. An agent's own subject is never cut.
const SUBJECT_LIMIT: usize = 72;

pub(crate) fn require_usable(message: &str) -> Result {
    if is_usable(message) {
        return Ok(());
    }
    invalid(format!("A commit message has 1 to {MESSAGE_LIMIT} bytes"), "Give another.")
}

fn is_usable(message: &str) -> bool {
    !text::plain(message).trim().is_empty() && message.len() <= MESSAGE_LIMIT
}

/// The latest that its Worker has given, or else the item's title.
pub(crate) fn of_candidate(board: &Board, id: CandidateId) -> Result<String> {
    let candidate = board.candidates.get(id)?;
    let title = from_title(&board.items.get(candidate.item)?.title);
    let CandidateSource::Run { run } = candidate.source else { return Ok(title) };
    let own = board.runs.iter().filter(|it| it.id <= run && it.duty.seat() == Seat::Worker(candidate.item));
    let given = own.rev().find_map(|run| given_in(&run.reports()?));
    Ok(with_trailer(&given.unwrap_or(title), Some(&board.runs.get(run)?.agent)))
}

/// The last block of a report between lines that start with `<commit>` and end with `</commit>`.
fn given_in(report: &str) -> Option<String> {
    let starts =
        report.rmatch_indices("<commit>").filter(|(at, _)| *at == 0 || report[..*at].ends_with('\n'));
    let mut blocks = starts.filter_map(|(at, tag)| report[at + tag.len()..].split_once("</commit>"));
    blocks.next().map(|(message, _)| message.to_owned()).filter(|message| is_usable(message))
}

/// For work in the main workspace.
pub(crate) fn of_own_work(board: &Board, message: &str) -> String {
    let leader = board.session_of(Seat::Leader).filter(|_| board.task().plan.lead == Lead::Agent);
    with_trailer(message, leader.map(|session| &session.agent))
}

/// For such work that nobody has named, and that is not all of the task.
pub(crate) fn from_changes(changes: &[FileChange]) -> String {
    let names: Vec<_> =
        changes.iter().map(|it| text::line(it.path.rsplit('/').next().unwrap_or_default(), 60)).collect();
    match &names[..] {
        [] => "Update nothing".into(),
        [only] => format!("Update {only}"),
        [first, second] => format!("Update {first} and {second}"),
        [first, rest @ ..] => format!("Update {first} and {} other files", rest.len()),
    }
}

/// For all of a task. A title that was cut from its Brief is taken whole from there.
pub(crate) fn of_task(plan: &TaskPlan) -> String {
    let first_line = plan.brief.trim_start().lines().next().unwrap_or_default();
    let is_cut = plan.title.ends_with('…') && text::line(first_line, 100) == plan.title;
    from_title(if is_cut { first_line } else { &plan.title })
}

/// A title that is too long for a subject is cut after a sentence or a word, and follows in full.
pub(crate) fn from_title(title: &str) -> String {
    let title = text::line(&text::plain(title), MESSAGE_LIMIT / 2);
    let Some((end, next)) = title.char_indices().nth(SUBJECT_LIMIT) else { return title };
    let start = &title[..end + next.len_utf8()];
    let end = start.find(". ").or_else(|| start.rfind(' ')).unwrap_or(end);
    format!("{}\n\n{title}", title[..end].trim_end_matches([',', ';', ':']))
}

/// For one commit in place of these, which come newest first. It keeps their words and their agents.
pub(crate) fn of_squash(plan: &TaskPlan, commits: &[Commit]) -> String {
    let mut paragraphs = vec![of_task(plan)];
    let mut trailers = Vec::new();
    for commit in commits.iter().rev().filter(|commit| commit.parents.len() == 1) {
        let (agents, words): (Vec<_>, Vec<_>) =
            commit.message.lines().partition(|line| line.starts_with(TRAILER));
        paragraphs.push(format!("* {}", words.join("\n").trim()));
        for agent in agents {
            if !trailers.contains(&agent) {
                trailers.push(agent);
            }
        }
    }
    paragraphs.push(trailers.join("\n"));
    paragraphs.join("\n\n")
}

/// The message as Git will hold it.
fn with_trailer(message: &str, agent: Option<&RoleAgent>) -> String {
    let message = text::plain(message).replace("\r\n", "\n").trim().to_owned();
    let Some(agent) = agent else { return message };
    let name = if agent.driver == "native" { format!("Tenon:{}", agent.label()) } else { agent.label() };
    let trailer = format!("{TRAILER}{}", text::line(&text::plain(&name), 200));
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(key, _)| !key.contains(' '));
    match message.rsplit_once("\n\n") {
        Some((_, last)) if last.lines().any(|line| line == trailer) => message,
        Some((_, last)) if last.lines().all(is_trailer) => format!("{message}\n{trailer}"),
        _ => format!("{message}\n\n{trailer}"),
    }
}
