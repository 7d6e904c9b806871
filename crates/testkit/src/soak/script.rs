//! A model that answers from each request alone, so that any request may be lost or repeated.
//!
//! Each effect leaves a mark of its own in a file, and would leave a second if it ran twice. The model
//! believes Tenon: it repeats a call of which it has no result or hears that it had no effect, and looks
//! first only if the outcome is called unknown.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Answer, Request, Role, role};

pub const SHARED: &str = "shared.txt";
/// It starts as the shared file does, and only a run has it.
pub const LINKED: &str = "linked.txt";
/// In a task with conflicts, each Worker writes its own number to it.
pub const CLASH: &str = "clash.txt";
/// In such a task, the user commits this line as the file that the Leader makes too.
pub const FROM_BASE: (&str, &str) = ("count-0", "from the base\n");
/// Mends either conflict, however often it runs.
const MEND: &str = "cd ../../resolve/* && sed -i '/^[<=>]/d' count-0 && sed -i -n '$s/.*/all/p' clash.txt";
/// A Leader's own work has this number, and that of a run. Each Worker has its item's.
pub const OWN: usize = 0;

#[derive(Clone, Copy)]
enum Step {
    Read,
    Command(char),
    Edit,
    /// An edit of a file with a second link, which is written in place.
    EditLinked,
    Write,
    /// A command that leaves a process behind, in a session of its own.
    Daemon,
    /// A command that can run twice, and conflicts with that of any other author.
    Clash,
    Approve,
}

const RUN: &[Step] = &[
    Step::Read,
    Step::Daemon,
    Step::Edit,
    Step::EditLinked,
    Step::Write,
    Step::Command('b'),
    Step::Command('c'),
];
const LEADER: &[Step] = &[Step::Daemon];
const WORKER: &[Step] = &[Step::Command('a'), Step::Edit];

/// What every mark starts with. It ends with a semicolon.
pub const MARK: &str = "effect-";

fn slot(author: usize) -> String {
    format!("slot {author}.\n")
}

impl Step {
    /// The file that it changes, and the line that it adds.
    fn effect(self, author: usize) -> Option<(String, String)> {
        let (file, name) = match self {
            Self::Read | Self::Clash | Self::Approve => return None,
            Self::Command(name) => (format!("count-{author}"), name),
            Self::Daemon => (format!("count-{author}"), 'd'),
            Self::Edit => (SHARED.into(), 'e'),
            Self::EditLinked => (LINKED.into(), 'l'),
            Self::Write => (format!("new/file-{author}"), 'w'),
        };
        Some((file, format!("{MARK}{author}{name};")))
    }

    fn call(self, author: usize, is_in_doubt: bool) -> Answer {
        let (file, mark) = self.effect(author).unwrap_or_default();
        let look = if is_in_doubt { format!("grep -qs '{mark}' {file} || ") } else { String::new() };
        let append = format!("{look}echo '{mark}' >> {file}");
        let (name, input) = match self {
            Self::Read => ("Read", json!({"path": SHARED})),
            Self::Command(_) => ("Bash", json!({"command": append})),
            Self::Clash => ("Bash", json!({"command": format!("echo {author} > {CLASH}")})),
            Self::Daemon => {
                ("Bash", json!({"command": format!("(setsid sleep 600 >/dev/null 2>&1 &); {append}")}))
            }
            Self::Edit | Self::EditLinked => (
                "Edit",
                json!({"path": file, "find": slot(author), "replace": format!("{}{mark}\n", slot(author))}),
            ),
            Self::Write => ("Write", json!({"path": file, "content": format!("{mark}\n")})),
            Self::Approve => ("review_verdict", json!({"verdict": "approve", "findings": "None."})),
        };
        Answer::call(name, input)
    }
}

/// The shared file before any work. Its slots are far enough apart to merge.
pub fn shared(items: usize) -> String {
    (OWN..=items).map(|author| slot(author) + "-\n-\n-\n").collect()
}

/// The files that a run, or a task of this many items, must end with.
pub fn expected(items: Option<usize>) -> BTreeMap<String, String> {
    let own = (OWN, if items.is_some() { LEADER } else { RUN });
    let mut files = BTreeMap::from_iter(items.is_none().then(|| (LINKED.to_owned(), shared(0))));
    let items = items.unwrap_or(0);
    files.insert(SHARED.into(), shared(items));
    for (author, steps) in (1..=items).map(|item| (item, WORKER)).chain([own]) {
        for (file, mark) in steps.iter().filter_map(|step| step.effect(author)) {
            let content = files.entry(file).or_default();
            let at = content.find(&slot(author)).map_or(content.len(), |at| at + slot(author).len());
            content.insert_str(at, &format!("{mark}\n"));
        }
    }
    files
}

pub fn is_error(result: &str) -> bool {
    result.starts_with("Error")
}

/// Whether Tenon says that the call had no effect.
pub fn is_void(result: &str) -> bool {
    result.contains("Interrupted") || result.contains("was not applied")
}

/// The first of the steps that has not succeeded.
fn next(steps: &[Step], author: usize, request: &Request) -> Option<Answer> {
    let results = &request.tool_results;
    let step = steps.get(results.iter().filter(|result| !is_error(result)).count())?;
    let mut failures = results.iter().rev().take_while(|result| is_error(result));
    Some(step.call(author, failures.any(|result| !is_void(result))))
}

pub fn run(request: &Request) -> Answer {
    next(RUN, OWN, request).unwrap_or_else(|| Answer::text("Done."))
}

pub fn team(items: usize, conflicts: bool, request: &Request) -> Answer {
    let call = match role(request) {
        Role::Leader => next(LEADER, OWN, request).or_else(|| lead(items, request)),
        Role::Reviewer => next(&[Step::Approve], OWN, request),
        Role::Worker => {
            let item = request.user_texts.iter().find_map(|text| text.split(['«', '»']).nth(1)?.parse().ok());
            let steps: Vec<_> = WORKER.iter().copied().chain(conflicts.then_some(Step::Clash)).collect();
            next(&steps, item.unwrap(), request)
        }
    };
    call.unwrap_or_else(|| Answer::text("Done."))
}

/// Looks at the task, does what is due, and ends its turn once that has gone well.
fn lead(items: usize, request: &Request) -> Option<Answer> {
    let fresh = request.history().iter().rev().take_while(|entry| entry["role"] == "tool").count();
    let results = &request.tool_results[request.tool_results.len() - fresh..];
    let last_reply = &request.history()[request.history().len() - fresh - 1];
    let called = |name: &str| {
        last_reply["tool_calls"].as_array().into_iter().flatten().any(|call| call["function"]["name"] == name)
    };
    let has_failed = results.iter().any(|result| is_error(result) && !is_review_pending(result));
    match results {
        [context] if called("task_context") && !has_failed => {
            Some(due(items, context)).filter(|calls| !calls.is_empty()).map(Answer::calls)
        }
        [_, ..] if !has_failed && !called("Bash") => None,
        _ => Some(Answer::call("task_context", json!({}))),
    }
}

pub fn is_review_pending(result: &str) -> bool {
    result.contains("review_pending")
}

fn due(items: usize, context: &str) -> Vec<(&'static str, Value)> {
    // The accept or the completion that follows goes on from the mend.
    let mut calls =
        Vec::from_iter(context.contains("A merge is stuck").then(|| ("Bash", json!({"command": MEND}))));
    let mut is_finished = true;
    for number in 1..=items {
        let id = format!("task-1/work-{number}");
        let stage = context.split_once(&format!("{id} (")).and_then(|(_, rest)| rest.split(')').next());
        let id = json!({"id": id});
        let new = json!({"title": "An item", "objective": format!("«{number}»")});
        match stage {
            Some("accepted") => continue,
            Some(
                "awaits a decision" | "merged, not accepted" | "checking" | "fails the checks" | "conflicts",
            ) => {
                calls.push(("work_accept", id));
                continue;
            }
            None => calls.extend([("work_create", new), ("work_dispatch", id)]),
            Some("not dispatched" | "its Run failed") => calls.push(("work_dispatch", id)),
            Some(_) => {}
        }
        is_finished = false;
    }
    calls.extend(is_finished.then(|| ("task_complete", json!({}))));
    calls
}
