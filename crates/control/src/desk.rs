//! One task in memory: its board, its locks and what is running for it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use jiff::Timestamp;
use tenon_agent::config::Flag;
use tenon_agent::{Config, Environment};
use tenon_drivers::{Processes, Steering};
use tenon_host::tool::blocking;
use tenon_tasks::{Actor, Board, Change, IntegrationId, Launch, RunId, Seat, TaskId, refuse};
use tenon_types::{CancellationToken, Fault};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::agents::Seated;
use crate::hub::Hub;
use crate::schedule::{Job, Rest, Slot};
use crate::storage::Receipt;
use crate::{Result, lock};

const MAX_PARALLEL: usize = 8;
/// The fields that a task's flags can give.
pub(crate) const LAUNCH_FIELDS: [&str; 5] = ["model", "effort", "adapter", "endpoint", "credentialRef"];

pub(crate) struct Desk {
    pub id: TaskId,
    pub hub: Arc<Hub>,
    /// The board as it is stored, and a number that grows with every change to it or to `live`.
    snapshot: watch::Sender<(Arc<Board>, u64)>,
    writing: Arc<tokio::sync::Mutex<()>>,
    /// The queue for the integration workspace. It is taken before `main`.
    pub merging: tokio::sync::Mutex<()>,
    /// Held while the task's branch, or the main workspace's index and files, move.
    pub main: tokio::sync::Mutex<()>,
    /// The Leader's conversation, which stays open between its turns.
    pub leader: tokio::sync::Mutex<Option<Seated>>,
    pub live: Mutex<Live>,
    /// What its commits must not hold. It only grows.
    pub secrets: Arc<tenon_types::Secrets>,
}

/// What a Controller knows of a task beyond its records.
pub(crate) struct Live {
    pub jobs: HashMap<Slot, Job>,
    /// The seats that are in a turn.
    pub turns: HashMap<Seat, LiveTurn>,
    /// Those of the Leader's conversation, the only one that is open while its workspace is set up.
    pub processes: Option<Weak<dyn Processes>>,
    /// What the Leader is yet to be told of them and a setup.
    pub word_on_jobs: &'static str,
    pub integration: Option<(IntegrationId, CancellationToken)>,
    /// The lanes whose changes are being checked.
    pub weighing: Vec<RunId>,
    pub resting: Vec<Rest>,
    pub max_parallel: usize,
    /// The environment of the command that set a workflow going.
    pub release_env: Vec<(String, String)>,
    /// That of the user's command which last set agents to work. It holds their keys.
    pub environment: Option<Environment>,
    /// The projects whose secrets have been read since that command.
    pub secrets_read: BTreeSet<tenon_tasks::ProjectName>,
}

pub(crate) struct LiveTurn {
    pub steering: Option<Steering>,
    pub activity: String,
}

/// A change that is on its way to the disk.
#[derive(Default)]
#[must_use]
pub(crate) struct Storing(Option<JoinHandle<Result>>);

impl Storing {
    pub async fn done(self) -> Result {
        let Some(task) = self.0 else { return Ok(()) };
        task.await.unwrap_or_else(|error| refuse("internal_error", error.to_string(), "Please report this."))
    }
}

impl Desk {
    pub fn new(hub: &Arc<Hub>, board: Board) -> Arc<Self> {
        let (jobs, turns, processes, word_on_jobs, integration, resting, environment) = Default::default();
        let (writing, merging, main, leader, secrets) = Default::default();
        let live = Mutex::new(Live {
            jobs,
            turns,
            processes,
            word_on_jobs,
            integration,
            weighing: Vec::new(),
            release_env: Vec::new(),
            resting,
            max_parallel: MAX_PARALLEL,
            environment,
            secrets_read: BTreeSet::new(),
        });
        // A revision from an earlier Controller must not pass for one of this.
        let (id, revision) = (board.task().id, Timestamp::now().as_microsecond().unsigned_abs());
        let snapshot = watch::Sender::new((Arc::new(board), revision));
        Arc::new(Self { id, hub: Arc::clone(hub), snapshot, writing, merging, main, leader, live, secrets })
    }

    pub fn board(&self) -> Arc<Board> {
        Arc::clone(&self.snapshot.borrow().0)
    }

    /// Waits until the board and its revision are as wanted.
    pub async fn wait_for(&self, is_wanted: impl Fn(&Board, u64) -> bool) -> (Arc<Board>, u64) {
        let mut watcher = self.snapshot.subscribe();
        let _ = watcher.wait_for(|(board, revision)| is_wanted(board, *revision)).await;
        self.snapshot.borrow().clone()
    }

    /// Changes what is live, and tells those who watch.
    pub fn update_live<T>(&self, update: impl FnOnce(&mut Live) -> T) -> T {
        let value = update(&mut lock(&self.live));
        self.snapshot.send_modify(|(_, revision)| *revision += 1);
        self.hub.revision.send_modify(|revision| *revision += 1);
        value
    }

    /// What holds the task up without being in its records, since it could not be stored.
    pub fn obstacle(&self, board: &Board) -> Option<Fault> {
        lock(&self.live).resting.iter().find_map(|rest| rest.obstacle(board)).cloned()
    }

    /// A change that the Controller makes by itself.
    pub async fn record<T>(&self, transitions: impl FnOnce(&mut Board) -> Result<T>) -> Result<T> {
        self.change(Actor::Tenon, transitions).await
    }

    /// The same for a transition that cannot be refused.
    pub async fn note(&self, transition: impl FnOnce(&mut Board)) -> Result {
        self.record(|board| {
            transition(board);
            Ok(())
        })
        .await
    }

    pub async fn change<T>(&self, by: Actor, transitions: impl FnOnce(&mut Board) -> Result<T>) -> Result<T> {
        self.change_with_receipt(by, |board| Ok((transitions(board)?, None))).await
    }

    /// Runs transitions and stores all that they did, or nothing. It must be awaited to its end.
    pub async fn change_with_receipt<T>(
        &self,
        by: Actor,
        transitions: impl FnOnce(&mut Board) -> Result<(T, Option<Receipt>)>,
    ) -> Result<T> {
        let _in_order = self.writing.lock().await;
        let (change, (value, receipt)) = self.board().change(by, Timestamp::now(), transitions)?;
        self.store(change, receipt).await.map(|()| value)
    }

    /// The same as [`Self::record`], but the caller need not wait for the disk. Every later change does.
    pub async fn start_recording(
        self: &Arc<Self>,
        transitions: impl FnOnce(&mut Board) -> Result,
    ) -> Result<Storing> {
        let in_order = Arc::clone(&self.writing).lock_owned().await;
        let (desk, (change, ())) =
            (Arc::clone(self), self.board().change(Actor::Tenon, Timestamp::now(), transitions)?);
        Ok(Storing(change.is_real.then(|| {
            tokio::spawn(async move {
                let _in_order = in_order;
                desk.store(change, None).await
            })
        })))
    }

    async fn store(&self, change: Change, receipt: Option<Receipt>) -> Result {
        if change.is_real || receipt.is_some() {
            let (board, has_news) = (Arc::new(change.board.clone()), !change.bulletins.is_empty());
            self.hub.storage.commit(change, receipt).await?;
            self.snapshot.send_modify(|(stored, revision)| (*stored, *revision) = (board, *revision + 1));
            self.hub.revision.send_modify(|revision| *revision += 1);
            self.hub.signal.notify_one();
            if has_news {
                self.hub.published.notify_waiters();
            }
        }
        Ok(())
    }

    /// The configuration as it is now, with the task's flags.
    pub async fn config(&self) -> Result<Config> {
        let config =
            load_config(&self.hub, self.environment(), self.board().task().plan.launch.clone()).await?;
        lock(&self.live).max_parallel = max_parallel(&config);
        Ok(config)
    }

    pub fn environment(&self) -> Environment {
        lock(&self.live).environment.clone().unwrap_or_else(|| self.hub.environment.clone())
    }
}

pub(crate) fn max_parallel(config: &Config) -> usize {
    config.fields.max_parallel.map_or(MAX_PARALLEL, |limit| limit.get() as usize)
}

pub(crate) async fn load_config(hub: &Hub, environment: Environment, launch: Launch) -> Result<Config> {
    let (state_dir, tether) =
        (hub.state_dir.display().to_string(), hub.state_dir.join(crate::server::TETHER));
    blocking(move || {
        let given =
            LAUNCH_FIELDS.into_iter().filter_map(|field| Some((field, launch.fields.get(field)?.clone())));
        let flags = given.chain([("stateDir", state_dir)]).map(|(field, text)| Flag {
            field,
            name: format!("The task's {field}"),
            text,
        });
        let mut config =
            Config::load(environment, launch.config_file.as_deref(), &flags.collect::<Vec<_>>())?;
        config.tether = Some(tether);
        config.passed_env = launch.pass_env.into_iter().collect();
        Ok(config)
    })
    .await?
}
