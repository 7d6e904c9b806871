//! Which agent has a role, by the configuration as it is now and the task's own choices.

use tenon_agent::config::{Access, Casting, DriverName, NO_MODEL, OPERATOR, Program, Role};
use tenon_agent::{Chain, Config, PlainHttp};
use tenon_drivers::AgentKind;
use tenon_host::tool::blocking;
use tenon_tasks::{AgentChoice, RoleAgent, TaskPlan, refuse};
use tenon_types::Fault;

use crate::{Result, status};

pub(crate) struct ResolvedRole {
    pub agent: RoleAgent,
    pub role: Role,
    pub config: Config,
    pub player: AgentKind,
}

pub(crate) fn plain_http(launch: &tenon_tasks::TaskFlags) -> PlainHttp {
    if launch.allow_http { PlainHttp::Anywhere } else { PlainHttp::Loopback }
}

fn unpriced<T>(what: &str, remedy: &str) -> Result<T> {
    refuse("invalid_configuration", format!("The task has a cost budget, but {what} has no `prices`"), remedy)
}

fn chain(config: &Config, plan: &TaskPlan) -> Result<Chain> {
    let chain = config.chain(plain_http(&plan.launch)).map_err(|fault| {
        let offer = Some(config).filter(|_| fault.code == NO_MODEL).and_then(Config::agent_offer);
        Fault {
            hint: fault.hint.clone().into_iter().chain(offer).reduce(|hint, offer| format!("{hint} {offer}")),
            ..fault
        }
    })?;
    let without_prices =
        chain.links().find(|link| plan.budget.max_cost.is_some() && link.endpoint.prices.is_none());
    match without_prices.map(|link| link.name.clone()) {
        Some(name) => unpriced(&name, "Add them to the configuration."),
        None => Ok(chain),
    }
}

fn admit(Program { name, fields, .. }: &Program, role: &str, plan: &TaskPlan) -> Result {
    if !plan.grants.network && !plan.grants.no_sandbox {
        return refuse(
            "network_required",
            format!("The {role}'s agent {name} needs the network, and so its commands have it too"),
            "Add --allow-network to `task start` or `task update`.",
        );
    } else if plan.budget.max_cost.is_some() && fields.prices.is_none() && fields.driver != DriverName::Claude
    {
        return unpriced(&format!("the agent {name}"), "Add them under `agents` in the configuration.");
    }
    Ok(())
}

impl ResolvedRole {
    pub async fn of(config: Config, role: &str, plan: &TaskPlan) -> Result<Self> {
        let (name, plan) = (role.trim().to_lowercase(), plan.clone());
        if name == OPERATOR {
            return refuse("unknown_role", "The Operator is no member of a team", "Name another role.");
        }
        blocking(move || {
            let casting = |AgentChoice { agent, model, effort }| Casting { agent, model, effort };
            let mut chosen = plan.launch.agents.clone();
            let (config, role) =
                config.for_role(&name, chosen.roles.remove(&name).map(casting), chosen.all.map(casting))?;
            let (driver, model, effort, player) = match role.program.clone() {
                Some(program) => {
                    admit(&program, &name, &plan)?;
                    let Program { model, effort, .. } = program.clone();
                    (
                        program.fields.driver,
                        model.unwrap_or_default(),
                        effort,
                        AgentKind::Outside(program.into()),
                    )
                }
                None => {
                    let chain = chain(&config, &plan)?;
                    let model = chain.primary.name.clone();
                    let effort = chain.primary.endpoint.effort.as_ref().map(status);
                    (DriverName::Native, model, effort, AgentKind::Native(chain.into()))
                }
            };
            let may_write = role.fields.access == Access::Write;
            let agent = RoleAgent {
                role: name,
                name: role.agent.clone(),
                driver: status(&driver),
                model,
                effort,
                may_write,
            };
            Ok(Self { agent, role, config, player })
        })
        .await?
    }

    /// For when the user is there to be told. Otherwise a missing program fails the agent's Run.
    pub async fn installed(self) -> Result<RoleAgent> {
        blocking(move || {
            self.role
                .program
                .iter()
                .try_for_each(|program| self.config.locate(program).map(drop))
                .map(|()| self.agent)
        })
        .await?
    }
}
