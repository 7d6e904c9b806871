//! The roles of a team.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_models::{CacheLifetime, Effort};
use tenon_types::{Code, Fault, Object};

use super::agents::{NATIVE, Program};
use super::{Config, Source};

/// The roles that exist without configuration.
const BUILT_IN: &[&str] = &["leader", "worker", "reviewer"];
/// It can be configured like them, but is no member of a team.
pub const OPERATOR: &str = "operator";

tenon_types::section! {
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, default)]
    pub struct RoleFields {
        /// One of `agents`, or native, codex, claude or opencode.
        pub agent: Option<String> as Shown,
        /// Its model, in place of the agent's.
        pub model: Option<String> as Shown,
        /// How much the model reasons.
        pub effort: Option<Effort> as Choice,
        /// Whether it may change its own workspace.
        pub access: Access as Choice,
        /// Adds to the role's prompt.
        pub instructions: Option<String> as Shown,
        /// Skills that it is told to load first.
        pub skills: Vec<String> as Shown,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    #[default]
    Write,
}

/// A role, resolved.
#[derive(Clone, Debug)]
pub struct Role {
    pub name: String,
    pub agent: String,
    pub fields: RoleFields,
    /// `None` for Tenon's own agent.
    pub program: Option<Program>,
}

/// What a task has chosen for a role, over the configuration.
#[derive(Clone, Debug, Default)]
pub struct Casting {
    pub agent: String,
    pub model: Option<String>,
    pub effort: Option<String>,
}

impl Config {
    pub fn role_names(&self) -> Vec<String> {
        let own = self.fields.roles.iter().flatten().map(|(name, _)| name.to_lowercase());
        BUILT_IN
            .iter()
            .map(|&name| name.into())
            .chain(own.filter(|name| !BUILT_IN.contains(&name.as_str()) && name != OPERATOR))
            .collect()
    }

    pub fn operator_role(&self) -> Option<&RoleFields> {
        self.fields
            .roles
            .iter()
            .flatten()
            .find(|(name, _)| name.eq_ignore_ascii_case(OPERATOR))
            .map(|it| it.1)
    }

    /// Every role, as the configuration alone has it.
    pub fn roles(&self) -> Result<Vec<Role>, Fault> {
        self.role_names().iter().map(|name| Ok(self.clone().for_role(name, None, None)?.1)).collect()
    }

    /// This configuration with the role's model, and the role. `for_all` holds unless the role is a further one
    /// that names its agent, and `own` in any case.
    pub fn for_role(
        mut self,
        name: &str,
        own: Option<Casting>,
        for_all: Option<Casting>,
    ) -> Result<(Self, Role), Fault> {
        let name = name.trim().to_lowercase();
        let configured = self.fields.roles.iter().flatten().find(|(own, _)| own.to_lowercase() == name);
        let Some(mut fields) = configured
            .map(|(_, role)| role.clone())
            .or_else(|| (BUILT_IN.contains(&name.as_str()) || name == OPERATOR).then(RoleFields::default))
        else {
            let more = match self.agent(&name) {
                Ok(_) => format!(
                    r#"For one on that agent, configure "roles": {{"{name}": {{"agent": "{name}"}}}}."#
                ),
                Err(_) => "`roles` in the configuration adds more.".into(),
            };
            let hint = format!("The roles are {}. {more}", self.role_names().join(", "));
            return Err(Fault::new(Code::UNKNOWN_ROLE, format!("There is no role {name:?}")).hint(hint));
        };
        let usual =
            fields.agent.as_ref().or(self.fields.default_agent.as_ref()).map_or(NATIVE, |name| name.trim());
        let for_all = for_all.filter(|_| BUILT_IN.contains(&name.as_str()) || fields.agent.is_none());
        let chosen = own.or(for_all).unwrap_or_else(|| Casting { agent: usual.into(), ..Casting::default() });
        let agent = chosen.agent.trim().to_lowercase();
        // They were meant for another agent.
        if agent != usual.to_lowercase() {
            fields.model = None;
            fields.effort = None;
        }
        let agent_fields = self.agent(&agent)?;
        let model = chosen.model.or(fields.model.clone()).or(agent_fields.model.clone());
        let effort = chosen.effort.or(json!(fields.effort).as_str().map(String::from));
        let program = self.program(&agent, &agent_fields)?.map(|it| Program {
            model: model.clone(),
            effort: effort.clone(),
            ..it
        });
        if name == "leader" {
            self.cache_lifetime = CacheLifetime::Hour;
        }
        if program.is_none() {
            let values = [("model".into(), json!(model)), ("effort".into(), json!(effort))];
            let base = self.home.clone();
            self.overlay(Object::from_iter(values), Source::Flag, &base)?;
        }
        Ok((self, Role { name, agent, fields, program }))
    }
}
