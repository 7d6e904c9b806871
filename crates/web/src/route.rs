//! Addresses. A record's page is at its id.

use tenon_tasks::{ItemId, RecordId, RunId, TaskId};
use tenon_types::SessionId;
use url::form_urlencoded;

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Tasks,
    NewTask,
    Task(TaskId),
    Leader(TaskId),
    Delivery(TaskId),
    Item(ItemId),
    Run(RunId),
    RunDiff(RunId),
    Sessions,
    Session(SessionId),
}

impl Route {
    pub fn parse(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('/').unwrap_or(("", path)) {
            ("", "") => Self::Tasks,
            ("", "new") => Self::NewTask,
            ("", "sessions") => Self::Sessions,
            ("", task) => Self::Task(task.parse().ok()?),
            ("sessions", id) => Self::Session(SessionId::new(id)),
            (task, "leader") => Self::Leader(task.parse().ok()?),
            (task, "delivery") => Self::Delivery(task.parse().ok()?),
            (run, "diff") => Self::RunDiff(run.parse().ok()?),
            _ => path.parse().map(Self::Item).or_else(|_| path.parse().map(Self::Run)).ok()?,
        })
    }

    pub fn task(&self) -> Option<TaskId> {
        match *self {
            Self::Task(task) | Self::Leader(task) | Self::Delivery(task) => Some(task),
            Self::Item(item) => Some(item.task()),
            Self::Run(run) | Self::RunDiff(run) => Some(run.task()),
            Self::Tasks | Self::NewTask | Self::Sessions | Self::Session(_) => None,
        }
    }
}

/// Those of a query or a form, in order.
#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// A blank one counts as not given.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, value)| key == name && !value.trim().is_empty()).map(|it| &*it.1)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }
}

#[derive(Clone, Debug)]
pub struct Address {
    pub route: Route,
    /// Below the base.
    pub path: String,
    pub query: Fields,
}

impl Address {
    /// The link to this page with some fields replaced. An empty value removes its field.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.query.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = kept.filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        link(&self.path, &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
    }
}

/// A link from the base.
pub fn link(path: &str, fields: &[(&str, &str)]) -> String {
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    format!("./{path}{}{query}", if query.is_empty() { "" } else { "?" })
}
