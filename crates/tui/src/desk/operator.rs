//! The Operator's session: its tools, the user's word on its calls, and the news that it is given.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::Value;
use tenon_agent::{Proposal, RoleSetup, Tool};
use tenon_ops::{
    Bulletins, Client, OPERATOR_PROMPT, Operation, QuestionAnswer, QuestionList, Spec, TaskNews, UserTools,
    answer_for_agent, needs_confirmation,
};
use tenon_store::Store;
use tenon_tasks::{QuestionId, RecordId};
use tenon_types::{
    CallContext, Code, Fault, Intent, Object, ToolResult, ToolSpec, TurnId, async_trait, lock,
};
use tokio::task::JoinSet;

use super::news::{News, Wire};
use super::question::NO;
use crate::look::theme::{BOLD, PLAIN};
use crate::look::{self, Para};
use crate::words;

/// A turn of news has the cursor in its id, so that the log alone says what has been told.
const NEWS_TURN: &str = "news-";
/// What the prompt of such a turn starts with.
pub const NEWS_HEADING: &str = "[Tenon] News from the tasks:\n";

pub fn cursor_of(turn: &TurnId) -> Option<u32> {
    turn.as_str().strip_prefix(NEWS_TURN)?.parse().ok()
}

pub struct Operator {
    tools: Arc<UserTools>,
    /// It speaks as the user, for the answers that they have confirmed.
    user: Arc<Client>,
    wire: Wire,
    /// When the conversation began.
    since: Timestamp,
    /// The running turn is the news', and not the user's.
    is_hearing: Arc<AtomicBool>,
    unheard: Arc<Mutex<Bulletins>>,
    listener: JoinSet<()>,
}

impl Operator {
    pub fn new(tools: Arc<UserTools>, user: Arc<Client>, wire: Wire, since: Timestamp) -> Self {
        let (is_hearing, listener) = Default::default();
        let unheard = Arc::new(Mutex::new(Bulletins { items: Vec::new(), cursor: 0 }));
        Self { tools, user, wire, since, is_hearing, unheard, listener }
    }

    pub fn post(&self, instructions: Option<&str>) -> RoleSetup {
        let folder = &self.user.caller.current_dir;
        let here =
            format!("The user is in the folder {folder:?}, where task_start works unless it gets a path.");
        let lent = self.lent().map(|lent| Arc::new(lent) as Arc<dyn Tool>);
        let parts = [OPERATOR_PROMPT, &here].into_iter().chain(instructions);
        RoleSetup { prompt: parts.collect::<Vec<_>>().join("\n\n"), tools: lent.collect() }
    }

    pub fn lent(&self) -> impl Iterator<Item = Lent> {
        self.tools.specs().filter(|spec| spec.path != TaskNews::PATH).map(|spec| {
            let (tools, user) = (Arc::clone(&self.tools), Arc::clone(&self.user));
            let (wire, is_hearing) = (self.wire.clone(), Arc::clone(&self.is_hearing));
            Lent { spec, tools, user, wire, is_hearing }
        })
    }

    /// Fetches what came after the cursor, and from then on whatever comes.
    pub async fn listen(&mut self, store: &Store, cursor: u32) -> Result<(), Fault> {
        let mut commits = store.bell().await?;
        let (client, wire, unheard) = (Arc::clone(&self.user), self.wire.clone(), Arc::clone(&self.unheard));
        let mut query = TaskNews { cursor: Some(cursor), since: Some(self.since.to_string()), wait: false };
        let take = move |query: &mut TaskNews, news: Bulletins| {
            (query.cursor, query.wait) = (Some(news.cursor), true);
            if !news.items.is_empty() {
                let mut unheard = lock(&unheard);
                unheard.items.extend(news.items);
                unheard.cursor = news.cursor;
                wire.send(News::Bulletins);
            }
        };
        let first = client.call(&query, None).await?;
        take(&mut query, first);
        let wire = self.wire.clone();
        self.listener.spawn(async move {
            let mut told = None;
            loop {
                match client.call(&query, None).await {
                    Ok(news) => {
                        told = None;
                        take(&mut query, news);
                    }
                    Err(fault) => {
                        if told.replace(fault.code.clone()).as_ref() != Some(&fault.code) {
                            wire.send(News::Said(words::warning(&format!("No news for now: {fault}"))));
                        }
                        // A Controller that the user has stopped stays so. The next one writes to the store.
                        while match commits.rung().await {
                            Ok(()) => !client.status().await.is_ok_and(|status| status.running),
                            Err(error) => return wire.send(News::Said(words::warning(&error.to_string()))),
                        } {}
                    }
                }
            }
        });
        Ok(())
    }

    /// One turn for all the news that waits. It stays there unless that turn has begun.
    pub async fn hear<T, Turn: Future<Output = Result<T, Fault>>>(
        &self,
        submit: impl FnOnce(TurnId, String) -> Turn,
    ) -> Result<Option<T>, Fault> {
        let unheard = || lock(&self.unheard);
        let news = unheard().clone();
        if news.items.is_empty() {
            return Ok(None);
        }
        let (id, prompt) =
            (format!("{NEWS_TURN}{}", news.cursor), format!("{NEWS_HEADING}{}", news.describe()));
        self.is_hearing.store(true, Ordering::Relaxed);
        let outcome = submit(TurnId::new(id), prompt).await;
        self.is_hearing.store(false, Ordering::Relaxed);
        outcome.inspect(|_| drop(unheard().items.drain(..news.items.len()))).map(Some)
    }
}

/// One of its operations, as the host takes it.
pub struct Lent {
    spec: &'static Spec,
    tools: Arc<UserTools>,
    user: Arc<Client>,
    wire: Wire,
    is_hearing: Arc<AtomicBool>,
}

impl Lent {
    /// All that the user is asked to agree to, and the question to them.
    async fn subject(&self, input: &Object) -> Result<(Vec<Para>, String), Fault> {
        let barred =
            |words: &str| look::exact(PLAIN, words).into_iter().map(words::barred).collect::<Vec<_>>();
        if self.spec.path == QuestionAnswer::PATH {
            let QuestionAnswer { id, answer } = tenon_agent::parse_input(input)?;
            let asked = barred(&self.question(id).await?);
            let lines = [
                vec![Para::new(BOLD, format!("{id} asks"))],
                asked,
                vec![Para::new(BOLD, "The answer").indent("  ".into(), "  ".into())],
                barred(&answer),
            ];
            return Ok((lines.concat(), "Send this as your answer?".into()));
        }
        let input = self.tools.admit(self.spec, input.clone()).await?;
        let line = |(name, value): (&String, &Value)| {
            format!("{name}: {}\n", value.as_str().map_or_else(|| value.to_string(), String::from))
        };
        let arguments: String = input.iter().map(line).collect();
        let lines = [vec![Para::new(BOLD, self.spec.about)], barred(arguments.trim_end())];
        Ok((lines.concat(), format!("Let the Operator run `tenon {}`?", self.spec.path)))
    }

    async fn question(&self, id: QuestionId) -> Result<String, Fault> {
        let all = self.user.call(&QuestionList { task: id.task() }, None).await?.items;
        let asked =
            all.into_iter().find(|question| question.record.id == id).map(|question| question.record.text);
        asked.ok_or_else(|| Fault::new(Code::new("not_found"), format!("There is no {id}")))
    }
}

#[async_trait]
impl Tool for Lent {
    fn spec(&self) -> ToolSpec {
        self.tools.tool(self.spec)
    }

    /// News comes from agents, so no change may follow from it alone.
    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        if self.spec.effect == tenon_ops::Effect::Read {
            return Ok(Intent::Read.into());
        } else if self.is_hearing.load(Ordering::Relaxed) || needs_confirmation(self.spec, input) {
            let (subject, title) = self.subject(input).await.map_err(|fault| answer_for_agent(Err(fault)))?;
            if self.wire.ask(words::headed(subject), &title, &[('y', "Yes"), (NO, "No")]).await.is_none() {
                let refusal = Fault::new(Code::PERMISSION_DENIED, "The user did not agree");
                return Err(refusal.hint("End your turn, and ask what they want.").into());
            }
        }
        Ok(Intent::Opaque.into())
    }

    async fn run(&self, input: &Object, _: &CallContext) -> ToolResult {
        if self.spec.path != QuestionAnswer::PATH {
            return self.tools.call(&self.spec.tool_name(), input.clone()).await;
        }
        let answered = self.user.call_path(self.spec.path, input.clone().into(), None).await;
        answered.map_or_else(|fault| answer_for_agent(Err(fault)), |_| ToolResult::ok("It is answered."))
    }
}
