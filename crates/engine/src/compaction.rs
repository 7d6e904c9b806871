//! Keeping the history within the window: drop old output, have the model summarise, or list the steps.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::Value;
use tenon_types::{
    CancellationToken, Code, Compaction, Event, Fault, Message, ModelProgress, ModelRequest, Origin,
    Progress, Stop, ToolUse, Usage, Window, text,
};

use crate::History;
use crate::context;
use crate::history::Images;
use crate::request::MaskedStream;
use crate::turn::{Engine, Halt, LiveTurn, ms_since};

/// What stays of an old tool result.
const STUB: usize = 256;
/// A summary may have this many bytes however small the window.
const SHORTEST_SUMMARY: usize = 1024;
const LONGEST_SUMMARY: usize = 24 * 1024;
/// A window that fills in fewer steps would otherwise double the requests.
const STEPS_BETWEEN_SUMMARIES: u32 = 4;
/// A request of this size fits the smallest window in use, 4,096 tokens.
const ALWAYS_FITS: usize = 12 * 1024;
/// Beyond this count Anthropic takes only small images, and beyond these bytes Google takes no request.
const MOST_IMAGES: Images = Images { count: 20, bytes: 16 << 20 };

const INSTRUCTION: &str = "[Tenon] The context window is nearly full, so the steps above will be replaced by \
    your summary. The user's requests and the project's guidance are kept, so do not repeat them. Write what \
    you need to carry on: what is done, what you answered to each earlier request, what you learnt (exact paths, names, commands and errors), decisions \
    and their reasons, what failed, and what remains. Call no tool.";
const RETIRED_PROMPTS: &str = " As an exception, requests of earlier turns are replaced too: say what each \
    asked, and give every instruction of the user's that still holds.";

impl Engine {
    /// Between turns, replaces all steps but the last with a summary that dwells on `focus`. `false` if
    /// there are none. Cancelled, it gives the error `cancelled`.
    pub async fn compact(&mut self, focus: Option<&str>, cancel: &CancellationToken) -> Result<bool, Fault> {
        self.log.healthy()?;
        self.settle().await?;
        let mut turn = LiveTurn::new(cancel);
        let usable = self.capacity.usable_bytes(&self.log.history);
        self.retire_prompts(&mut turn, usable);
        let history = &self.log.history;
        let recent = history.recent_steps(0);
        if !history.has_steps_before(recent) {
            return self.log.commit().await.map(|()| false);
        }
        let length = summary_length(usable.saturating_sub(history.required_bytes()));
        if history.used_bytes() > usable {
            self.drop_output(&mut turn, recent, STUB);
        }
        self.capacity.pause = 0;
        let focus = focus.map(|focus| self.secrets.mask(focus).into_owned());
        let summary = self.ask_for_summary(&mut turn, recent, length, focus.as_deref()).await;
        let done = summary.map(|(text, usage)| self.summarise(&mut turn, recent, text, usage, length));
        self.log.commit().await?;
        done.map(|()| true).map_err(|_| Fault::new(Code::CANCELLED, "The compaction was cancelled"))
    }

    pub(crate) fn show_context(&self) {
        let history = &self.log.history;
        self.log.notifier.tell(|| Progress::Context {
            used_bytes: history.used_bytes(),
            window_bytes: self.capacity.window_bytes(history),
        });
    }

    fn note_compaction(&mut self, turn: &mut LiveTurn<'_>, compaction: Compaction) {
        turn.seen.compactions += 1;
        self.log.note(Event::Compacted(compaction));
        self.show_context();
    }

    /// Compacts if the next request would be near the limit.
    pub(crate) async fn make_room(&mut self, turn: &mut LiveTurn<'_>) -> Result<(), Halt> {
        if self.capacity.window.is_none()
            && self.capacity.stated.is_none()
            && !self.capacity.asked
            && self.log.history.used_bytes() > ALWAYS_FITS
        {
            let told = self.log.during(turn.cancel.run_until_cancelled(self.model.context_tokens())).await;
            self.capacity.window = told.ok_or(Halt::Cancelled)?.map(Window::Tokens);
            self.capacity.asked = turn.spent.steps > 0;
        }
        self.capacity.pause = self.capacity.pause.saturating_sub(1);
        self.limit_images(turn);
        let history = &self.log.history;
        let usable = self.capacity.usable_bytes(history);
        let advisable = self.capacity.advisable_bytes(history, self.model.output_tokens());
        let limit = |required: usize| usable.min(advisable.max(required + ALWAYS_FITS));
        let room = |history: &History| limit(history.required_bytes()).checked_sub(history.required_bytes());
        if room(history).is_some_and(|room| history.size.steps <= room - room / 10)
            && history.required_bytes() <= limit(0)
        {
            return Ok(());
        }
        let essential = history.essential_bytes();
        if essential > usable {
            let cause =
                format!("The request needs {essential} bytes, and the context window has room for {usable}");
            return Err(history.does_not_fit(&cause).into());
        }
        self.retire_prompts(turn, limit(essential));
        let room = room(&self.log.history).unwrap_or(0);
        if self.log.history.size.steps > room - room / 10 {
            self.fit(turn, room).await?;
        }
        Ok(())
    }

    /// Lets the next summary replace old prompts, if they crowd a request of `limit` bytes.
    fn retire_prompts(&mut self, turn: &mut LiveTurn<'_>, limit: usize) {
        if let Some(compaction) = self.log.history.prompts_to_retire(limit) {
            self.note_compaction(turn, compaction);
        }
    }

    /// Once there are too many images, only the newest half of the limit stay.
    fn limit_images(&mut self, turn: &mut LiveTurn<'_>) {
        let exceeds = |images: Images, share| {
            images.count > MOST_IMAGES.count / share || images.bytes > MOST_IMAGES.bytes / share
        };
        let mut newer = Images::default();
        let is_too_old = |message| {
            newer.add(message);
            exceeds(newer, 2)
        };
        if exceeds(self.log.history.size.images, 1)
            && let Some(last) = self.log.history.messages().iter().rposition(is_too_old)
        {
            self.note_compaction(turn, Compaction::DropImages { before: last + 1 });
        }
    }

    /// Compacts after the provider refused the request's size. `false` if nothing is left to drop.
    pub(crate) async fn shrink(
        &mut self,
        turn: &mut LiveTurn<'_>,
        stated: Option<u64>,
    ) -> Result<bool, Halt> {
        self.capacity.ceiling = self.log.history.used_bytes();
        self.capacity.stated = stated.or(self.capacity.stated);
        let usable = self.capacity.usable_bytes(&self.log.history);
        self.retire_prompts(turn, usable.min(self.capacity.ceiling));
        let history = &self.log.history;
        let room = usable.saturating_sub(history.required_bytes());
        let before = turn.seen.compactions;
        self.fit(turn, room.min(history.size.steps - history.size.steps / 3)).await?;
        Ok(turn.seen.compactions > before)
    }

    /// Brings the steps down to about half of `room`, so that compactions, which cost the prompt cache,
    /// are rare.
    async fn fit(&mut self, turn: &mut LiveTurn<'_>, room: usize) -> Result<(), Halt> {
        let recent = self.log.history.recent_steps(room / 4);
        self.drop_output(turn, recent, STUB);
        if self.log.history.size.steps <= room / 2 {
            return Ok(());
        }
        let length = summary_length(room);
        if self.log.history.has_steps_before(recent) {
            let (text, usage) = self.ask_for_summary(turn, recent, length, None).await?;
            self.summarise(turn, recent, text, usage, length);
        }
        // What is left is the last step, which can be too large by itself.
        if self.log.history.size.steps > room - room / 10 {
            let messages = self.log.history.messages();
            let results = messages.iter().filter_map(output_bytes).count();
            self.drop_output(turn, messages.len(), (room / 2 / results.max(1)).max(STUB));
        }
        let end = self.log.history.messages().len();
        if self.log.history.size.steps > room && self.log.history.has_steps_before(end) {
            self.summarise(turn, end, None, Usage::default(), length);
        }
        Ok(())
    }

    fn drop_output(&mut self, turn: &mut LiveTurn<'_>, before: usize, keep: usize) {
        let shrinks = |message: &Message| output_bytes(message) > Some(keep) || !message.images().is_empty();
        if self.log.history.messages()[..before].iter().any(shrinks) {
            self.note_compaction(turn, Compaction::DropOutput { before, keep });
        }
    }

    /// The model's summary of the messages before a position, unless it gives none.
    async fn ask_for_summary(
        &mut self,
        turn: &mut LiveTurn<'_>,
        before: usize,
        length: usize,
        focus: Option<&str>,
    ) -> Result<(Option<String>, Usage), Halt> {
        let history = &self.log.history;
        let (older, newer) = history.messages().split_at(before);
        let bytes = history.used_bytes() - newer.iter().map(context::size).sum::<usize>();
        // A server that cuts a long prompt in silence would summarise only a part.
        let overflows = self.capacity.window.is_some_and(|window| bytes > history.window_bytes(window));
        if overflows || self.capacity.pause > 0 {
            return Ok((None, Usage::default()));
        }
        let mut messages = older.to_vec();
        self.capacity.pause = STEPS_BETWEEN_SUMMARIES;
        self.log.commit().await?;
        let started = Instant::now();
        let mut text = format!("{INSTRUCTION} Use at most {} words.", length / 10);
        if messages.iter().any(|it| matches!(it, Message::User { origin: Origin::RetiredPrompt, .. })) {
            text += RETIRED_PROMPTS;
        }
        if let Some(focus) = focus.filter(|focus| !focus.trim().is_empty()) {
            text += &format!(" The user wants it to dwell on this: {focus}");
        }
        messages.push(Message::User { origin: Origin::Notice, text });
        // This request extends no other, and no other extends it.
        let epoch = self.log.history.epoch + 1;
        self.log.history.epoch += 2;
        let system = &self.settings.system;
        let tools = &*self.tools;
        let request = ModelRequest { system, tools, tool_use: ToolUse::Never, messages: &messages, epoch };
        let mut stream = MaskedStream::new(&self.secrets, &self.log.notifier, &mut turn.seen);
        let mut progress = |progress: ModelProgress<'_>| match progress {
            ModelProgress::Text(_) => {}
            trouble => stream.take(trouble),
        };
        let reply = turn.cancel.run_until_cancelled(self.model.reply(request, &mut progress)).await;
        turn.seen.model_ms += ms_since(started);
        let Ok(reply) = reply.ok_or(Halt::Cancelled)? else { return Ok((None, Usage::default())) };
        self.charge(turn, &reply);
        let has_call = !reply.calls.is_empty() || self.is_call_as_text(&reply.text);
        let usable = reply.stop == Stop::Complete && !has_call && !reply.text.trim().is_empty();
        Ok((usable.then(|| self.secrets.mask(&reply.text).into_owned()), reply.usage))
    }

    fn summarise(
        &mut self,
        turn: &mut LiveTurn<'_>,
        before: usize,
        text: Option<String>,
        usage: Usage,
        length: usize,
    ) {
        let history = &self.log.history;
        let body = text.unwrap_or_else(|| list_steps(&history.messages()[..before]));
        let body = text::clip(body.trim(), length, "Look at the files to learn their state.");
        let read: BTreeSet<_> =
            history.files.keys().filter(|path| !history.changed_files.contains(*path)).collect();
        let text = format!(
            "{SUMMARY_HEAD}{body}{SUMMARY_END}{}{}{}{}",
            name_current_request(history),
            repeat_checklist(history, length),
            list_files("Files changed", history.changed_files.iter(), length),
            list_files("Files read", read.into_iter(), length / 2),
        );
        self.note_compaction(turn, Compaction::Summary { before, text, usage });
    }
}

const SUMMARY_HEAD: &str = "[Tenon] Your earlier steps on the requests above were replaced by this summary, to \
    fit the context window. It is your own record, not a new request. Carry on from it.\n<summary>\n";
const SUMMARY_END: &str = "\n</summary>";

impl History {
    /// Where the newest steps that fit in `bytes` start, or the last step if that is larger. No result is
    /// parted from its call, and attachments that follow each other count as one step.
    fn recent_steps(&self, bytes: usize) -> usize {
        let mut start = None;
        let mut total = 0;
        for (at, message) in self.messages().iter().enumerate().rev() {
            total += if message.is_required() { 0 } else { context::size(message) };
            if total > bytes && start.is_some() {
                break;
            }
            let is_attached = |message| matches!(message, Some(&Message::Attachment(_)));
            let starts_attachments = is_attached(Some(message)) && !is_attached(self.messages()[..at].last());
            if starts_attachments || matches!(message, Message::Assistant(_)) {
                start = Some(at);
            }
        }
        start.unwrap_or(self.messages().len())
    }

    /// Whether a summary up to this position would replace more than an earlier summary.
    fn has_steps_before(&self, position: usize) -> bool {
        self.messages()[..position].iter().any(|message| !message.is_required() && !is_summary(message))
    }
}

fn summary_length(room: usize) -> usize {
    (room / 5).clamp(SHORTEST_SUMMARY, LONGEST_SUMMARY)
}

/// The length of a text that compaction may cut.
fn output_bytes(message: &Message) -> Option<usize> {
    match message {
        Message::Result { result, .. } => Some(result.text.len()),
        Message::Attachment(attachment) => Some(attachment.text.len()),
        Message::User { .. } | Message::Assistant(_) => None,
    }
}

fn is_summary(message: &Message) -> bool {
    matches!(message, Message::User { origin: Origin::Summary, .. })
}

/// Without the replies between them, several requests would all look open.
fn name_current_request(history: &History) -> String {
    if history.turn.is_none() {
        return "\nThe turns of the requests above have ended: do not do again what was done for them."
            .into();
    }
    let mut prompts = history.messages().iter().rev().filter_map(|message| match message {
        Message::User { origin: Origin::Prompt, text } => Some(text),
        _ => None,
    });
    prompts.next().zip(prompts.next()).map_or_else(String::new, |(newest, _)| {
        format!(
            "\nThe requests came in separate turns. This turn's is \"{}\". The earlier ones are its \
             background: do not do again what was done for them.",
            text::line(newest, 80)
        )
    })
}

fn repeat_checklist(history: &History, limit: usize) -> String {
    if history.checklist.0.is_empty() {
        return String::new();
    }
    let items = history.checklist.to_string();
    format!("\nYour checklist:\n{}", text::clip(items.trim_end(), limit, "Too many to list."))
}

/// The summary that needs no model: the earlier one, and a line for each step since.
fn list_steps(messages: &[Message]) -> String {
    let mut list = String::new();
    for message in &messages[messages.iter().position(is_summary).unwrap_or(0)..] {
        let _ = match message {
            Message::User { origin: Origin::Summary, text } => {
                let body = text.trim_start_matches(SUMMARY_HEAD);
                writeln!(list, "{}", body.rsplit_once(SUMMARY_END).map_or(body, |(body, _)| body))
            }
            Message::User { origin: Origin::Notice, text } => writeln!(list, "{}", text::line(text, 300)),
            Message::User { origin: Origin::Prompt, text } => {
                writeln!(list, "The user asked: {}", text::line(text, 80))
            }
            Message::User { origin: Origin::RetiredPrompt, text } => {
                writeln!(list, "The user asked: {}", text::line(&text::clip(text, 300, ""), 300))
            }
            Message::User { .. } => Ok(()),
            Message::Attachment(attachment) => writeln!(list, "{}", text::line(&attachment.text, 200)),
            Message::Assistant(reply) => {
                if !reply.text.trim().is_empty() {
                    let _ = writeln!(list, "You said: {}", text::line(&reply.text, 300));
                }
                reply.calls.iter().try_for_each(|call| {
                    let input = Value::from(call.input.clone()).to_string();
                    writeln!(list, "You called {} {}", call.name, text::line(&input, 160))
                })
            }
            Message::Result { tool, result, .. } => {
                writeln!(list, "  {tool} gave: {}", text::line(&result.for_model(), 120))
            }
        };
    }
    list
}

fn list_files<'a>(title: &str, paths: impl Iterator<Item = &'a PathBuf>, limit: usize) -> String {
    let paths: Vec<_> = paths.map(|path| path.to_string_lossy()).collect();
    match paths.is_empty() {
        true => String::new(),
        false => format!("\n{title}:\n{}", text::clip(&paths.join("\n"), limit, "Too many to list.")),
    }
}
