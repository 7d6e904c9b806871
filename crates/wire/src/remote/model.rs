//! Another engine as a [`Model`]: each of its tool requests is a reply with calls, and the end of its turn a
//! reply without. So Tenon's one loop decides, records and runs them, as it does a model's own.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_types::{
    Attachment, Call, CancellationToken, Category, Fault, Message, Model, ModelError, ModelProgress,
    ModelRequest, Object, Reply, ToolResult, ToolSpec, ToolUse, async_trait, text,
};

use super::turns::RemoteTurn;
use super::{ENGINE_FAILED, EngineLink, failed, lock};
use crate::shapes::{SessionCreated, TurnAccepted};
use crate::{LINE_LIMIT, RpcError, SendError, results, transcript};

/// What a frame needs around its largest parts.
const SLACK: usize = 8 * 1024;
/// An engine may still call a session busy just after its turn has finished.
const BUSY_RETRIES: u32 = 8;
const BUSY_PAUSE: Duration = Duration::from_millis(25);

pub struct RemoteModel {
    pub link: Arc<EngineLink>,
    pub cwd: String,
    /// How long the engine may take over one step.
    pub patience: Duration,
    pub has_session: bool,
}

#[async_trait]
impl Model for RemoteModel {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        progress: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        if request.tool_use == ToolUse::Never {
            return Err(ModelError::new(Category::InvalidRequest, "An engine writes no summaries"));
        }
        let patience = self.patience;
        let step = async {
            self.send(&request).await?;
            self.receive(progress).await
        };
        let silent = || {
            Fault::new(
                ENGINE_FAILED,
                format!("The engine took over {} ms for one step", patience.as_millis()),
            )
            .hint("Raise modelTimeoutMs.")
        };
        match tokio::time::timeout(patience, step).await.unwrap_or_else(|_| Err(silent())) {
            Ok(reply) => Ok(reply),
            Err(Fault { code, message, hint, .. }) => {
                Err(ModelError { code: Some(code), hint, ..ModelError::new(Category::Runtime, message) })
            }
        }
    }
}

impl RemoteModel {
    /// Tells the engine what is new: the results that it waits for, or else a prompt.
    async fn send(&mut self, request: &ModelRequest<'_>) -> Result<(), Fault> {
        let messages = request.messages;
        let after = |found: Option<usize>| found.map_or(0, |at| at + 1);
        let mut unsent =
            &messages[after(messages.iter().rposition(|it| matches!(it, Message::Assistant(_))))..];
        if let Some(turn) = &mut lock(&self.link.turns).current
            && let Some(mut running) = turn.running.take()
        {
            if !turn.marked.is_cancelled() {
                let results = answers(&running.calls, unsent);
                running.answer(results);
            }
            return Ok(());
        }
        if !self.has_session {
            let earlier;
            (earlier, unsent) = messages.split_at(messages.iter().rposition(Message::is_prompt).unwrap_or(0));
            self.create_session(request.tools, earlier).await?;
        }
        let turn = RemoteTurn::default();
        tokio::spawn(submit(Arc::clone(&self.link), user_texts(unsent).join("\n\n"), turn.marked.clone()));
        lock(&self.link.turns).current = Some(turn);
        Ok(())
    }

    async fn create_session(&mut self, tools: &[ToolSpec], earlier: &[Message]) -> Result<(), Fault> {
        let catalog: Value = tools.iter()
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}))
            .collect();
        let room = LINE_LIMIT.saturating_sub(SLACK + self.cwd.len() + catalog.to_string().len());
        let session = lock(&self.link.turns).session.clone();
        let params = json!({
            "session_id": session,
            "cwd": self.cwd,
            "tool_catalog": catalog,
            "model_adapter": self.link.adapter,
            "initial_messages": transcript::to_entries(earlier, room),
        });
        match super::ask::<SessionCreated>(&self.link.peer, "create_session", &params).await {
            Ok(created) if created.session_id.0 == session => self.has_session = true,
            other => {
                return Err(failed(
                    "create a session",
                    &other.err().unwrap_or(SendError::Malformed),
                    &self.link.process,
                )
                .await);
            }
        }
        Ok(())
    }

    async fn receive(
        &self,
        progress: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, Fault> {
        let mut shown = 0;
        loop {
            let changed = self.link.changed.notified();
            if let Some(turn) = &mut lock(&self.link.turns).current {
                progress(ModelProgress::Text(&turn.text[shown..]));
                shown = turn.text.len();
                if let Some(request) = turn.waiting.pop_front() {
                    let calls = turn.running.insert(request).calls.clone();
                    return Ok(Reply { text: std::mem::take(&mut turn.text), calls, ..Reply::default() });
                }
                if let Some(end) = turn.end.clone() {
                    let text = end?;
                    // The deltas may have been of an attempt that the engine gave up.
                    let rest =
                        text.strip_prefix(&turn.text).map_or_else(|| format!("\n{text}"), String::from);
                    progress(ModelProgress::Text(&rest));
                    return Ok(Reply { text, ..Reply::default() });
                }
            }
            changed.await;
        }
    }
}

/// Starts the turn whose mark this is. It runs beside the turn, whose messages may come first.
async fn submit(link: Arc<EngineLink>, prompt: String, marked: CancellationToken) {
    let (session, mut retries) = {
        let turns = lock(&link.turns);
        (turns.session.clone(), if turns.has_finals() { BUSY_RETRIES } else { 0 })
    };
    let params = json!({"session_id": session, "prompt": {"role": "user", "content": prompt}, "turn_options": {"stream": true}});
    let error = loop {
        let answer = super::ask::<TurnAccepted>(&link.peer, "submit_turn", &params).await;
        match answer {
            Err(SendError::Refused(RpcError { code: RpcError::INVALID_PARAMS, .. }))
                if retries > 0 && !marked.is_cancelled() =>
            {
                retries -= 1;
                tokio::time::sleep(BUSY_PAUSE).await;
            }
            Err(error) => break error,
            Ok(accepted) if lock(&link.turns).live(&accepted.session_id, &accepted.turn_id).is_some() => {
                return;
            }
            Ok(_) => break SendError::Malformed,
        }
    };
    let fault = failed("start the turn", &error, &link.process).await;
    let mut turns = lock(&link.turns);
    if turns.current.as_ref().is_some_and(|turn| turn.marked == marked) {
        turns.end(Err(fault));
    }
}

fn user_texts(messages: &[Message]) -> Vec<&str> {
    let texts = messages.iter().filter_map(|message| match message {
        Message::User { text, .. } | Message::Attachment(Attachment { text, .. }) => Some(text.as_str()),
        Message::Assistant(_) | Message::Result { .. } => None,
    });
    texts.collect()
}

/// The results among the new messages, which fit in one frame. The protocol has no other way for project
/// text that arrives in mid-turn, so that joins the last of them.
fn answers(calls: &[Call], unsent: &[Message]) -> Vec<Value> {
    let results = unsent.iter().filter_map(|message| match message {
        Message::Result { result, .. } => Some(result),
        _ => None,
    });
    let share = (LINE_LIMIT - SLACK) / calls.len();
    let notices = user_texts(unsent).join("\n\n");
    let answers = calls.iter().zip(results).enumerate().map(|(at, (call, result))| {
        let mut result = result.clone();
        if at + 1 == calls.len() && !notices.is_empty() {
            let notices = text::clip(&notices, text::RESULT_LIMIT / 2, "Read its source for the rest.");
            result.text = format!("{}\n\n{notices}", result.text);
            result.output.iter_mut().for_each(|output| drop(output.insert("notices".into(), json!(notices))));
        }
        answer(call, result, share)
    });
    answers.collect()
}

/// Sheds images, then fields, then text, until it has at most `room` bytes.
fn answer(call: &Call, mut result: ToolResult, room: usize) -> Value {
    loop {
        let mut wire = results::to_wire(&result);
        if result.error.is_some() {
            let subject = ["path", "find", "pattern"].into_iter().filter_map(|name| {
                let value = call.input.get(name)?.as_str()?;
                Some((name.to_owned(), text::head(value, 1024).into()))
            });
            wire["error"]["details"] =
                result.output.clone().unwrap_or_else(|| Object::from_iter(subject)).into();
        }
        wire["text"] = json!(result.text);
        if !result.images.is_empty() {
            wire["images"] = json!(result.images);
        }
        if wire.to_string().len() <= room
            || result.text.len() < SLACK && result.images.is_empty() && result.output.is_none()
        {
            return wire;
        }
        if !std::mem::take(&mut result.images).is_empty() {
            result.text += "\n[The image is left out: it is too large for the engine's protocol.]";
        } else if result.output.take().is_none() {
            result.text =
                text::clip(&result.text, result.text.len() / 2, "Ask for a smaller part.").into_owned();
        }
    }
}
