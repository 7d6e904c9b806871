//! Which agent and model the Operator runs on, and which of them it passes on to the tasks that it starts.

use std::sync::Arc;

use serde_json::json;
use tenon_agent::config::{Casting, Flag, NO_MODEL, OPERATOR, Role};
use tenon_agent::{Config, PlainHttp};
use tenon_ops::protocol::CallerKind;
use tenon_ops::{AllowedGrants, Client, UserTools};
use tenon_tasks::{AgentChoice, AgentChoices};
use tenon_types::{Code, Fault, Object};

use crate::home::OutsideProgram;

/// What the user has started the Operator with.
pub struct OperatorChoice<'a> {
    /// `NAME` or `NAME:MODEL`.
    pub agent: Option<String>,
    pub flags: &'a [Flag],
    pub http: PlainHttp,
    pub allowed: AllowedGrants,
}

pub struct OperatorSpec {
    pub(crate) tools: Arc<UserTools>,
    /// It speaks as the user, for the answers that they have confirmed.
    pub user: Arc<Client>,
    /// They add to its prompt.
    pub(crate) instructions: Option<String>,
    /// In place of Tenon's own agent.
    pub outside: Option<OutsideProgram>,
}

impl OperatorChoice<'_> {
    /// Whether it would run on Tenon's own agent, for which no model is configured.
    pub fn needs_model(&self, usual: &Config) -> Result<bool, Fault> {
        let (config, role) = self.role(usual.clone())?;
        Ok(role.program.is_none() && self.lacks_model(&config))
    }

    /// Gives the Operator's own configuration too. `user` is the user's client of the Controller.
    pub async fn resolve(self, usual: Config, user: Client) -> Result<(Config, OperatorSpec), Fault> {
        let default_agent = usual.fields.default_agent.as_ref();
        let is_default_outside =
            default_agent.is_some_and(|name| usual.outside_agent(name).is_ok_and(|it| it.is_some()));
        let (config, role) = self.role(usual)?;
        let outside = match role.program {
            Some(program) => Some(OutsideProgram::new(&config, program, &self.allowed).await?),
            None => config.chain(self.http).map(|_| None)?,
        };
        let is_team_outside = if self.agent.is_some() { outside.is_some() } else { is_default_outside };
        let tools = UserTools::new(user.clone(), CallerKind::Operator, self.allowed);
        let tools = tools.starting_with(self.task_options(is_team_outside)).into();
        let instructions = role.fields.instructions;
        Ok((config, OperatorSpec { tools, user: user.into(), instructions, outside }))
    }

    fn lacks_model(&self, config: &Config) -> bool {
        config.chain(self.http).is_err_and(|fault| fault.code == NO_MODEL)
    }

    fn flag(&self, field: &str) -> Option<String> {
        self.flags.iter().find(|flag| flag.field == field).map(|flag| flag.text.clone())
    }

    /// Who the Operator is: by the flag, else by its role, else Tenon's own agent if that has a model, else
    /// the default agent of a task's roles.
    fn role(&self, mut config: Config) -> Result<(Config, Role), Fault> {
        let mut choices = AgentChoices::default();
        choices.choose(self.agent.as_slice())?;
        if !choices.roles.is_empty() {
            let fault = Fault::new(Code::USAGE, "--agent takes no role here");
            return Err(fault.hint("Write NAME or NAME:MODEL."));
        }
        let names_model = config.operator_role().is_some_and(|role| role.model.is_some());
        if names_model || !self.lacks_model(&config) {
            config.fields_mut().default_agent = None;
        }
        let chosen = choices.all.map(|AgentChoice { agent, model, .. }| Casting {
            agent,
            model: model.or_else(|| self.flag("model")),
            effort: self.flag("effort"),
        });
        config.for_role(OPERATOR, chosen, None)
    }

    /// For `task start`, so that the tasks run on the agent and the model that the user has named here.
    fn task_options(&self, is_team_outside: bool) -> Object {
        let mut options = Object::new();
        if !is_team_outside || self.agent.is_some() {
            for field in ["model", "effort", "adapter", "endpoint"] {
                options.extend(self.flag(field).map(|text| (field.into(), text.into())));
            }
            options.extend(self.flag("credentialRef").map(|text| ("credential_ref".into(), text.into())));
            if matches!(self.http, PlainHttp::Anywhere) {
                options.insert("allow_http".into(), true.into());
            }
        }
        options.extend(self.agent.iter().map(|choice| ("agent".into(), json!([choice]))));
        if is_team_outside && self.allowed.network {
            options.insert("allow_network".into(), true.into());
        }
        options
    }
}
