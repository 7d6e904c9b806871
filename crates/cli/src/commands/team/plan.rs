//! Putting the Leader's plan to the user on the terminal.

use tenon_ops::{Client, MessageSend, TaskActivate, TaskCancel, TaskShow, TaskView};
use tenon_types::CancellationToken;

use super::prompt::QuestionPrompt;
use super::refusal;
use super::screen::Size;
use crate::exit::Failure;

/// Asks for a yes, a no or what to change, and acts on it. Says whether the task has moved on, also by a word
/// from elsewhere.
pub async fn decide(
    client: &Client,
    view: &TaskView,
    size: Size,
    cancel: &CancellationToken,
) -> Result<bool, Failure> {
    let task = view.task.id;
    let Some(proposal) = &view.proposal else { return Ok(false) };
    let Ok(mut prompt) = QuestionPrompt::for_plan(proposal, size) else { return Ok(false) };
    let answer = tokio::select! {
        () = cancel.cancelled() => None,
        answer = prompt.answer() => answer,
        changed = until_changed(client, view) => return changed.map(|()| true),
    };
    drop(prompt);
    let Some(answer) = answer else { return Ok(false) };
    let done = match answer.to_lowercase().trim_end_matches(['.', '!']) {
        "y" | "yes" => client.call(&TaskActivate { task }, None).await.map(drop),
        "n" | "no" => client.call(&TaskCancel { task }, None).await.map(drop),
        _ => client.call(&MessageSend::with_defaults(task, answer), None).await.map(drop),
    };
    done.map(|()| true).map_err(refusal)
}

/// So that a yes is never for another plan than the one that is shown.
async fn until_changed(client: &Client, shown: &TaskView) -> Result<(), Failure> {
    let task = shown.task.id;
    let mut changed_since = None;
    loop {
        let watch = tenon_ops::TaskWatch { task: Some(task), changed_since };
        changed_since = Some(client.call(&watch, None).await?.revision);
        if client.call(&TaskShow { task }, None).await?.proposal != shown.proposal {
            return Ok(());
        }
    }
}
