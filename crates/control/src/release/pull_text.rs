//! A pull request's title and description: what Tenon writes, and how it adds a follow-up to what is there.

use serde::Deserialize;
use serde_json::json;
use tenon_git::ProgramRunner;
use tenon_tasks::{Board, PullRequest, ReleasePlan, Task, TaskState};
use tenon_types::text;

use super::api::Api;
use crate::Result;

/// GitHub takes no more than 256 and 65,536 characters.
pub(crate) const TITLE_LIMIT: usize = 250;
pub(crate) const BODY_LIMIT: usize = 60_000;

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct PullText {
    title: String,
    body: Option<String>,
}

pub(crate) fn title(task: &Task) -> String {
    text::line(&text::plain(&task.plan.title), TITLE_LIMIT)
}

/// A completed task's summary, and how it was verified.
pub(crate) fn description(task: &Task) -> Result<String> {
    let TaskState::Completed { summary, verified, .. } = &task.state else {
        return Err(task.wrong_state());
    };
    let checks = if *verified {
        "The project's checks pass on this commit."
    } else {
        "Unverified: no checks were run."
    };
    let overrides = task.overrides.iter().map(|reason| format!("\n\nA review was overridden. {reason}"));
    let facts = overrides.fold(checks.to_owned(), |all, next| all + &next);
    let [summary, facts] =
        [summary, &facts].map(|words| text::clip(words.trim(), BODY_LIMIT / 2, "It is longer."));
    Ok(text::plain(&format!("{summary}\n\n{facts}")).into_owned())
}

/// What an open pull request's text must become to cover the plan, unless it does.
pub(super) async fn outdated(
    board: &Board,
    plan: &ReleasePlan,
    pull: &PullRequest,
    runner: ProgramRunner<'_>,
) -> Result<Option<PullText>> {
    let earlier = board.last_described(pull);
    if earlier.is_some_and(|earlier| earlier.has_text_of(plan)) {
        return Ok(None);
    }
    let pages = Api(&plan.repository).pages::<PullText>(&format!("pulls/{}", pull.number), runner).await?;
    let Some(PullText { title, body }) = pages.into_iter().next() else { return Ok(None) };
    // A browser saves it with CRLF.
    let body = body.unwrap_or_default().replace("\r\n", "\n");
    let is_own_title =
        plan.summary.is_none() && earlier.is_some_and(|it| it.summary.is_none() && it.title == title);
    let new = PullText {
        title: if is_own_title { plan.title.clone() } else { title.clone() },
        body: Some(updated(&body, earlier.map_or("", ReleasePlan::task_text), plan.task_text())),
    };
    Ok(Some(new).filter(|new| *new != PullText { title, body: Some(body) }))
}

/// `gh pr edit` would also ask for projects and teams, which a token for pull requests need not see.
pub(super) async fn write(
    plan: &ReleasePlan,
    pull: &PullRequest,
    PullText { title, body }: PullText,
    runner: ProgramRunner<'_>,
) -> Result {
    let fields = json!({"title": title, "body": body});
    Api(&plan.repository).patch(&format!("pulls/{}", pull.number), &fields, runner).await
}

/// Tenon's `old` text is replaced where it stands whole. If a person has edited it, only the paragraphs that
/// are `new` are added, at the end. A second time changes nothing.
fn updated(present: &str, old: &str, new: &str) -> String {
    let (old, new) = (old.trim(), new.trim());
    if present.contains(new) && (!old.contains(new) || !present.contains(old)) {
        return present.into();
    } else if !old.is_empty() && present.contains(old) {
        return present.replacen(old, new, 1);
    }
    let [old, new] = [old, new].map(|words| words.split("\n\n").collect::<Vec<_>>());
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
    let end = new.len() - ends.take_while(|(old, new)| old == new).count();
    let added = new[start..end].join("\n\n");
    if present.contains(&added) {
        return present.into();
    }
    format!("{}\n\n{added}", present.trim_end()).trim_start_matches('\n').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follow_up_is_added_once_and_what_people_wrote_stays() {
        let (old, new) = ("Made.\n\nPasses.", "Made.\n\nFollow-up: more.\n\nPasses.");
        for (present, old, new, wanted) in [
            (old, old, new, new),
            (
                "Closes #1\n\nMade.\n\nPasses.\nMine",
                old,
                new,
                "Closes #1\n\nMade.\n\nFollow-up: more.\n\nPasses.\nMine",
            ),
            ("Made well.\n\nPasses.", old, new, "Made well.\n\nPasses.\n\nFollow-up: more."),
            ("", old, new, "Follow-up: more."),
            ("Mine", old, old, "Mine"),
            ("Mine", "", old, "Mine\n\nMade.\n\nPasses."),
            (old, old, "Made.\n\nPasses.\n\nOverridden.", "Made.\n\nPasses.\n\nOverridden."),
            (old, old, "Made.", "Made."),
        ] {
            assert_eq!(updated(present, old, new), wanted);
            assert_eq!(updated(wanted, old, new), wanted);
        }
    }
}
