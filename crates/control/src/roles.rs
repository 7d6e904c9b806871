//! Which agent has a role, by the configuration as it is now and the task's own choices.

use tenon_agent::config::{Access, Casting, DriverName, NO_MODEL, OPERATOR, Program, Role};
use tenon_agent::{Chain, Config, PlainHttp};
use tenon_drivers::AgentKind;
use tenon_host::tool::blocking;
use tenon_tasks::{AgentChoice, RoleAgent, TaskPlan, refuse};
use tenon_types::Code;

use crate::{Result, status};

pub(crate) struct ResolvedRole {
    pub agent: RoleAgent,
    pub role: Role,
    pub config: Config,
    pub kind: AgentKind,
}

pub(crate) fn plain_http(launch: &tenon_tasks::TaskFlags) -> PlainHttp {
    if launch.allow_http { PlainHttp::Anywhere } else { PlainHttp::Loopback }
}

fn unpriced<T>(what: &str, remedy: &str) -> Result<T> {
    let message = format!("The task has a cost budget, but {what} has no `prices`");
    refuse(Code::INVALID_CONFIGURATION, message, remedy)
}

fn chain(config: &Config, plan: &TaskPlan) -> Result<Chain> {
    let chain = config.chain(plain_http(&plan.launch)).map_err(|mut fault| {
        if fault.code == NO_MODEL
            && let Some(offer) = config.agent_offer()
        {
            fault.hint = Some(fault.hint.map_or(offer.clone(), |hint| format!("{hint} {offer}")));
        }
        fault
    })?;
    if let Some(link) = chain.links().find(|it| plan.budget.max_cost.is_some() && !it.endpoint.has_cost()) {
        return unpriced(&link.name, "Add them to the configuration.");
    }
    Ok(chain)
}

fn admit(Program { name, fields, .. }: &Program, role: &str, plan: &TaskPlan) -> Result {
    if !plan.grants.network && !plan.grants.no_sandbox {
        let message = format!("The {role}'s agent {name} needs the network, and so its commands have it too");
        let hint = "Add --allow-network to `task start` or `task update`.";
        return refuse(Code::NETWORK_REQUIRED, message, hint);
    } else if plan.budget.max_cost.is_some() && fields.prices.is_none() && fields.driver != DriverName::Claude
    {
        return unpriced(&format!("the agent {name}"), "Add them under `agents` in the configuration.");
    }
    Ok(())
}

impl ResolvedRole {
    pub async fn of(config: Config, role: &str, plan: &TaskPlan) -> Result<Self> {
        let name = role.trim().to_lowercase();
        let plan = plan.clone();
        if name == OPERATOR {
            let message = "The Operator is no member of a team";
            return refuse(Code::UNKNOWN_ROLE, message, "Name another role.");
        }
        blocking(move || {
            let casting = |AgentChoice { agent, model, effort }| Casting { agent, model, effort };
            let mut chosen = plan.launch.agents.clone();
            let (config, role) =
                config.for_role(&name, chosen.roles.remove(&name).map(casting), chosen.all.map(casting))?;
            let (driver, model, effort, kind) = match role.program.clone() {
                Some(program) => {
                    admit(&program, &name, &plan)?;
                    let Program { fields, model, effort, .. } = program.clone();
                    (fields.driver, model.unwrap_or_default(), effort, AgentKind::Outside(program.into()))
                }
                None => {
                    let chain = chain(&config, &plan)?;
                    let model = chain.primary.name.clone();
                    let effort = chain.primary.endpoint.effort.as_ref().map(status);
                    (DriverName::Native, model, effort, AgentKind::Native(chain.into()))
                }
            };
            let may_write = role.fields.access == Access::Write;
            let driver = status(&driver);
            let agent = RoleAgent { role: name, name: role.agent.clone(), driver, model, effort, may_write };
            Ok(Self { agent, role, config, kind })
        })
        .await?
    }

    /// For when the user is there to be told. Otherwise a missing program fails the agent's Run.
    pub async fn installed(self) -> Result<RoleAgent> {
        let Some(program) = self.role.program else { return Ok(self.agent) };
        blocking(move || self.config.locate(&program)).await?.map(|_| self.agent)
    }
}
