//! The thread that makes a process's writes, many to a commit.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use rusqlite::Connection;
use tenon_types::failpoint;
use tenon_types::log::OrWarn;
use tokio::sync::oneshot;

use crate::error::Error;
use crate::format::FORMAT;
use crate::{open, watch};

/// Runs in a transaction, unless none could begin. It says whether it succeeded, and how to answer its
/// caller once the commit is decided.
type QueuedWrite = Box<dyn FnOnce(Result<&Connection, Error>) -> (bool, AfterCommit) + Send>;
type AfterCommit = Box<dyn FnOnce(Result<(), Error>)>;

#[derive(Clone)]
pub(crate) struct StoreWriter(mpsc::Sender<QueuedWrite>);

impl StoreWriter {
    pub async fn start(dir: Arc<Path>) -> Result<Self, Error> {
        let (jobs, queue) = mpsc::channel::<QueuedWrite>();
        let (opened, outcome) = oneshot::channel();
        thread::Builder::new().name("store".into()).spawn(move || {
            match failpoint::around("store.open", || open::writer(&dir, &FORMAT)) {
                Err(error) => drop(opened.send(Err(error))),
                Ok(database) => {
                    let _ = opened.send(Ok(()));
                    while let Ok(first) = queue.recv() {
                        commit_group(
                            &database.connection,
                            &dir,
                            std::iter::once(first).chain(queue.try_iter()).collect(),
                        );
                    }
                }
            }
        })?;
        outcome.await.map_err(|_| Error::Stopped)?.map(|()| Self(jobs))
    }

    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, outcome) = oneshot::channel();
        let job: QueuedWrite = Box::new(move |connection| {
            let value = connection.and_then(change);
            let succeeded = value.is_ok();
            (
                succeeded,
                Box::new(move |commit| drop(done.send(value.and_then(|value| commit.map(|()| value))))),
            )
        });
        self.0.send(job).map_err(|_| Error::Stopped)?;
        outcome.await.map_err(|_| Error::Stopped)?
    }
}

/// One job's failure undoes only that job, unless SQLite ends the whole transaction over it.
fn commit_group(connection: &Connection, dir: &Path, jobs: Vec<QueuedWrite>) {
    let run = |sql| -> Result<(), Error> { Ok(connection.prepare_cached(sql)?.execute([]).map(drop)?) };
    failpoint::pass("store.commit:before");
    let mut transaction = run("BEGIN IMMEDIATE");
    let mut answers = Vec::with_capacity(jobs.len());
    for job in jobs {
        transaction = transaction.and_then(|()| run("SAVEPOINT job"));
        let (succeeded, answer) = job(transaction.clone().map(|()| connection));
        answers.push(answer);
        if !succeeded {
            transaction = transaction.and_then(|()| run("ROLLBACK TO job"));
        }
        transaction = transaction.and_then(|()| run("RELEASE job"));
    }
    let commit = transaction.and_then(|()| run("COMMIT"));
    if !connection.is_autocommit() {
        run("ROLLBACK").map_err(|error| error.into_fault(dir)).or_warn("roll a transaction back");
    }
    failpoint::pass("store.commit:after");
    // Before the answers, after which the process may end.
    watch::wake_watchers(dir);
    answers.into_iter().for_each(|answer| answer(commit.clone()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_job_that_fails_takes_no_other_of_its_group_with_it() {
        let dir = tempfile::tempdir().unwrap();
        let writer = StoreWriter::start(dir.path().into()).await.unwrap();
        let (release, gate) = mpsc::channel();
        let insert = |keys: &'static [i64]| {
            writer.write(move |db| {
                keys.iter().try_for_each(|key| {
                    db.execute("INSERT INTO events VALUES (?1, 0, '', '')", [key])
                        .map(drop)
                        .map_err(Error::from)
                })
            })
        };
        // The first job holds the thread until the others are queued.
        let hold = writer.write(move |_| Ok(gate.recv().is_ok()));
        let (_, first, clash, last, _) = tokio::join!(biased; hold, insert(&[1]), insert(&[2, 1]), insert(&[3]), async { release.send(()) });
        assert!(first.is_ok() && clash.is_err() && last.is_ok());
        let keys = writer.write(|db| {
            Ok(db.query_row("SELECT group_concat(key) FROM events", [], |row| row.get::<_, String>(0))?)
        });
        assert_eq!(keys.await.unwrap(), "1,3");
    }
}
