//! From a new task's flags to its plan, checked before any work.

use tenon_agent::config::Flag;
use tenon_git::{Checkout, Repo};
use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::{Code, TurnId};

use crate::caller::Caller;
use crate::roles::ResolvedRole;
use crate::services::LAUNCH_FIELDS;
use crate::task_config::project_secrets;
use crate::{Result, left_out, workspace};

impl Caller {
    /// A plan without its projects, checked as far as that is possible before any work.
    pub(super) async fn plan(
        &self,
        options: &TaskOptions,
        edit: &TaskEdit,
        delivers: bool,
    ) -> Result<TaskPlan> {
        let mut launch = TaskFlags { allow_http: options.allow_http, ..self.flags.clone() };
        launch.agents.choose(&options.settings.agent)?;
        let config = self.config(launch.clone()).await?;
        let mut model = options.model.clone();
        let mut effort = options.effort.clone();
        if let Some(all) = &mut launch.agents.all
            && config.outside_agent(&all.agent)?.is_some()
        {
            all.model = all.model.take().or(model.take());
            all.effort = effort.take();
        }
        let given = [&model, &effort, &options.adapter, &options.endpoint, &options.credential_ref];
        for (field, text) in LAUNCH_FIELDS.into_iter().zip(given) {
            let Some(text) = text.clone() else { continue };
            let flag = Flag { field, name: format!("The flag for {field}"), text };
            launch.fields.insert(field.into(), flag.saved_text(&self.environment)?);
        }
        let grants = TaskGrants { network: options.allow_network, no_sandbox: options.no_sandbox };
        workspace::confinement(grants).require_possible()?;

        let lead = if options.manual { Lead::Manual } else { Lead::Agent };
        let mut plan = TaskPlan { lead, grants, delivers, launch, ..TaskPlan::default() };
        plan.edit(edit)?;
        self.require_chosen(&plan, &plan.launch.agents).await?;
        if model.is_some() {
            self.require_native_role(&plan).await?;
        }
        // The flags are stored, so they must not hold a key.
        let secrets = self.config(plan.launch.clone()).await?.all_secrets();
        if plan.launch.fields.values().any(|text| secrets.holds_provider_key(text)) {
            let message = "A flag holds a key, and a task's flags are stored";
            return refuse(Code::INVALID_CONFIGURATION, message, "Put that field in the configuration file.");
        }
        Ok(plan)
    }

    /// Whether the roles that a task is sure to need can be played.
    pub(super) async fn require_team(&self, plan: &TaskPlan) -> Result {
        let needed = [Some("leader"), (plan.review != ReviewRule::Leader).then_some("reviewer")];
        for role in needed.into_iter().flatten().filter(|_| plan.lead == Lead::Agent) {
            self.installed(plan, role).await?;
        }
        Ok(())
    }

    /// Whether `--model` would be of any use.
    async fn require_native_role(&self, plan: &TaskPlan) -> Result {
        let config = self.config(plan.launch.clone()).await?;
        let mut outside = String::new();
        for role in config.role_names() {
            match ResolvedRole::of(config.clone(), &role, plan).await {
                Ok(resolved) if resolved.role.program.is_some() => outside = resolved.agent.name,
                _ => return Ok(()),
            }
        }
        let message = "--model is for Tenon's own agent, which has no role in this task";
        invalid(message, format!("Write --agent {outside}:MODEL, or add --agent native."))
    }

    async fn installed(&self, plan: &TaskPlan, role: &str) -> Result<RoleAgent> {
        ResolvedRole::of(self.config(plan.launch.clone()).await?, role, plan).await?.installed().await
    }

    /// Whether the roles that these choices are for can be played.
    pub(super) async fn require_chosen(&self, plan: &TaskPlan, chosen: &AgentChoices) -> Result {
        let of_all = chosen.all.iter().flat_map(|_| ["leader", "worker", "reviewer"]);
        for role in of_all.chain(chosen.roles.keys().map(String::as_str)).collect::<Vec<_>>() {
            self.installed(plan, role).await?;
        }
        Ok(())
    }

    /// Takes a project's base commit into Tenon's own repository, from this worktree or else the project's own.
    pub(super) async fn bind(
        &self,
        project: &Project,
        worktree: Option<Checkout>,
        plan: &TaskPlan,
        options: &TaskOptions,
    ) -> Result<TaskProject> {
        if options.include_dirty && options.base.is_some() {
            return invalid(
                "Uncommitted changes belong to the current branch, not to another base",
                "Choose one.",
            );
        }
        let checkout = match worktree {
            Some(worktree) => worktree,
            None => Checkout::find(&project.path).await?,
        };
        let repo = Repo::open(&self.services.repo_dir(&project.repository), &checkout).await?;
        let start = checkout.base(options.base.as_deref().unwrap_or("HEAD")).await?;
        let (base, withheld) = if options.include_dirty {
            let here = Project { path: checkout.top().into(), ..project.clone() };
            let secrets = project_secrets(self.config(plan.launch.clone()).await?, &here).await?;
            repo.keeping_out(secrets.into()).import_dirty(&checkout, TurnId::random().as_str()).await?
        } else {
            repo.import_commit(&checkout, &start.commit).await?;
            (start.commit.clone(), Default::default())
        };
        let left_dirty = !options.include_dirty && options.base.is_none() && checkout.is_dirty().await?;
        let links = BranchLinks {
            base_branch: start.branch,
            checkout: (checkout.top() != project.path).then(|| checkout.top().into()),
            clean_base: Some(start.commit).filter(|commit| *commit != base),
            ..BranchLinks::default()
        };
        Ok(TaskProject {
            name: project.name.clone(),
            repository: project.repository.clone(),
            head: base.clone(),
            base,
            left_dirty,
            left_out: left_out::records(withheld, None),
            recipe: Recipe::default(),
            links,
        })
    }
}
