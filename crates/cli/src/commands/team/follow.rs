//! `tenon task follow`: watching a task until it needs the user.

use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use tenon_ops::{Client, QuestionAnswer, TaskEvents, TaskShow, TaskView};
use tenon_tasks::{Delivered, Pause, Question, QuestionId, TaskEvent, TaskId, TaskState, WatchState};
use tenon_types::{CancellationToken, Fault};

use super::prompt::QuestionPrompt;
use super::screen::{LiveRegion, Size};
use super::text::{self, talk, task};
use super::{live, plan, refusal};
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};
use crate::signals::Signals;

pub const PATH: &str = "task follow";

/// The least time between two looks. With the clock's tick, that makes at most ten draws a second.
const PACE: Duration = Duration::from_millis(120);
/// How much of the log is shown again to someone who comes back.
const RECENT_EVENTS: u32 = 15;

/// Watch a task until it is done or needs you; Ctrl-C only stops watching
#[derive(clap::Args)]
pub struct Args {
    /// Such as task-1
    task: TaskId,
}

pub async fn execute(client: &Client, Args { task }: Args, format: Format) -> Result<Exit, Failure> {
    let view = client.call(&TaskShow { task }, None).await.map_err(refusal)?;
    let signals = Signals::watch()?;
    let seen = view.task.events.saturating_sub(RECENT_EVENTS);
    attach(client, view, seen, format, &signals).await
}

/// Shows the events after `seen` until the user is needed, or stops watching.
pub async fn attach(
    client: &Client,
    view: TaskView,
    seen: u32,
    format: Format,
    signals: &Signals,
) -> Result<Exit, Failure> {
    let task = view.task.id;
    let watch = Follower { client, format, keys: "Ctrl-C stops watching" };
    let view = watch.until_user_is_needed(view, seen, &signals.cancel).await?;
    if signals.cancel.is_cancelled() {
        let back = format!("Stopped watching; {task} goes on. Come back with `tenon task follow {task}`.");
        return Ok(format.print(&view, |_| back).map(|()| signals.exit())?);
    }
    conclude(&view, format)
}

/// Prints where the task stands, and gives the exit code for that.
pub fn conclude(view: &TaskView, format: Format) -> Result<Exit, Failure> {
    if format == Format::Text {
        out::note(&[]);
    }
    format.print(view, |view| text::paragraphs([task::outcome(view), task::next(view)]))?;
    Ok(exit(view))
}

pub fn exit(view: &TaskView) -> Exit {
    match &view.task.state {
        TaskState::Completed { .. } if let Some(watch) = &view.watch => {
            let is_merged = watch.state == WatchState::Merged && !watch.is_behind(&view.task);
            if is_merged { Exit::Success } else { Exit::Failed }
        }
        TaskState::Completed { delivery: Some(Delivered::Failed { .. }), .. } => Exit::Failed,
        TaskState::Completed { delivery: None, .. }
            if view.task.plan.delivers && !view.task.is_answered() =>
        {
            Exit::Failed
        }
        TaskState::Completed { .. } | TaskState::Archived { summary: Some(_), .. } => Exit::Success,
        TaskState::Paused { pause: Pause::Budget | Pause::Attempts { .. } } => Exit::OverBudget,
        _ => Exit::Failed,
    }
}

pub struct Follower<'a> {
    pub client: &'a Client,
    pub format: Format,
    /// What Ctrl-C does.
    pub keys: &'static str,
}

impl Follower<'_> {
    /// Shows the events after `seen`, and gives the task as it last was. A question does not end it, nor does a
    /// plan that can be put to the user.
    pub async fn until_user_is_needed(
        &self,
        mut view: TaskView,
        mut seen: u32,
        cancel: &CancellationToken,
    ) -> Result<TaskView, Failure> {
        loop {
            view = self.while_team_works(view, seen, cancel).await?;
            seen = view.task.events;
            match Size::of_terminal().filter(|_| out::can_ask(self.format) && !cancel.is_cancelled()) {
                Some(size) if plan::decide(self.client, &view, size, cancel).await? => {}
                _ => return Ok(view),
            }
        }
    }

    async fn while_team_works(
        &self,
        view: TaskView,
        seen: u32,
        cancel: &CancellationToken,
    ) -> Result<TaskView, Failure> {
        let mut feed = EventFeed { client: self.client, task: view.task.id, seen, revision: None };
        let mut display = FollowView {
            watch: self,
            view,
            screen: LiveRegion::default(),
            held: vec![],
            told: vec![],
            prompt: None,
        };
        loop {
            let mut update = pin!(feed.next());
            let (events, view) = loop {
                let is_live = display.size().is_some() && display.prompt.is_none();
                let tick = display.until_next_second();
                let typed = async { display.prompt.as_mut()?.1.answer().await.into() };
                tokio::select! {
                    biased;
                    () = cancel.cancelled() => return Ok(display.close()),
                    update = &mut update => break update.map_err(refusal)?,
                    Some(answer) = typed => display.answer(answer).await,
                    () = tokio::time::sleep(tick), if is_live => display.draw(true),
                }
            };
            display.held.extend(events);
            let before = std::mem::replace(&mut display.view, view);
            if display.view.outlook.needs_user && display.questions().is_empty() {
                if !before.outlook.needs_user {
                    display.ring();
                }
                return Ok(display.close());
            }
            display.refresh();
        }
    }
}

struct EventFeed<'a> {
    client: &'a Client,
    task: TaskId,
    seen: u32,
    revision: Option<u64>,
}

impl EventFeed<'_> {
    /// Waits for a change, and gives the task with all the events that led to it.
    async fn next(&mut self) -> Result<(Vec<TaskEvent>, TaskView), Fault> {
        if self.revision.is_some() {
            tokio::time::sleep(PACE).await;
        }
        let mut events = Vec::new();
        self.revision = Some(self.read(self.revision, &mut events).await?);
        let view = self.client.call(&TaskShow { task: self.task }, None).await?;
        while self.seen < view.task.events {
            self.read(None, &mut events).await?;
        }
        Ok((events, view))
    }

    async fn read(&mut self, changed_since: Option<u64>, events: &mut Vec<TaskEvent>) -> Result<u64, Fault> {
        let query = TaskEvents { task: self.task, cursor: Some(self.seen), limit: Some(1000), changed_since };
        let answer = self.client.call(&query, None).await?;
        self.seen = answer.page.items.last().map_or(self.seen, |event| event.sequence);
        events.extend(answer.page.items);
        Ok(answer.revision)
    }
}

struct FollowView<'a> {
    watch: &'a Follower<'a>,
    view: TaskView,
    screen: LiveRegion,
    /// The events that are not shown yet. They wait while an answer is being typed.
    held: Vec<TaskEvent>,
    told: Vec<QuestionId>,
    prompt: Option<(Question, QuestionPrompt)>,
}

impl FollowView<'_> {
    fn size(&self) -> Option<Size> {
        Size::of_terminal().filter(|_| self.watch.format == Format::Text)
    }

    fn until_next_second(&self) -> Duration {
        let into = Timestamp::now().duration_since(self.view.task.created_at).subsec_millis();
        Duration::from_millis(1000 - u64::from(into.unsigned_abs()))
    }

    /// Those whose answer would let the team go on.
    fn questions(&self) -> &[Question] {
        match self.view.task.state {
            TaskState::Draft | TaskState::Active => &self.view.questions,
            _ => &[],
        }
    }

    fn ring(&self) {
        if self.size().is_some() {
            let _ = io::stderr().write_all(b"\x07");
        }
    }

    fn draw(&mut self, with_region: bool) {
        let size = self.size();
        let events = std::mem::take(&mut self.held);
        let shown = events.iter().filter(|_| self.watch.format == Format::Text);
        let above: Vec<_> = shown.flat_map(|event| live::event(event, &self.view, size)).collect();
        let region = size.filter(|_| with_region).map(|size| live::region(&self.view, size, self.watch.keys));
        self.screen.draw(&above, &region.unwrap_or_default());
    }

    fn refresh(&mut self) {
        match &self.prompt {
            Some((asked, _)) if self.questions().iter().any(|open| open.id == asked.id) => return,
            _ => self.prompt = None,
        }
        while let Some(question) = self.questions().iter().find(|open| !self.told.contains(&open.id)).cloned()
        {
            self.told.push(question.id);
            self.draw(false);
            self.ring();
            let size = self.size().filter(|_| out::can_ask(self.watch.format));
            self.prompt =
                size.and_then(|size| Some((question.clone(), QuestionPrompt::open(&question, size).ok()?)));
            if self.prompt.is_some() {
                return;
            }
            out::notes(&(talk::question(&question) + &talk::how_to_answer(&question)));
        }
        self.draw(true);
    }

    async fn answer(&mut self, answer: Option<String>) {
        let Some(question) = self.prompt.take().map(|(question, _)| question) else { return };
        if let Some(typed) = answer {
            let answer = question.meant(&typed).into();
            match self.watch.client.call(&QuestionAnswer { id: question.id, answer }, None).await {
                Ok(_) => return self.refresh(),
                Err(fault) => out::error(&fault),
            }
        }
        out::notes(&talk::how_to_answer(&question));
        self.refresh();
    }

    fn close(mut self) -> TaskView {
        self.prompt = None;
        self.draw(false);
        self.view
    }
}
