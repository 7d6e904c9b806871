use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use tenon_git::Checkout;
use tenon_host::tool::blocking;
use tenon_ops::*;
use tenon_tasks::{
    Knowledge, KnowledgeId, KnowledgeState, Project, ProjectName, Recipe, code, invalid, refuse,
};
use tenon_types::{Code, SessionId};

use crate::caller::Caller;
use crate::citation::cited;
use crate::storage::{StoredAnswer, TaskQuery};
use crate::{Result, lock, suggest, workspace};

impl Caller {
    /// The project at a worktree, or else at any of those of its repository.
    pub(super) fn project_in(&self, top: &Path, worktrees: &[PathBuf]) -> Option<Arc<Project>> {
        let projects = lock(&self.services.projects);
        let own = projects.values().find(|project| project.path == top);
        own.or_else(|| projects.values().find(|project| worktrees.contains(&project.path))).cloned()
    }

    pub(super) async fn checkout(&self, path: &Path) -> Result<Checkout> {
        let path = self.environment.resolve(&self.environment.current_dir, &path.to_string_lossy());
        let checkout = Checkout::find(&path).await?;
        if checkout.top().to_str().is_none() {
            return invalid("The repository's path is not UTF-8", "Rename or move it.");
        } else if workspace::local::contains(&self.services, checkout.top()) {
            return invalid("That is one of Tenon's own workspaces", "Name your own checkout.");
        }
        Ok(checkout)
    }

    /// A project that is not stored yet. Without a name it gets its folder's, numbered if that is taken.
    pub(super) fn new_project(
        &self,
        top: &Path,
        name: Option<ProjectName>,
        recipe: &Recipe,
    ) -> Result<Project> {
        let is_free = |name: &ProjectName| self.services.project(name).is_err();
        let folder = ProjectName::like(&top.file_name().unwrap_or_default().to_string_lossy());
        let numbered = || (2..).flat_map(|number| format!("{folder}-{number}").parse()).find(is_free);
        let Some(name) =
            name.or_else(|| Some(folder.clone()).filter(is_free)).or_else(numbered).filter(is_free)
        else {
            let hint = "Give another, or change that one with `tenon project update`.";
            return refuse(code::PROJECT_EXISTS, "A project has that name already", hint);
        };
        let repository = format!("{name}-{}", SessionId::random());
        let recipe = Recipe::default().with(recipe)?;
        Ok(Project { name, path: top.into(), repository, recipe, knowledge: Vec::new() })
    }

    /// The caller holds `registry`.
    pub(super) async fn put_project(&self, project: &Project, answer: Option<StoredAnswer>) -> Result {
        self.services.storage.put_project(project.clone(), answer).await?;
        lock(&self.services.projects).insert(project.name.clone(), Arc::new(project.clone()));
        Ok(())
    }

    async fn change_project<T: Serialize + Sync>(
        &self,
        name: &ProjectName,
        change: impl FnOnce(&mut Project) -> Result<T>,
    ) -> Result<T> {
        let _alone = self.services.registry.lock().await;
        let mut project = (*self.services.project(name)?).clone();
        let answer = change(&mut project)?;
        self.put_project(&project, self.to_store(Ok(&answer))).await.map(|()| answer)
    }

    async fn decide(&self, id: KnowledgeId, status: KnowledgeState) -> Result<Cited<Knowledge>> {
        self.change_project(&id.0, |project| Ok(cited(&project.decide(&id, status)?))).await
    }
}

impl ProjectOperations for Caller {
    async fn project_add(
        &self,
        ProjectAdd { path, name, check, setup, copy }: ProjectAdd,
    ) -> Result<Project> {
        let checkout = self.checkout(&path).await?;
        let worktrees = checkout.worktrees().await?;
        let _alone = self.services.registry.lock().await;
        if let Some(known) = self.project_in(checkout.top(), &worktrees).filter(|_| name.is_none()) {
            let message = format!("That repository is the project {}", known.name);
            return refuse(code::PROJECT_EXISTS, message, "Change it with `tenon project update`.");
        }
        let project = self.new_project(checkout.top(), name, &Recipe { checks: check, setup, copy })?;
        self.put_project(&project, self.to_store(Ok(&project))).await.map(|()| project)
    }

    async fn project_list(&self, _: ProjectList) -> Result<Page<Project>> {
        Ok(lock(&self.services.projects).values().map(|project| (**project).clone()).collect())
    }

    async fn project_show(&self, input: ProjectShow) -> Result<Project> {
        Ok((*self.services.project(&input.name)?).clone())
    }

    async fn project_update(
        &self,
        ProjectUpdate { name, path, check, setup, copy }: ProjectUpdate,
    ) -> Result<Project> {
        let moved = if let Some(path) = path { Some(self.checkout(&path).await?) } else { None };
        self.change_project(&name, |project| {
            project.recipe = project.recipe.with(&Recipe { checks: check, setup, copy })?;
            project.path = moved.map_or(project.path.clone(), |checkout| checkout.top().into());
            Ok(project.clone())
        })
        .await
    }

    /// Tenon's repository stays, since it may hold work that was never delivered. `gc` looks at that.
    async fn project_remove(&self, ProjectRemove { name }: ProjectRemove) -> Result<Project> {
        let _alone = self.services.registry.lock().await;
        let project = (*self.services.project(&name)?).clone();
        for status in ["draft", "active", "paused"] {
            let status = Some(status.into());
            let query =
                TaskQuery { status, project: Some(name.clone()), tag: None, before: u32::MAX, limit: 1 };
            if let Some(task) = self.services.storage.tasks(query).await?.first() {
                let message = format!("{} still works on {name}", task.id);
                return refuse(Code::new("project_in_use"), message, "Complete or cancel it first.");
            }
        }
        self.services.storage.remove_project(name.clone(), self.to_store(Ok(&project))).await?;
        lock(&self.services.projects).remove(&name);
        Ok(project)
    }

    async fn project_suggest(&self, input: ProjectSuggest) -> Result<Suggestion> {
        let checkout = self.checkout(&input.path).await?;
        let path = checkout.top().to_owned();
        let project = self.project_in(&path, &checkout.worktrees().await?).map(Arc::unwrap_or_clone);
        blocking(move || Suggestion { proposed: suggest::recipe(&path), path, project }).await
    }

    async fn knowledge_add(&self, input: KnowledgeAdd) -> Result<Cited<Knowledge>> {
        self.change_project(&input.project, |project| {
            let id = project.propose(&input.text, self.actor)?.id;
            Ok(cited(&project.decide(&id, KnowledgeState::Accepted)?))
        })
        .await
    }

    async fn knowledge_propose(&self, input: KnowledgePropose) -> Result<Cited<Knowledge>> {
        let name = match (self.own_task(), input.project) {
            (Some(task), named) => {
                self.task(task).await?.board().task().project(named.as_ref())?.name.clone()
            }
            (None, Some(name)) => name,
            (None, None) => return invalid("The project is missing", "Name it."),
        };
        self.change_project(&name, |project| Ok(cited(&project.propose(&input.text, self.actor)?))).await
    }

    async fn knowledge_accept(&self, input: KnowledgeAccept) -> Result<Cited<Knowledge>> {
        self.decide(input.id, KnowledgeState::Accepted).await
    }

    async fn knowledge_reject(&self, input: KnowledgeReject) -> Result<Cited<Knowledge>> {
        self.decide(input.id, KnowledgeState::Rejected).await
    }

    async fn knowledge_retire(&self, input: KnowledgeRetire) -> Result<Cited<Knowledge>> {
        self.decide(input.id, KnowledgeState::Retired).await
    }

    async fn knowledge_list(&self, input: KnowledgeList) -> Result<Page<Cited<Knowledge>>> {
        Ok(self.services.project(&input.project)?.knowledge.iter().map(cited).collect())
    }
}
