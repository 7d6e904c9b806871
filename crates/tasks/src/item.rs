//! Work items and their dependencies.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tenon_types::Code;

use crate::id::*;
use crate::{
    Board, Conflicts, Dispatch, EventKind, IntegrationState, LINE_LIMIT, LIST_LIMIT, MergePurpose,
    ProjectName, Result, TEXT_LIMIT, all_given, code, given, invalid, names, refuse,
};

const CRITERION_LIMIT: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub id: ItemId,
    #[serde(flatten)]
    pub state: ItemState,
    pub title: String,
    pub objective: String,
    pub accept: Vec<String>,
    pub after: BTreeSet<ItemId>,
    /// Those that its Worker may write to.
    pub projects: BTreeSet<ProjectName>,
    /// Counts its edits, from 1.
    pub revision: u32,
    /// Files of its workspace that got conflict markers when the task's head was merged in.
    pub conflicts: Conflicts,
}

/// Running and failing are facts about Runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ItemState {
    Open {
        /// The current one.
        candidate: Option<CandidateId>,
        /// A dispatch that waits for the dependencies.
        when_ready: Option<Box<Dispatch>>,
    },
    Accepted {
        candidate: CandidateId,
    },
    Retired,
}

pub(crate) const FRESH: ItemState = ItemState::Open { candidate: None, when_ready: None };

#[derive(Clone, Debug, Default)]
pub struct NewItem {
    pub title: String,
    pub objective: String,
    pub accept: Vec<String>,
    pub after: Vec<ItemId>,
    /// None means all of the task's.
    pub projects: Vec<ProjectName>,
}

/// What is not given stays.
#[derive(Clone, Debug, Default)]
pub struct ItemEdit {
    pub title: Option<String>,
    pub objective: Option<String>,
    pub accept: Option<Vec<String>>,
    pub after: Option<Vec<ItemId>>,
    /// Refuses the edit if the item has another.
    pub revision: Option<u32>,
}

/// What becomes of an item's changes that are already on the task's branch when it is retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergedChanges {
    Unspecified,
    Keep,
}

impl Item {
    /// The Candidate that is current or accepted.
    pub fn candidate(&self) -> Option<CandidateId> {
        match self.state {
            ItemState::Open { candidate, .. } => candidate,
            ItemState::Accepted { candidate } => Some(candidate),
            ItemState::Retired => None,
        }
    }
}

impl Board {
    pub fn create_item(&mut self, new: &NewItem) -> Result<ItemId> {
        self.task.require_open()?;
        let named = new.projects.iter().map(|name| Ok(self.task.project(Some(name))?.name.clone()));
        let projects = if new.projects.is_empty() {
            self.task.heads().into_keys().collect()
        } else {
            named.collect::<Result<_>>()?
        };
        let title = given("title", &new.title, LINE_LIMIT)?;
        let objective = given("objective", &new.objective, TEXT_LIMIT)?;
        let accept = all_given("criterion", &new.accept, CRITERION_LIMIT)?;
        let after = self.dependencies(None, &new.after)?;
        let id = self.items.add(|id| Item {
            id,
            state: FRESH,
            title,
            objective,
            accept,
            after,
            projects,
            revision: 1,
            conflicts: Conflicts::new(),
        })?;
        self.log(EventKind::Item, id, format!("Created: {}", new.title));
        Ok(id)
    }

    pub fn edit_item(&mut self, id: ItemId, edit: &ItemEdit) -> Result {
        self.task.require_open()?;
        let old = self.open_item(id)?;
        if edit.revision.is_some_and(|revision| revision != old.revision) {
            let message = format!("{id} is at revision {}", old.revision);
            return refuse(Code::new("stale_revision"), message, "Look at it again, then repeat the edit.");
        }
        let after =
            edit.after.as_ref().map_or(Ok(old.after.clone()), |it| self.dependencies(Some(id), it))?;
        *self.items.get_mut(id)? = Item {
            title: given("title", edit.title.as_ref().unwrap_or(&old.title), LINE_LIMIT)?,
            objective: given("objective", edit.objective.as_ref().unwrap_or(&old.objective), TEXT_LIMIT)?,
            accept: all_given("criterion", edit.accept.as_ref().unwrap_or(&old.accept), CRITERION_LIMIT)?,
            after,
            revision: old.revision + 1,
            ..old.clone()
        };
        self.log(EventKind::Item, id, "Edited");
        self.start_ready_items()
    }

    fn dependencies(&self, of: Option<ItemId>, after: &[ItemId]) -> Result<BTreeSet<ItemId>> {
        if after.len() > LIST_LIMIT {
            return invalid(format!("An item may have {LIST_LIMIT} dependencies"), "Give fewer.");
        }
        let mut seen = BTreeSet::new();
        let mut next = after.to_vec();
        while let Some(id) = next.pop() {
            let item = self.items.get(id)?;
            if Some(id) == of {
                let hint = "Leave out the dependency that leads back to it.";
                return refuse(Code::new("dependency_cycle"), format!("{id} would depend on itself"), hint);
            } else if matches!(item.state, ItemState::Retired) && after.contains(&id) {
                let message = format!("{id} is retired, so it will never be accepted");
                return refuse(code::ITEM_RETIRED, message, "Leave it out.");
            } else if of.is_some() && seen.insert(id) {
                // Nothing depends on a new item yet, so only an existing one can close a cycle.
                next.extend(&item.after);
            }
        }
        Ok(after.iter().copied().collect())
    }

    pub fn open_items(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| matches!(item.state, ItemState::Open { .. }))
    }

    pub fn open_item(&self, id: ItemId) -> Result<&Item> {
        let item = self.items.get(id)?;
        match item.state {
            ItemState::Open { .. } => Ok(item),
            ItemState::Accepted { .. } => {
                let hint = "Withdraw the acceptance first.";
                refuse(Code::new("item_accepted"), format!("{id} is accepted"), hint)
            }
            ItemState::Retired => {
                refuse(code::ITEM_RETIRED, format!("{id} is retired"), "That is final: create a new item.")
            }
        }
    }

    /// An open item that its own Worker does not have, and that is not being merged. Lanes may be at work.
    pub fn idle_item(&self, id: ItemId) -> Result<&Item> {
        let item = self.open_item(id)?;
        if let Some(run) = self.active_run_of(id) {
            let message = format!("{} is working on {id}", run.id);
            return refuse(code::RUN_ACTIVE, message, "Wait for its result, or cancel it.");
        }
        if let Some(merge) = self.running_integration().filter(|merge| merge.item == Some(id)) {
            let message = format!("{} is merging {id}", merge.id);
            return refuse(code::INTEGRATION_RUNNING, message, "Wait for it, or abort it.");
        }
        Ok(item)
    }

    pub fn open_dependencies(&self, item: &Item) -> Vec<ItemId> {
        let is_met = |id: &ItemId| {
            self.items.get(*id).is_ok_and(|item| matches!(item.state, ItemState::Accepted { .. }))
        };
        item.after.iter().filter(|id| !is_met(id)).copied().collect()
    }

    pub(crate) fn require_ready(&self, item: &Item, hint: &str) -> Result {
        let open = names(self.open_dependencies(item));
        if open.is_empty() {
            return Ok(());
        }
        let message = format!("{} depends on {open}, not accepted yet", item.id);
        refuse(Code::new("dependency_open"), message, hint)
    }

    /// The item's merges that are on the task's branch and not reverted, the newest first.
    pub fn merges_of(&self, item: ItemId) -> Vec<&crate::Integration> {
        let own = self.integrations.iter().rev().filter(|it| it.item == Some(item));
        let committed = own.filter(|it| matches!(it.state, IntegrationState::Committed { .. }));
        committed.take_while(|integration| integration.purpose != MergePurpose::Revert).collect()
    }

    pub fn retire(&mut self, id: ItemId, leftover: MergedChanges) -> Result {
        self.task.require_open()?;
        self.idle_item(id)?;
        if leftover == MergedChanges::Unspecified && !self.merges_of(id).is_empty() {
            let message = format!("The changes of {id} are on the task's branch");
            return refuse(Code::new("changes_integrated"), message, "Say whether to revert or keep them.");
        }
        self.mark_retired(id)
    }

    pub(crate) fn mark_retired(&mut self, id: ItemId) -> Result {
        self.items.get_mut(id)?.state = ItemState::Retired;
        self.log(EventKind::Item, id, "Retired");
        self.cancel_lanes(|run| run.item() == Some(id), "Its item was retired")?;
        self.tell_leader_of_user(&format!("The user retired {id}."))
    }
}
