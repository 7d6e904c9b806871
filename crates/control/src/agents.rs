//! Seating an agent: its scope, its token and its operations as tools.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tenon_agent::Config;
use tenon_drivers::{Conversation, Launch, Leftovers, LentTools, Listener, Observation, ServeTools, TurnEnd};
use tenon_ops::{Effect, Porter, Spec, TOKEN_VARIABLE, answer_for_agent};
use tenon_tasks::{
    Agent, Board, Delivery, Ending, Message, RecordId, RoleSessionId, Seat, Spend, TaskGrants, TaskId,
    TaskState,
};
use tenon_types::{
    CallContext, CancellationToken, Fault, Object, Place, Secret, Tool, ToolResult, ToolSpec, TurnId,
    async_trait,
};

use crate::caller::{Caller, role_of};
use crate::cast::Cast;
use crate::desk::{Desk, LiveTurn, Storing};
use crate::hub::Hub;
use crate::{Result, lock, prompts, workspace};

/// In the state folder: the sockets of outside agents' role sessions.
pub(crate) const DOORS: &str = "doors";
/// A provider that asks for a longer wait than this fails the work instead of parking it.
const LONGEST_PARKING: Duration = Duration::from_secs(31 * 24 * 60 * 60);
/// Of a change's answer, an agent needs no more than these.
const ESSENTIALS: &[&str] = &["id", "status", "stage", "runs", "run", "verdict", "contextRef"];

const JOBS_ENDED: &str = "\n\nTenon ended your background jobs, because the project's setup command had to \
    run again. Start those that you still need.";
const SETUP_WAITS: &str = "\n\nThe manifests have changed. Tenon runs the project's setup command again before \
    your next turn; run it yourself if you need it now.";

/// An open conversation. Its token is good for as long as it lives.
pub(crate) struct Seated {
    pub session: RoleSessionId,
    /// What it was launched with, which cannot change in place.
    pub scope: (Agent, bool, TaskGrants, BTreeSet<String>),
    seat: Seat,
    conversation: Box<dyn Conversation>,
    _token: Token,
}

/// Dropping it revokes the secret, and cancels what serves it.
struct Token(Arc<Hub>, String, CancellationToken);

impl Drop for Token {
    fn drop(&mut self) {
        lock(&self.0.tokens).remove(&self.1);
        self.2.cancel();
    }
}

impl Desk {
    /// Opens a session's conversation in these folders, of which the first is its root.
    pub async fn seat(
        &self,
        session: RoleSessionId,
        cast: Cast,
        mut folders: Vec<PathBuf>,
    ) -> Result<Seated> {
        let board = self.board();
        let (record, task) = (board.sessions.get(session)?, board.task());
        let is_planning = task.state == TaskState::Draft;
        let may_write = cast.agent.may_write && record.agent.may_write && !is_planning;
        let grants = TaskGrants { network: task.plan.grants.network && !is_planning, ..task.plan.grants };
        let (root, secret) = (folders.remove(0), format!("{}{}", TurnId::random(), TurnId::random()));
        lock(&self.hub.tokens).insert(secret.clone(), session);
        let token = Token(Arc::clone(&self.hub), secret, CancellationToken::new());
        let roles = cast.config.role_names();
        let launch = Launch {
            prompt: prompts::role(record.seat, &cast.role),
            serve_tools: token.serve_tools(cast.config.clone()),
            config: cast.config,
            own_folder: self.homes(record.seat.workspace()).join(session.to_string().replace('/', "-")),
            place: Place { cwd: root.clone(), root },
            authority: workspace::authority(grants, may_write, folders),
            tools: token.tools(session, record.seat, task.plan.projects.len(), &roles),
            resume: record.native_id.clone(),
            is_doubt_known: record.is_doubt_known,
        };
        let conversation = self.hub.driver.launch(cast.player, launch).await?;
        self.record(|board| board.bind_session(session, conversation.native_id())).await?;
        if record.seat == Seat::Leader {
            lock(&self.live).processes = Some(Arc::downgrade(&conversation.processes()));
        }
        Ok(Seated {
            session,
            scope: (cast.agent, is_planning, task.plan.grants, task.plan.launch.pass_env.clone()),
            seat: record.seat,
            conversation,
            _token: token,
        })
    }

    /// Ends the processes that the Leader has left running in its workspace, and says whether it could.
    pub async fn end_leader_jobs(&self) -> bool {
        let processes = lock(&self.live).processes.as_ref().and_then(std::sync::Weak::upgrade);
        let Some(processes) = processes else { return true };
        let leftovers = processes.end().await;
        let word = &mut lock(&self.live).word_on_jobs;
        *word = match leftovers {
            Leftovers::None => word,
            Leftovers::Ended => JOBS_ENDED,
            Leftovers::Inseparable => SETUP_WAITS,
        };
        leftovers != Leftovers::Inseparable
    }

    /// Tells the Leader of that, once.
    pub fn word_on_jobs(&self) -> &'static str {
        std::mem::take(&mut lock(&self.live).word_on_jobs)
    }

    pub async fn dismiss_leader(&self) {
        if let Some(leader) = self.leader.lock().await.take() {
            leader.close().await;
        }
    }
}

/// Notes that the agent has a turn's input on record.
pub(crate) type Acceptance = Box<dyn Fn(&mut Board) -> Result + Send + Sync>;

impl Seated {
    pub async fn close(self) {
        self.conversation.close().await;
    }

    /// Runs one turn: its final message, an ending without one, or `None` if it was interrupted. What
    /// its last reply cost is stored while the caller saves the workspace.
    pub async fn turn(
        &mut self,
        desk: &Arc<Desk>,
        id: TurnId,
        text: &str,
        accept: Acceptance,
        cancel: &CancellationToken,
    ) -> Result<(Option<std::result::Result<String, Ending>>, Storing)> {
        let seat = self.seat;
        desk.update_live(|live| {
            live.turns.insert(
                seat,
                LiveTurn { steering: self.conversation.steering(), activity: "thinking".into() },
            )
        });
        let interrupt = cancel.child_token();
        let listener = Arc::new(Ear {
            desk: Arc::clone(desk),
            session: self.session,
            seat,
            accept,
            interrupt: interrupt.clone(),
            storing: Mutex::default(),
        });
        let end = self.conversation.submit(id, text, listener.clone(), &interrupt).await;
        desk.update_live(|live| live.turns.remove(&seat));
        let is_late = |message: &Message| message.is_steering() && Some(message.to) == seat.recipient();
        if desk.board().messages.iter().any(is_late) {
            desk.record(|board| board.drop_steering(is_late, Delivery::Undelivered)).await?;
        }
        let end = match end {
            TurnEnd::Interrupted => None,
            TurnEnd::Finished(output) => Some(Ok(output)),
            TurnEnd::Failed { fault, retry_after } => {
                let wait =
                    retry_after.filter(|wait| (Duration::from_secs(1)..LONGEST_PARKING).contains(wait));
                Some(Err(match wait.and_then(|wait| Timestamp::now().checked_add(wait).ok()) {
                    Some(until) => Ending::Parked { until },
                    None => Ending::Failed { failure: fault, output: None },
                }))
            }
        };
        Ok((end, listener.take_storing()))
    }
}

/// Turns a driver's observations into records.
struct Ear {
    desk: Arc<Desk>,
    session: RoleSessionId,
    seat: Seat,
    accept: Acceptance,
    interrupt: CancellationToken,
    /// The last observations, if the agent was not held for them.
    storing: Mutex<Storing>,
}

impl Ear {
    fn take_storing(&self) -> Storing {
        std::mem::take(&mut lock(&self.storing))
    }
}

#[async_trait]
impl Listener for Ear {
    async fn observe(&self, observations: Vec<Observation>) -> Result {
        self.take_storing().done().await?;
        // No effect and no spending hangs on these, and the agent's own log would give them again.
        let may_go_on =
            observations == [Observation::Accepted] || observations.last() == Some(&Observation::Ended);
        let note = |board: &mut Board, observation: Observation| match observation {
            Observation::Accepted => (self.accept)(board),
            Observation::Steered(id) => board.mark_delivered(&Vec::from_iter(id.parse())),
            Observation::Spent { usage, tokens } => {
                board.charge(self.session, Spend::reported(usage, tokens))
            }
            Observation::Ended => Ok(()),
            Observation::Busy(activity) => {
                self.desk
                    .update_live(|live| live.turns.get_mut(&self.seat).map(|turn| turn.activity = activity));
                Ok(())
            }
        };
        let notes = |board: &mut Board| observations.into_iter().try_for_each(|it| note(board, it));
        if may_go_on {
            let storing = self.desk.start_recording(notes).await?;
            *lock(&self.storing) = storing;
        } else {
            self.desk.record(notes).await?;
        }
        // The scheduler would stop it too, but only after the next request had gone out.
        let board = self.desk.board();
        if board.require_seated(self.session).is_err() || board.is_over_budget() {
            self.interrupt.cancel();
        }
        Ok(())
    }
}

/// A role's operations, as its agent gets them.
struct Operations {
    hub: Arc<Hub>,
    token: String,
    /// The task of a Leader, whose merges can end its jobs.
    leads: Option<TaskId>,
}

/// An operation with the arguments that the agent's place implies.
struct RoleTool {
    operations: Arc<Operations>,
    spec: &'static Spec,
    tool: ToolSpec,
    implied: Object,
}

impl Token {
    fn tools(
        &self,
        session: RoleSessionId,
        seat: Seat,
        projects: usize,
        roles: &[String],
    ) -> Vec<Arc<dyn Tool>> {
        let role = role_of(seat);
        let leads = (seat == Seat::Leader).then(|| session.task());
        let operations = Arc::new(Operations { hub: Arc::clone(&self.0), token: self.1.clone(), leads });
        let tools = tenon_ops::specs().filter(|spec| spec.roles.contains(&role)).map(|spec| {
            let (tool, implied) = spec.tool(role, projects, roles);
            let value =
                |name| if name == "task" { session.task().to_string() } else { seat.actor().to_string() };
            let implied = implied.into_iter().map(|name| (name.into(), value(name).into())).collect();
            Arc::new(RoleTool { operations: Arc::clone(&operations), spec, tool, implied }) as Arc<dyn Tool>
        });
        tools.collect()
    }

    fn serve_tools(&self, config: Config) -> ServeTools {
        let Self(hub, token, revoked) = self;
        let (doors, token, closed) = (hub.state_dir.join(DOORS), Secret::new(token), revoked.clone());
        Box::new(move |tools| {
            let door = Porter { tools, token, secrets: config.all_secrets(), closed }.open(&doors)?;
            Ok(LentTools {
                arguments: door.arguments(),
                variable: (TOKEN_VARIABLE, door.token),
                socket: door.socket,
            })
        })
    }
}

impl RoleTool {
    async fn answer(&self, given: &Object, cancel: &CancellationToken) -> Result<Value> {
        let Self { operations, spec, tool, implied } = self;
        let mut input = implied.clone();
        for (field, value) in given.iter().filter(|(_, value)| !value.is_null()) {
            // Where the record is the task itself, `id` names it.
            let is_task = field == "id"
                && tool.input_schema["properties"].get("id").is_none()
                && implied.contains_key("task");
            input.insert(if is_task { "task".into() } else { field.clone() }, value.clone());
        }
        let mut output = Caller::role(&operations.hub, &operations.token, spec.path, &input, cancel).await?;
        if let (Effect::Change, Some(fields)) = (spec.effect, output.as_object_mut()) {
            let is_plain = |value: &Value| {
                value.is_string()
                    || value.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(Value::is_string))
            };
            fields.retain(|field, value| ESSENTIALS.contains(&field.as_str()) && is_plain(value));
        }
        Ok(output)
    }
}

#[async_trait]
impl Tool for RoleTool {
    fn spec(&self) -> ToolSpec {
        self.tool.clone()
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let mut result =
            answer_for_agent(self.answer(input, &context.cancel).await.as_ref().map_err(Fault::clone));
        let Operations { hub, leads, .. } = &*self.operations;
        let desk = leads.and_then(|task| lock(&hub.desks).get(&task).cloned());
        result.text += desk.map_or("", |desk| desk.word_on_jobs());
        result
    }
}
