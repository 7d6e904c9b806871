//! The Controller's process: its lock, its socket, and when it ends.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tenon_agent::Environment;
use tenon_drivers::{Driver, Drivers, ModelSource};
use tenon_host::tool::blocking;
use tenon_ops::protocol::{self, Answer, Connection, Greeting, REQUEST_LIMIT, Request, VERSION};
use tenon_ops::{CONTROLLER_RUNNING, Effect, stopped};
use tenon_store::Store;
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, Fault, layout};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::caller::Caller;
use crate::errors::warn_if_left;
use crate::schedule::Scheduler;
use crate::services::Services;
use crate::storage::Storage;
use crate::tasks::LoadedTasks;
use crate::{Result, lock};

/// How long it waits for the next command once there is nothing to do.
const LINGER: Duration = Duration::from_secs(5);
/// How long it waits for the processes of a killed Controller.
const LONGEST_DYING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    UntilIdle,
    UntilStopped,
}

/// One per state folder, by a lock that dies with the process.
pub struct Controller {
    tasks: Arc<LoadedTasks>,
    listener: UnixListener,
    lock: File,
}

impl Controller {
    /// Takes the lock and listens. `models` replaces the configured models.
    pub async fn start(
        state_dir: &Path,
        environment: Environment,
        models: Option<ModelSource>,
    ) -> Result<Self> {
        Self::with_driver(state_dir, environment, |store| Arc::new(Drivers::new(store, models))).await
    }

    /// The same, with every role's agent behind this driver.
    pub async fn with_driver(
        state_dir: &Path,
        environment: Environment,
        driver: impl FnOnce(Store) -> Arc<dyn Driver>,
    ) -> Result<Self> {
        let store = Store::open(state_dir).await?;
        let failed = |error: io::Error| {
            let message = format!("The Controller cannot use {}: {error}", state_dir.display());
            Fault::new(Code::CONTROLLER_UNAVAILABLE, message)
                .hint("Check the folder's permissions and free space.")
        };
        let open = |name| {
            let path = state_dir.join(name);
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path).map_err(failed)
        };
        let lock = open(layout::CONTROLLER_LOCK)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Fault::new(CONTROLLER_RUNNING, "A Controller is already running")
                .hint("`tenon controller stop` ends it."),
            TryLockError::Error(error) => failed(error),
        })?;
        // Each sandbox holds it. One of a killed Controller that hangs in the kernel must not hold up all tasks.
        let sandboxes = open(layout::SANDBOXES_LOCK)?;
        let ended = tokio::time::timeout(LONGEST_DYING, blocking(move || sandboxes.lock())).await;
        ended.or_warn("wait for the last Controller's sandboxes");
        crate::open_files::raise_limit();
        let storage = Storage(store.clone());
        let projects =
            storage.projects().await?.into_iter().map(|project| (project.name.clone(), Arc::new(project)));

        let services = Arc::new(Services {
            state_dir: state_dir.canonicalize().map_err(failed)?,
            program: std::env::current_exe().map_err(failed)?,
            driver: driver(store),
            projects: std::sync::Mutex::new(projects.collect()),
            registry: storage.last_task().await?.into(),
            // One from an earlier Controller must not pass for one of this.
            revision: tokio::sync::watch::Sender::new(jiff::Timestamp::now().as_microsecond().unsigned_abs()),
            environment,
            storage,
            signal: Default::default(),
            published: Default::default(),
            stopping: Default::default(),
            tokens: Default::default(),
            requests: Default::default(),
            repos: Default::default(),
        });
        let listener = listen(&services.state_dir).map_err(failed)?;
        let tasks = Arc::new(LoadedTasks { services, all: Default::default(), loading: Default::default() });
        Ok(Self { tasks, listener, lock })
    }

    /// Takes up the tasks that have work, and serves. Whatever runs when it is stopped goes on with the
    /// next Controller.
    pub async fn serve(self, lifetime: Lifetime, stop: &CancellationToken) {
        let Self { tasks, listener, lock: own_lock } = self;
        let services = &tasks.services;
        let mut scheduler = Scheduler::new(&tasks);
        let mut clients = JoinSet::new();
        clients.spawn(recover(Arc::clone(&tasks)));
        // Held until the end, since that is how those who asked for it learn of it.
        let mut stoppers = Vec::new();
        loop {
            let is_idle = scheduler.plan() && clients.is_empty() && lifetime == Lifetime::UntilIdle;
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                () = services.stopping.cancelled() => break,
                Some(served) = clients.join_next() => stoppers.extend(served.ok().flatten()),
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(clients.spawn(serve_connection(Arc::clone(&tasks), stream))),
                    Err(error) => protocol::after_failed_accept(&error).await,
                },
                () = scheduler.changed() => {}
                () = tokio::time::sleep(LINGER), if is_idle => break,
            }
        }
        // In this order, since a socket that refuses is taken for a dead Controller's.
        warn_if_left(fs::remove_file(services.state_dir.join(layout::CONTROLLER_SOCKET)));
        drop(listener);
        services.stopping.cancel();
        scheduler.finish().await;
        while let Some(served) = clients.join_next().await {
            stoppers.extend(served.ok().flatten());
        }
        let loaded = std::mem::take(&mut *lock(&tasks.all));
        for task in loaded.into_values() {
            task.close_leader().await;
        }
        services.storage.0.checkpoint().await;
        drop((own_lock, stoppers));
    }
}

fn listen(state_dir: &Path) -> io::Result<UnixListener> {
    let socket = state_dir.join(layout::CONTROLLER_SOCKET);
    // The lock is held, so a socket that is there is a dead Controller's.
    warn_if_left(fs::remove_file(&socket));
    warn_if_left(fs::remove_dir_all(state_dir.join(layout::ROLE_SOCKETS)));
    let (address, _folder) = protocol::address_of(&socket)?;
    let listener = UnixListener::bind(&address)?;
    fs::set_permissions(&address, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// A task that cannot be loaded is left for the command that names it, which then says why.
async fn recover(tasks: Arc<LoadedTasks>) -> Option<Connection> {
    let storage = &tasks.services.storage;
    for id in storage.busy_tasks().await.or_warn("find the tasks that have work").unwrap_or_default() {
        tasks.get(id).await.or_warn(&format!("load {id}"));
    }
    storage.forget_old_requests().await.or_warn("forget old requests");
    None
}

/// Answers one request. It gives the connection back if that asked the Controller to stop.
async fn serve_connection(tasks: Arc<LoadedTasks>, stream: UnixStream) -> Option<Connection> {
    stream.peer_cred().ok().filter(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid()))?;
    let services = &tasks.services;
    let mut connection = Connection::new(stream);
    connection.send(&Greeting { version: VERSION.into(), pid: std::process::id() }).await.ok()?;
    let call = match services.stopping.run_until_cancelled(connection.receive(REQUEST_LIMIT)).await?.ok()? {
        Request::Call(call) => call,
        Request::Stop => {
            services.stopping.cancel();
            return Some(connection);
        }
    };
    let only_reads = tenon_ops::spec(&call.path).is_ok_and(|spec| spec.effect == Effect::Read);
    // A change runs to its end, whether or not anyone waits for the answer.
    let answer: Answer = tokio::select! {
        answer = Caller::user(&tasks, *call) => answer,
        () = services.stopping.cancelled(), if only_reads => Err(stopped()),
        () = connection.closed(), if only_reads => return None,
    };
    let _ = tokio::time::timeout(LINGER * 6, connection.send(&answer)).await;
    None
}
