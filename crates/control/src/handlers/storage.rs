//! `tenon gc`: what may go of the repositories and workspaces.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tenon_git::{Repo, Retention, disk_usage, is_past_grace};
use tenon_host::tool::blocking;
use tenon_ops::{Gc, StorageOperations, StorageReport, StorageUse};
use tenon_tasks::{Task, TaskId, TaskState, WorkspaceId};
use tenon_types::{Code, CommitId, Fault, layout};

use crate::caller::Caller;
use crate::storage::TaskQuery;
use crate::workspace::branch;
use crate::{Result, lock, status};

/// Starts the name of a folder that is being removed, so that nothing takes what is left for the whole.
const REMOVED: &str = ".removed-";
/// Starts that of a repository which is being made.
const UNFINISHED: &str = ".new";

enum Fate {
    Remove(String),
    Keep(String),
    /// Of a repository, the parts that nothing needs go.
    Prune(Retention),
}

fn is_archived(task: &Task) -> bool {
    matches!(task.state, TaskState::Archived { .. })
}

/// The task that a ref is a workspace's branch of.
fn owner(name: &str) -> Option<TaskId> {
    name.strip_prefix("refs/heads/")?.split_once('/')?.0.parse().ok()
}

/// Any of them may be a commit that the record needs.
fn collect_strings(value: Value, strings: &mut BTreeSet<String>) {
    match value {
        Value::String(text) if text.len() <= 64 => drop(strings.insert(text)),
        Value::Array(items) => items.into_iter().for_each(|item| collect_strings(item, strings)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, field)| collect_strings(field, strings)),
        _ => {}
    }
}

async fn folders_in(parent: PathBuf) -> Result<Vec<(String, PathBuf)>> {
    blocking(move || {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect()
    })
    .await
}

fn remove(folder: &Path) -> Result {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let doomed = folder.with_file_name(format!("{REMOVED}{}", name.trim_start_matches(REMOVED)));
    fs::rename(folder, &doomed).and_then(|()| fs::remove_dir_all(&doomed)).map_err(|error| {
        Fault::new(Code::IO_ERROR, format!("{} cannot be removed: {error}", folder.display()))
            .hint("Mend the cause, and run `tenon gc` again.")
    })
}

fn fate_of_workspaces(name: &str, tasks: &[Task]) -> Fate {
    let (id, is_release) = name.split_once("-workflow-").map_or((name, false), |(id, _)| (id, true));
    match tasks.iter().find(|task| task.id.to_string() == id) {
        Some(task) if is_release && is_archived(task) => {
            Fate::Remove(format!("An unfinished release of {id}, which is archived"))
        }
        Some(_) if is_release => Fate::Keep(format!("A release of {id}, until that is archived")),
        Some(task) if task.is_over() => Fate::Keep(format!(
            "Workspaces of {id} that are not cleaned up yet; `tenon task events {id}` says why"
        )),
        Some(task) => Fate::Keep(format!("The workspaces of {id}, which is {}", status(&task.state))),
        None => Fate::Keep("Files of no known task, which may be unsaved work".into()),
    }
}

/// Why a removed project's repository is still needed, if it is.
fn reason_to_keep(repository: &str, tasks: &[&Task], refs: &BTreeMap<String, CommitId>) -> Option<String> {
    if let Some(name) = refs.keys().find(|name| name.starts_with("refs/rescue/")) {
        return Some(format!("it has rescued work, such as {name}"));
    }
    refs.iter().find_map(|(name, commit)| {
        let id = owner(name)?;
        let Some(task) = tasks.iter().find(|task| task.id == id) else {
            return Some(format!("it has work of {id}, which the store does not know"));
        };
        let is_base = task.plan.projects.iter().any(|it| it.repository == repository && it.base == *commit);
        let is_settled = is_base || is_archived(task) || task.delivered().is_some();
        (!is_settled)
            .then(|| format!("the work of {id} was never delivered; archive that task to give it up"))
    })
}

impl Caller {
    async fn fate_of_repository(&self, repository: &str, repo: &Repo, all: &[Task]) -> Result<Fate> {
        let uses_it = |task: &&Task| task.plan.projects.iter().any(|it| it.repository == repository);
        let tasks: Vec<_> = all.iter().filter(uses_it).collect();
        let busy = self.services.storage.busy_tasks().await?;
        let is_at_work =
            |task: &&&Task| !task.is_over() || !task.workspaces.is_empty() || busy.contains(&task.id);
        if let Some(task) = tasks.iter().find(is_at_work) {
            return Ok(Fate::Keep(format!("A repository that {} works in", task.id)));
        }
        let refs = repo.own_refs().await?;
        if lock(&self.services.projects).values().all(|project| project.repository != repository) {
            return Ok(match reason_to_keep(repository, &tasks, &refs) {
                Some(reason) => Fate::Keep(format!("The repository of a removed project: {reason}")),
                None => Fate::Remove("The repository of a removed project".into()),
            });
        }
        let mut retention = Retention { dropped: BTreeSet::new(), commits: BTreeSet::new() };
        for task in tasks {
            // An archived task keeps its own branch, and what it has pinned.
            let only_kind = is_archived(task).then_some("artifact");
            let records = self.services.storage.records(task.id, only_kind).await?;
            collect_strings(Value::Array(records), &mut retention.commits);
            let main = format!("refs/heads/{}", branch(task.id, WorkspaceId::Main));
            let spare = refs.keys().filter(|name| owner(name) == Some(task.id) && **name != main);
            retention.dropped.extend(spare.filter(|_| is_archived(task)).cloned());
        }
        Ok(Fate::Prune(retention))
    }

    async fn all_tasks(&self) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for status in [None, Some("archived".into())] {
            let query =
                TaskQuery { status, project: None, tag: None, before: u32::MAX, limit: u32::MAX as usize };
            tasks.extend(self.services.storage.tasks(query).await?);
        }
        Ok(tasks)
    }

    /// Frees what may go of one folder, and adds it to the report.
    async fn settle(&self, name: &str, path: PathBuf, tasks: &[Task], report: &mut StorageReport) -> Result {
        let is_repository = path.starts_with(self.services.state_dir.join(layout::REPOSITORIES));
        let repository = name.strip_suffix(".git").unwrap_or(name);
        let is_abandoned = name.starts_with(UNFINISHED) && path.metadata().is_ok_and(|it| is_past_grace(&it));
        let fate = if name.starts_with(REMOVED) || is_repository && is_abandoned {
            Fate::Remove("Left by a step that was interrupted".into())
        } else if !is_repository {
            fate_of_workspaces(name, tasks)
        } else if repository == name {
            Fate::Keep("A folder that is no finished repository".into())
        } else {
            let fate =
                self.fate_of_repository(repository, &self.services.repo_named(repository), tasks).await;
            fate.unwrap_or_else(|fault| {
                Fate::Keep(format!("A repository that cannot be read: {}", fault.message))
            })
        };
        let folder = path.clone();
        let bytes = blocking(move || disk_usage(&folder)).await?;
        match fate {
            Fate::Keep(reason) => report.kept.push(StorageUse { path, bytes, reason }),
            Fate::Remove(reason) => {
                if !report.dry_run {
                    let folder = path.clone();
                    blocking(move || remove(&folder)).await??;
                }
                report.freed.push(StorageUse { path, bytes, reason });
            }
            Fate::Prune(retention) => {
                let repo = self.services.repo_named(repository);
                let mut freed = repo.measure_garbage(retention.clone()).await?;
                if freed > 0 && !report.dry_run {
                    freed = repo.free_garbage(retention).await?;
                }
                if freed > 0 {
                    let reason = "Discarded work of archived tasks, and files that no commit has".into();
                    report.freed.push(StorageUse { path: path.clone(), bytes: freed, reason });
                }
                let reason = "A project's history, with what its tasks have made".into();
                report.kept.push(StorageUse { path, bytes: bytes.saturating_sub(freed), reason });
            }
        }
        Ok(())
    }
}

impl StorageOperations for Caller {
    async fn gc(&self, Gc { dry_run }: Gc) -> Result<StorageReport> {
        // No project is added and no task made meanwhile.
        let _alone = self.services.registry.lock().await;
        let tasks = self.all_tasks().await?;
        let mut report = StorageReport { dry_run, freed: Vec::new(), kept: Vec::new() };
        for parent in [layout::REPOSITORIES, layout::WORKSPACES] {
            for (name, path) in folders_in(self.services.state_dir.join(parent)).await? {
                self.settle(&name, path, &tasks, &mut report).await?;
            }
        }
        for list in [&mut report.freed, &mut report.kept] {
            list.sort_by_key(|it| std::cmp::Reverse(it.bytes));
        }
        Ok(report)
    }
}
