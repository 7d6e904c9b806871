//! A task's context: all that a fresh Leader needs.

use tenon_tasks::*;
use tenon_types::text;

use super::sections::{REPORT_LIMIT, REPORTS_LIMIT, Sections};
use crate::task::LoadedTask;
use crate::{Result, citation, status, views};

pub(crate) fn context(task: &LoadedTask, board: &Board) -> Result<String> {
    let record = board.task();
    let mut page = Sections::default();
    page.section(&format!("{}: {}", record.id, record.plan.title), &record.plan.brief);
    page.projects(task, WorkspaceId::Main, &record.heads());
    if let Some(red) = board.baseline().filter(|checks| !checks.passed()) {
        let title = "The checks already fail on the base commit";
        page.section(title, &text::clip(&red.failures(), REPORT_LIMIT, "Run them to see all."));
    }
    let rule = match record.plan.review {
        ReviewRule::Final => "task_complete has the whole change reviewed",
        ReviewRule::Always => "Each Candidate is reviewed before it can be accepted",
        ReviewRule::Leader => "Reviews happen only if you request them",
    };
    let budget = record.plan.budget;
    let spent = board.spend().tokens;
    let terms = [
        (record.state == TaskState::Draft).then(|| "The task is a draft. Only plan: read, create items and ask. Nothing is changed or dispatched until the user activates it".into()),
        Some(rule.to_owned()),
        Some(format!("The team has used {spent} of {} tokens, and each item gets {} attempts", budget.max_tokens, budget.max_attempts)),
        (record.heads() != record.bases()).then(|| "The branch already holds changes, which task_diff shows".into()),
    ];
    page.list("Terms", terms.into_iter().flatten());
    let said = record.summaries.iter().filter(|summary| !summary.is_empty());
    let said = said.map(|summary| text::clip(summary, REPORT_LIMIT, "It is longer."));
    page.list("It was completed before, with these summaries, which are kept", said);

    let share = (REPORTS_LIMIT / 2 / board.items.iter().count().max(1)).min(REPORT_LIMIT);
    page.list(
        "Items",
        board.items.iter().map(|item| {
            let line = format!("{} ({}): {}", item.id, views::stage(board, item), item.title);
            let ItemState::Open { .. } = item.state else { return line };
            let after: String = item.after.iter().map(|other| format!("\nAfter {other}")).collect();
            let criteria: String =
                item.accept.iter().map(|criterion| format!("\nAccepted when: {criterion}")).collect();
            let details = format!("{}{criteria}{after}", item.objective);
            format!("{line}\n{}", text::clip(&details, share, "work_show has it all."))
        }),
    );
    // A result that the current wake delivers is not given twice.
    let coming = board.current_wake().map_or(&[][..], |wake| &wake.messages);
    let is_coming = |run| {
        coming.iter().flat_map(|&id| board.messages.get(id)).any(|it| it.body == MessageBody::Result { run })
    };
    let last_runs = board.open_items().filter_map(|item| match board.unsynthesized(item.id) {
        Some(group) => board.runs.get(group).ok(),
        None => board.last_run_of(item.id),
    });
    let last_review = board.reviews.iter().next_back().and_then(|review| board.runs.get(review.run).ok());
    for last in last_runs.chain(last_review) {
        let runs = match last.part {
            RunPart::Lane { group, .. } => {
                board.lanes(group).into_iter().chain(board.syntheses(group).next_back()).collect()
            }
            _ => vec![last],
        };
        for run in runs.iter().filter(|run| !run.is_active() && !is_coming(run.id)) {
            page.result(board, run.id, share / runs.len().div_ceil(2))?;
        }
    }
    let standing =
        |run: &Run| format!("{} for {} is {}", run.id, run.duty.seat().actor(), status(&run.state));
    page.list("Under way", board.active_runs().map(standing));
    if let Some(stuck @ Integration { id, state, .. }) = board.stuck_integration() {
        let item = stuck.subject();
        let advice = "integration_show has the cause and the folder to mend it in";
        page.list("A merge is stuck", [format!("{id} of {item} is {}; {advice}", status(state))]);
    }
    page.list(
        "Decisions",
        board.decisions.iter().map(|decision| {
            let reason =
                decision.reason.as_ref().map(|reason| format!(" Because: {reason}")).unwrap_or_default();
            format!("{}{reason}{}", decision.text, citation::label(decision))
        }),
    );
    page.list(
        "Questions to the user",
        board.questions.iter().map(|question| match &question.state {
            QuestionState::Open => format!("{}\nNot answered yet.", question.text),
            QuestionState::Answered { answer } => format!("{}\nThe answer: {answer}", question.text),
        }),
    );
    page.list(
        "Artifacts",
        board.artifacts.iter().map(|it| format!("{}: {}{}", it.id, it.title, citation::label(it))),
    );
    let said =
        board.messages.iter().filter(|it| it.to == Actor::Leader && it.status == MessageStatus::Delivered);
    page.list(
        "What the Leader has been told",
        said.filter_map(|message| match (&message.body, message.from) {
            (MessageBody::Text { text }, from @ (Actor::User | Actor::Operator))
                if !text.starts_with("You asked (") =>
            {
                Some(format!("By the {from}: {text}"))
            }
            (MessageBody::Text { text }, from) if from.item().is_some() => {
                Some(format!("By the Worker of {from}: {text}"))
            }
            _ => None,
        }),
    );
    Ok(page.0)
}
