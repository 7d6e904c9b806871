//! What the user decides about a task, and changes to that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tenon_types::CommitId;

use crate::{
    AgentChoices, LINE_LIMIT, ProjectName, Recipe, Result, ReviewRule, TEXT_LIMIT, all_given, given, invalid,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskPlan {
    pub title: String,
    pub brief: String,
    /// Workers of a higher one leave the queue first.
    pub priority: i32,
    pub tags: Vec<String>,
    pub projects: Vec<TaskProject>,
    pub lead: Lead,
    pub review: ReviewRule,
    pub budget: Budget,
    pub grants: TaskGrants,
    /// Its branch is delivered as soon as it is completed.
    pub delivers: bool,
    pub launch: TaskFlags,
}

/// A project in a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskProject {
    pub name: ProjectName,
    /// The project's, which outlasts its record.
    pub repository: String,
    pub base: CommitId,
    /// Where the task's branch is.
    pub head: CommitId,
    /// The user's checkout had changes that the base lacks.
    pub left_dirty: bool,
    /// The changes that were kept out of its commits.
    #[serde(default)]
    pub left_out: Vec<crate::LeftOut>,
    /// The parts of the project's recipe that this task has its own of.
    pub recipe: Recipe,
    #[serde(flatten)]
    pub links: crate::BranchLinks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lead {
    #[default]
    Agent,
    /// The user does the Leader's job.
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// Without cache reads.
    pub max_tokens: u64,
    pub max_cost: Option<f64>,
    /// For each item.
    pub max_attempts: u32,
}

impl Default for Budget {
    fn default() -> Self {
        Self { max_tokens: 5_000_000, max_cost: None, max_attempts: 3 }
    }
}

/// What the user gave its agents beyond their own workspaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskGrants {
    pub network: bool,
    pub no_sandbox: bool,
}

/// Where its agents' configuration comes from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskFlags {
    pub config_file: Option<PathBuf>,
    /// Fields that flags gave, as text.
    pub fields: BTreeMap<String, String>,
    pub allow_http: bool,
    pub agents: AgentChoices,
    /// The names of the secret variables that its commands get.
    #[serde(default)]
    pub pass_env: BTreeSet<String>,
}

/// What is not given stays.
#[derive(Clone, Debug, Default)]
pub struct TaskEdit {
    pub title: Option<String>,
    pub brief: Option<String>,
    pub priority: Option<i32>,
    pub tags: Option<Vec<String>>,
    pub review: Option<ReviewRule>,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub max_attempts: Option<u32>,
    /// Adds to those that it has.
    pub pass_env: Vec<String>,
    /// For all its projects.
    pub recipe: Recipe,
}

impl TaskPlan {
    pub fn edit(&mut self, edit: &TaskEdit) -> Result {
        let budget = Budget {
            max_tokens: edit.max_tokens.unwrap_or(self.budget.max_tokens),
            max_cost: edit.max_cost.or(self.budget.max_cost),
            max_attempts: edit.max_attempts.unwrap_or(self.budget.max_attempts),
        };
        if budget.max_tokens == 0
            || budget.max_attempts == 0
            || budget.max_cost.is_some_and(|cost| !cost.is_normal() || cost < 0.0)
        {
            return invalid("A budget must be a number above 0", "Give a larger one.");
        }
        self.budget = budget;
        self.title = given("title", edit.title.as_ref().unwrap_or(&self.title), LINE_LIMIT)?;
        self.brief = given("brief", edit.brief.as_ref().unwrap_or(&self.brief), TEXT_LIMIT)?;
        self.tags = all_given("tag", edit.tags.as_ref().unwrap_or(&self.tags), LINE_LIMIT)?;
        self.launch.pass_env.extend(edit.pass_env.iter().cloned());
        self.priority = edit.priority.unwrap_or(self.priority);
        self.review = edit.review.unwrap_or(self.review);
        Recipe::default().with(&edit.recipe)?;
        let Recipe { checks, setup, copy } = &edit.recipe;
        for TaskProject { recipe, .. } in &mut self.projects {
            let pick = |new: &Vec<String>, old: &Vec<String>| if new.is_empty() { old } else { new }.clone();
            *recipe = Recipe {
                checks: pick(checks, &recipe.checks),
                setup: setup.clone().or(recipe.setup.take()),
                copy: pick(copy, &recipe.copy),
            };
        }
        Ok(())
    }
}
