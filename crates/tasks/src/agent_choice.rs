//! Which agents the user has chosen for a task's roles.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Board, LINE_LIMIT, Result, RoleAgent, Seat, given, invalid};

/// They hold over the configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentChoices {
    pub all: Option<AgentChoice>,
    pub roles: BTreeMap<String, AgentChoice>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentChoice {
    pub agent: String,
    pub model: Option<String>,
    pub effort: Option<String>,
}

impl AgentChoices {
    /// Takes flags of the form `[ROLE=]NAME[:MODEL]`. One without a role replaces all earlier choices.
    pub fn choose(&mut self, flags: &[String]) -> Result {
        let mut chosen = Self::default();
        for flag in flags {
            let flag = given("agent", flag, LINE_LIMIT)?;
            let (names, model) =
                flag.split_once(':').map_or((&*flag, None), |(names, model)| (names, Some(model.trim())));
            let (role, agent) =
                names.split_once('=').map_or((None, names), |(role, agent)| (Some(role.trim()), agent));
            if [role, Some(agent.trim()), model].contains(&Some("")) {
                let hint = "Write NAME, ROLE=NAME or NAME:MODEL, as in worker=codex.";
                return invalid(format!("{flag:?} names no agent"), hint);
            }
            let agent = agent.trim().to_lowercase();
            let choice = AgentChoice { agent, model: model.map(String::from), effort: None };
            match role {
                Some(role) => drop(chosen.roles.insert(role.to_lowercase(), choice)),
                None => chosen.all = Some(choice),
            }
        }
        match chosen.all {
            Some(_) => *self = chosen,
            None => self.roles.extend(chosen.roles),
        }
        Ok(())
    }
}

impl Board {
    /// Takes those flags. `agents` are what they make of the roles, and take over what is under way.
    pub fn choose_agents(&mut self, flags: &[String], agents: &[RoleAgent]) -> Result {
        if flags.is_empty() {
            return Ok(());
        }
        self.task.require_open()?;
        self.task_mut().plan.launch.agents.choose(flags)?;
        let seats: Vec<_> = self.active_runs().map(|run| run.duty.seat()).chain([Seat::Leader]).collect();
        for seat in seats {
            let role = self.session_of(seat).map(|session| session.agent.role.clone());
            if let Some(agent) = agents.iter().find(|agent| Some(&agent.role) == role.as_ref()) {
                self.switch_agent(seat, agent)?;
            }
        }
        Ok(())
    }
}
