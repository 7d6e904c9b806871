//! Role sessions: who sits where, on which agent, and what each has spent.

use serde::{Deserialize, Serialize};
use tenon_types::{Fault, Usage, text};

use crate::{
    Actor, Board, EventKind, ItemId, LINE_LIMIT, LaneId, Pause, Result, ReviewId, RoleSessionId, RunState,
    RunTurn, TaskState, WorkspaceId, code, given, refuse,
};

/// A place in the team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "role", content = "for", rename_all = "snake_case")]
pub enum Seat {
    Leader,
    Worker(ItemId),
    Lane(LaneId),
    Reviewer(ReviewId),
}

impl Seat {
    pub fn actor(self) -> Actor {
        match self {
            Self::Leader => Actor::Leader,
            Self::Worker(item) => Actor::Worker(item),
            Self::Lane(lane) => Actor::Lane(lane),
            Self::Reviewer(review) => Actor::Reviewer(review),
        }
    }

    pub fn workspace(self) -> WorkspaceId {
        match self {
            Self::Leader => WorkspaceId::Main,
            Self::Worker(item) => WorkspaceId::Item(item),
            Self::Lane(lane) => WorkspaceId::Lane(lane),
            Self::Reviewer(review) => WorkspaceId::Review(review),
        }
    }
}

/// The effective configuration of a role, without secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleAgent {
    /// Its name under `roles`.
    pub role: String,
    /// Its name under `agents`.
    pub name: String,
    pub driver: String,
    /// Empty if an outside agent chooses it.
    pub model: String,
    pub effort: Option<String>,
    pub may_write: bool,
}

impl RoleAgent {
    /// Whether it is Tenon's own.
    pub fn is_native(&self) -> bool {
        self.driver == "native"
    }

    /// Its model, or an outside agent's name with that.
    pub fn label(&self) -> String {
        match self.model.as_str() {
            model if self.is_native() => model.into(),
            "" => self.name.clone(),
            model => format!("{}:{model}", self.name),
        }
    }

    /// Whether it can go on with a conversation of the other's.
    fn can_follow(&self, other: &Self) -> bool {
        (&self.role, &self.name, &self.driver, self.may_write)
            == (&other.role, &other.name, &other.driver, other.may_write)
    }
}

/// One conversation with an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleSession {
    pub id: RoleSessionId,
    #[serde(flatten)]
    pub seat: Seat,
    pub agent: RoleAgent,
    /// The agent's own id for it, once it has been launched.
    pub native_id: Option<String>,
    /// A call with unknown effects has been reported as a failure, so the next launch may go past it.
    pub is_doubt_known: bool,
    pub spend: Spend,
    /// Why another has taken its place. Its token is then void.
    pub replaced: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    /// As reported.
    pub usage: Usage,
    /// What counts against the budget, with an estimate where nothing was reported.
    pub tokens: u64,
    /// Some of those have no price, so a cost is only a part of the whole.
    pub unpriced: bool,
}

impl Spend {
    pub fn reported(usage: Usage, tokens: u64) -> Self {
        Self { usage, tokens, unpriced: tokens > 0 && usage.cost.is_none() }
    }

    pub fn of<'a>(sessions: impl Iterator<Item = &'a RoleSession>) -> Self {
        sessions.fold(Self::default(), |mut total, session| {
            total.usage += session.spend.usage;
            total.unpriced |= session.spend.unpriced;
            Self { tokens: total.tokens.saturating_add(session.spend.tokens), ..total }
        })
    }
}

impl Board {
    /// Whether a session's agent may change its workspace's files. In a draft, it only plans.
    pub fn may_write(&self, session: &RoleSession) -> bool {
        session.agent.may_write && self.task.state != TaskState::Draft
    }

    pub fn session_of(&self, seat: Seat) -> Option<&RoleSession> {
        self.sessions.iter().rfind(|it| it.seat == seat).filter(|it| it.replaced.is_none())
    }

    /// The seat's session if it has this role, else a new one.
    pub(crate) fn seat(&mut self, seat: Seat, agent: &RoleAgent) -> Result<RoleSessionId> {
        match self.session_of(seat).map(|session| (session.id, &session.agent)) {
            Some((id, current)) if current == agent => return Ok(id),
            Some((id, current)) if agent.can_follow(current) => {
                self.sessions.get_mut(id)?.agent = agent.clone();
                return Ok(id);
            }
            _ => self.vacate(seat, "another agent took over")?,
        }
        self.sessions.add(|id| RoleSession {
            id,
            seat,
            agent: agent.clone(),
            native_id: None,
            is_doubt_known: false,
            spend: Spend::default(),
            replaced: None,
        })
    }

    pub(crate) fn vacate(&mut self, seat: Seat, reason: &str) -> Result {
        if let Some(id) = self.session_of(seat).map(|session| session.id) {
            self.sessions.get_mut(id)?.replaced = Some(reason.into());
        }
        Ok(())
    }

    /// Gives a seat a fresh conversation, which starts from the task's records. What is under way goes on
    /// in it.
    pub fn replace_session(&mut self, seat: Seat, reason: &str, agent: &RoleAgent) -> Result<RoleSessionId> {
        self.task.require_open()?;
        let Some(old) = self.session_of(seat).map(|session| session.id) else {
            let hint = "It gets a new one when it starts.";
            return refuse(code::NO_SESSION, "That role has no session yet", hint);
        };
        self.vacate(seat, &given("reason", reason, LINE_LIMIT)?)?;
        let new = self.seat(seat, agent)?;
        let under_way = self.active_runs().find(|run| run.session == old).map(|run| run.id);
        if let Some(run) = under_way {
            let run = self.runs.get_mut(run)?;
            run.session = new;
            run.agent = agent.clone();
            run.state = RunState::Queued;
            run.turn =
                RunTurn { number: run.turn.number + 1, briefs: true, accepted: false, ..run.turn.clone() };
        }
        if seat == Seat::Leader {
            self.restart_wake()?;
        }
        self.log(EventKind::Session, new, format!("Replaces {old}: {reason}"));
        Ok(new)
    }

    /// Hands what a seat is doing to this agent, if another has it. Says whether it did.
    pub fn switch_agent(&mut self, seat: Seat, agent: &RoleAgent) -> Result<bool> {
        let is_other = self.session_of(seat).is_some_and(|session| !agent.can_follow(&session.agent));
        if is_other {
            self.replace_session(seat, &text::line(&format!("{} takes over", agent.label()), 200), agent)?;
        }
        Ok(is_other)
    }

    /// Whether a session's token is still good, which each of its operations asks anew.
    pub fn require_seated(&self, id: RoleSessionId) -> Result<Seat> {
        let session = self.sessions.get(id)?;
        if session.seat != Seat::Leader || self.task.state != TaskState::Draft {
            self.task.require_active()?;
        }
        let has_work = session.seat == Seat::Leader || self.active_runs().any(|run| run.session == id);
        if session.replaced.is_none() && has_work {
            Ok(session.seat)
        } else {
            let message = format!("{id} has been replaced, or its Run has ended");
            refuse(code::SESSION_REVOKED, message, "Stop here.")
        }
    }

    pub fn bind_session(&mut self, id: RoleSessionId, native_id: &str) -> Result {
        let session = self.sessions.get(id)?;
        if session.native_id.as_deref() != Some(native_id) || session.is_doubt_known {
            let session = self.sessions.get_mut(id)?;
            session.native_id = Some(native_id.into());
            session.is_doubt_known = false;
        }
        Ok(())
    }

    pub(crate) fn note_failure(&mut self, id: RoleSessionId, failure: &Fault) -> Result {
        if failure.code == tenon_types::Code::UNKNOWN_EFFECTS {
            self.sessions.get_mut(id)?.is_doubt_known = true;
        }
        Ok(())
    }

    /// Takes a session's running total, so a report that is repeated or late changes nothing.
    pub fn charge(&mut self, id: RoleSessionId, total: Spend) -> Result {
        let before = self.sessions.get(id)?.spend;
        if total.tokens <= before.tokens {
            return Ok(());
        }
        let was_over_budget = self.is_over_budget();
        self.sessions.get_mut(id)?.spend = total;
        if let Some(run) = self.runs.iter().rfind(|run| run.session == id && run.started_at.is_some()) {
            self.runs.get_mut(run.id)?.usage += total.usage.since(&before.usage);
        }
        if self.is_over_budget() {
            self.halt(Pause::Budget);
            // A draft stops too, though its status stays.
            if self.task.state == TaskState::Draft && !was_over_budget {
                self.publish_pause(&Pause::Budget);
            }
        }
        Ok(())
    }

    pub fn spend(&self) -> Spend {
        Spend::of(self.sessions.iter())
    }

    pub fn is_over_budget(&self) -> bool {
        let spend = self.spend();
        let budget = self.task.plan.budget;
        spend.tokens >= budget.max_tokens
            || budget.max_cost.zip(spend.usage.cost).is_some_and(|(limit, cost)| cost >= limit)
    }
}
