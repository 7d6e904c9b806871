//! Projects, tasks and answered requests in the store.

use jiff::Timestamp;
use rusqlite::{Connection, Params, params};
use serde::de::DeserializeOwned;
use serde_json::{Value, to_string};
use tenon_store::{Error, Store};
use tenon_tasks::{Board, BoardChange, Bulletin, Project, ProjectName, RecordRow, Task, TaskEvent, TaskId};
use tenon_types::Digest;

use crate::{Result, status};

/// A client's own request ids matter only while it is running.
const AUTOMATIC_IDS_SECONDS: i64 = 24 * 60 * 60;

#[derive(Clone)]
pub(crate) struct Storage(pub Store);

/// A change that came with a request id.
#[derive(Clone)]
pub(crate) struct RequestKey {
    pub id: String,
    /// Of the operation and its input.
    pub fingerprint: Digest,
}

/// Stored in the transaction of the change that it answers. It replaces one from an earlier step.
pub(crate) struct StoredAnswer(pub RequestKey, pub Result<Value>);

pub(crate) struct TaskQuery {
    /// `None` is all but archived.
    pub status: Option<String>,
    pub project: Option<ProjectName>,
    pub tag: Option<String>,
    pub before: u32,
    pub limit: usize,
}

impl Storage {
    /// The first column of each row, read as JSON.
    async fn select<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: &'static str,
        values: impl Params + Send + 'static,
    ) -> Result<Vec<T>> {
        self.0.read(move |db, _| bodies(db, sql, values)).await
    }

    pub async fn projects(&self) -> Result<Vec<Project>> {
        self.select("SELECT body FROM projects ORDER BY name", []).await
    }

    pub async fn put_project(&self, project: Project, answer: Option<StoredAnswer>) -> Result {
        let put = move |db: &Connection| {
            let values = [project.name.as_str(), &to_string(&project)?];
            db.execute("REPLACE INTO projects VALUES (?1, ?2)", values)?;
            put_answer(db, answer)
        };
        self.0.write(put).await
    }

    pub async fn remove_project(&self, name: ProjectName, answer: Option<StoredAnswer>) -> Result {
        let remove = move |db: &Connection| {
            db.execute("DELETE FROM projects WHERE name = ?1", [name.as_str()])?;
            put_answer(db, answer)
        };
        self.0.write(remove).await
    }

    pub async fn last_task(&self) -> Result<u32> {
        let sql = "SELECT json(number) FROM tasks ORDER BY number DESC LIMIT 1";
        Ok(self.select(sql, []).await?.pop().unwrap_or(0))
    }

    /// The tasks for which a Controller has something to do.
    pub async fn busy_tasks(&self) -> Result<Vec<TaskId>> {
        Ok(self
            .select("SELECT json(number) FROM tasks WHERE busy", [])
            .await?
            .into_iter()
            .map(TaskId)
            .collect())
    }

    pub async fn board(&self, id: TaskId) -> Result<Option<Board>> {
        self.0.read(move |db, _| {
            let Some(task) = bodies(db, "SELECT body FROM tasks WHERE number = ?1", [id.0])?.pop() else { return Ok(None) };
            let mut query = db.prepare("SELECT kind, number, body FROM task_records WHERE task = ?1 AND kind <> 'event' ORDER BY kind, number")?;
            let rows = query.query_map([id.0], |row| Ok(RecordRow { kind: row.get(0)?, number: row.get(1)?, body: row.get(2)? }))?;
            Ok(Some(Board::from_rows(task, rows.collect::<rusqlite::Result<Vec<_>>>()?)?))
        })
        .await
    }

    /// The newest first.
    pub async fn tasks(&self, query: TaskQuery) -> Result<Vec<Task>> {
        self.0.read(move |db, _| {
            let status = if query.status.is_some() { "status = ?1" } else { "?1 IS NULL AND status <> 'archived'" };
            let sql = format!(
                "SELECT body FROM tasks WHERE {status} AND number < ?2 \
                 AND (?3 IS NULL OR EXISTS (SELECT 1 FROM json_each(body, '$.projects') WHERE value ->> 'name' = ?3)) \
                 AND (?4 IS NULL OR EXISTS (SELECT 1 FROM json_each(body, '$.tags') WHERE lower(value) = lower(?4))) \
                 ORDER BY number DESC LIMIT ?5"
            );
            let project = query.project.as_ref().map(ProjectName::as_str);
            bodies(db, &sql, params![query.status, query.before, project, query.tag, query.limit as i64])
        })
        .await
    }

    pub async fn has_workflow(&self, id: TaskId) -> Result<bool> {
        let sql = "SELECT json(number) FROM task_records WHERE task = ?1 AND kind = 'workflow' LIMIT 1";
        Ok(!self.select::<u32>(sql, [id.0]).await?.is_empty())
    }

    /// A task's own record, and its others: those of one kind, or all but its events.
    pub async fn records(&self, id: TaskId, kind: Option<&'static str>) -> Result<Vec<Value>> {
        let sql = "SELECT body FROM tasks WHERE number = ?1 UNION ALL \
            SELECT body FROM task_records WHERE task = ?1 AND kind <> 'event' AND kind = coalesce(?2, kind)";
        self.select(sql, (id.0, kind)).await
    }

    /// The events after one, through another.
    pub async fn events(&self, id: TaskId, after: u32, through: u32) -> Result<Vec<TaskEvent>> {
        let sql = "SELECT body FROM task_records WHERE task = ?1 AND kind = 'event' AND number > ?2 AND number <= ?3 ORDER BY number";
        self.select(sql, [id.0, after, through]).await
    }

    /// Stores a change, its events and its answer in one transaction.
    pub async fn commit(&self, change: BoardChange, answer: Option<StoredAnswer>) -> Result {
        let BoardChange { board, rows, events, bulletins, .. } = change;
        let commit = move |db: &Connection| {
            let task = board.task();
            let own = params![task.id.0, status(&task.state), board.wants_controller(), to_string(task)?];
            db.prepare_cached("REPLACE INTO tasks VALUES (?1, ?2, ?3, ?4)")?.execute(own)?;
            let mut put = db.prepare_cached("REPLACE INTO task_records VALUES (?1, ?2, ?3, ?4)")?;
            for RecordRow { kind, number, body } in rows {
                put.execute(params![task.id.0, kind, number, body])?;
            }
            for event in events {
                put.execute(params![task.id.0, "event", event.sequence, to_string(&event)?])?;
            }
            for bulletin in bulletins {
                db.execute("INSERT INTO bulletins (body) VALUES (?1)", [to_string(&bulletin)?])?;
            }
            put_answer(db, answer)
        };
        self.0.write(commit).await
    }

    /// The first few after a number, each with its own.
    pub async fn bulletins(&self, after: u32, limit: usize) -> Result<Vec<(u32, Bulletin)>> {
        let sql =
            "SELECT json_array(number, json(body)) FROM bulletins WHERE number > ?1 ORDER BY number LIMIT ?2";
        self.select(sql, [after, limit as u32]).await
    }

    /// The fingerprint and the answer of an earlier request.
    pub async fn answer(&self, id: String) -> Result<Option<(Digest, Result<Value>)>> {
        let sql = "SELECT json_array(fingerprint, json(answer)) FROM requests WHERE id = ?1";
        Ok(self.select(sql, [id]).await?.pop())
    }

    pub async fn forget_old_requests(&self) -> Result {
        let before = Timestamp::now().as_second() - AUTOMATIC_IDS_SECONDS;
        let sql = "DELETE FROM requests WHERE id GLOB 'auto-*' AND at < ?1";
        self.0.write(move |db| Ok(db.execute(sql, [before]).map(drop)?)).await
    }
}

fn put_answer(db: &Connection, answer: Option<StoredAnswer>) -> Result<(), Error> {
    if let Some(StoredAnswer(RequestKey { id, fingerprint }, answer)) = answer {
        let answer = to_string(&answer)?;
        let values = params![id, Timestamp::now().as_second(), fingerprint.as_str(), answer];
        db.prepare_cached("REPLACE INTO requests VALUES (?1, ?2, ?3, ?4)")?.execute(values)?;
    }
    Ok(())
}

fn bodies<T: DeserializeOwned>(db: &Connection, sql: &str, values: impl Params) -> Result<Vec<T>, Error> {
    let mut query = db.prepare(sql)?;
    let bodies = query.query_map(values, |row| row.get::<_, String>(0))?;
    bodies.map(|body| Ok(serde_json::from_str(&body?)?)).collect()
}
