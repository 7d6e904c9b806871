//! The host's side of checkpoints: it runs each effect between two looks at the tree.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tenon_types::{
    CancellationToken, Code, Fault, Material, Observer, Progress, SessionId, ToolResult, TurnId,
};
use tokio::task::JoinSet;

use super::area::Area;
use super::node::{SECOND, TICK, now};
use super::recording::{Owner, Recording};
use super::slot::Marker;
use super::{Error, notice};
use crate::tool::blocking;
use crate::{Scope, lock};

/// How often a running effect says that Tenon is still alive. It bounds the time of a crash.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// Learns which files a turn changes and, once it has a session, keeps what undo needs.
pub struct Tracker {
    scope: Arc<Scope>,
    owner: OnceLock<Arc<Owner>>,
    observer: OnceLock<Arc<dyn Observer>>,
    turn: Mutex<Turn>,
    /// From the turn's first effect on. Effects run one at a time, and each takes it out meanwhile.
    recording: Mutex<Option<Box<Recording>>>,
    warned: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Turn {
    id: Option<TurnId>,
    changed: BTreeSet<PathBuf>,
    is_told_of_undos: bool,
    /// The heartbeat between two effects, while a background job runs.
    pulse: JoinSet<Infallible>,
}

impl Tracker {
    pub(crate) fn new(scope: Arc<Scope>) -> Self {
        let (owner, observer, turn, recording, warned) = Default::default();
        Self { scope, owner, observer, turn, recording, warned }
    }

    /// From now on, each turn that has an effect can be undone.
    pub fn keep_for(&self, state_dir: &Path, session: &SessionId) {
        self.owner.get_or_init(|| Owner { state_dir: state_dir.into(), session: session.clone() }.into());
    }

    /// Who is warned, before a turn's first effect, of what undo will not cover. It must not block.
    pub fn report_to(&self, observer: Arc<dyn Observer>) {
        self.observer.get_or_init(|| observer);
    }

    pub(crate) fn begin_turn(&self, id: &TurnId) {
        lock(&self.turn).id = Some(id.clone());
    }

    /// Notices that the turn's background jobs have ended. Before a turn's first step, it gives what the
    /// user has undone and redone.
    pub(crate) async fn before_step(&self, is_busy: impl Fn() -> bool) -> Option<Material> {
        let ended = lock(&self.recording).take_if(|recording| recording.lingers && !is_busy());
        if let Some(recording) = ended {
            self.put_back(self.advance(recording, Recording::after_jobs).await);
        }
        let is_told = std::mem::replace(&mut lock(&self.turn).is_told_of_undos, true);
        let owner = self.owner.get().filter(|_| !is_told)?.clone();
        // Damaged checkpoints are reported at the first effect.
        let mut material = blocking(move || notice::material(&owner)).await.ok()?.ok()??;
        self.scope.secrets.mask_in_place(&mut material.text);
        Some(material)
    }

    /// Runs a file tool's change of `path`.
    pub(crate) async fn file(
        &self,
        path: &Path,
        cancel: &CancellationToken,
        change: impl Future<Output = ToolResult>,
    ) -> ToolResult {
        let result = match self.owner.get() {
            Some(_) => self.recorded(path.into(), cancel, change).await.unwrap_or_else(ToolResult::from),
            None => change.await,
        };
        if result.error.is_none() {
            lock(&self.turn).changed.insert(path.into());
        }
        result
    }

    async fn recorded(
        &self,
        path: PathBuf,
        cancel: &CancellationToken,
        change: impl Future<Output = ToolResult>,
    ) -> Result<ToolResult, Fault> {
        let recording = self.take(cancel).await?;
        let (recording, pending) =
            self.advance(recording, move |it| it.before_file(&path)).await.map_err(not_run)?;
        let result = beating(recording.marker().cloned(), change).await;
        let took_effect = result.error.as_ref().is_none_or(|fault| fault.code == Code::UNKNOWN_OUTCOME);
        self.put_back(self.advance(recording, move |it| it.after_file(pending, took_effect)).await);
        Ok(result)
    }

    /// Runs a command that may write. `is_busy` says whether any process of the session is running.
    pub(crate) async fn command(
        &self,
        cancel: &CancellationToken,
        command: impl Future<Output = ToolResult>,
        is_busy: impl Fn() -> bool,
    ) -> ToolResult {
        let ready = async {
            match self.take(cancel).await? {
                recording if recording.is_quiet() => Ok(recording),
                recording => Ok(self.advance(recording, Recording::before_command).await.map_err(not_run)?.0),
            }
        };
        let ready: Result<_, Fault> = ready.await;
        let mut recording = match ready {
            Ok(recording) => recording,
            Err(fault) => return fault.into(),
        };
        // A server from an earlier turn does not make all that the user saves in this one the turn's.
        let (start, was_busy) = (now() - TICK, is_busy());
        let result = beating(recording.marker().cloned(), command).await;
        let is_job = result.output.as_ref().is_some_and(|output| output.contains_key("id"));
        recording.spans.push(start..now());
        recording.lingers = is_busy() && (recording.lingers || is_job || !was_busy);
        self.put_back(match recording.is_quiet() {
            true => Ok((recording, ())),
            false => self.advance(recording, Recording::after_command).await,
        });
        result
    }

    /// Ends the turn, and gives the files that it changed, sorted.
    pub(crate) async fn finish_turn(&self) -> Vec<PathBuf> {
        let recording = lock(&self.recording).take();
        if let Some(recording) = recording {
            match self.advance(recording, Recording::finish).await {
                Ok((recording, ())) => {
                    lock(&self.turn).changed.extend(recording.changed_files().cloned());
                    let _ = blocking(move || recording.close()).await;
                }
                Err(fault) => self.warn(fault.to_string()),
            }
        }
        std::mem::take(&mut *lock(&self.turn)).changed.into_iter().collect()
    }

    /// The turn's recording, which its first effect starts.
    async fn take(&self, cancel: &CancellationToken) -> Result<Box<Recording>, Fault> {
        if let Some(recording) = lock(&self.recording).take() {
            return Ok(recording);
        }
        let (area, owner, cancel) = (Area::of(&self.scope), self.owner.get().cloned(), cancel.clone());
        let id = lock(&self.turn).id.get_or_insert_with(TurnId::random).clone();
        let start = move || Recording::start(area, owner.as_deref().map(|owner| (owner, &id)), &cancel);
        let mut recording = blocking(start).await?.map_err(|error| not_run(self.explain(error)))?;
        recording.warnings.drain(..).for_each(|warning| self.warn(warning));
        Ok(recording.into())
    }

    /// Does blocking work on a recording. One that fails is dropped, and is later closed like one in
    /// which Tenon died.
    async fn advance<T: Send + 'static>(
        &self,
        mut recording: Box<Recording>,
        work: impl FnOnce(&mut Recording) -> Result<T, Error> + Send + 'static,
    ) -> Result<(Box<Recording>, T), Fault> {
        let (done, mut recording) = blocking(move || (work(&mut recording), recording)).await?;
        recording.warnings.drain(..).for_each(|warning| self.warn(warning));
        match done {
            Ok(value) => Ok((recording, value)),
            Err(error) => {
                lock(&self.turn).changed.extend(recording.changed_files().cloned());
                let _ = blocking(move || recording.close()).await;
                Err(self.explain(error))
            }
        }
    }

    fn put_back(&self, advanced: Result<(Box<Recording>, ()), Fault>) {
        match advanced {
            Ok((recording, ())) => {
                let pulse = &mut lock(&self.turn).pulse;
                *pulse = JoinSet::new();
                match recording.marker() {
                    Some(marker) if recording.lingers => drop(pulse.spawn(beat(Some(marker.clone())))),
                    marker => marker.iter().for_each(|marker| marker.mark(None)),
                }
                *lock(&self.recording) = Some(recording);
            }
            Err(fault) => self.warn(fault.to_string()),
        }
    }

    fn explain(&self, error: Error) -> Fault {
        error.into_fault(self.owner.get().map_or(&self.scope.root, |owner| &owner.state_dir))
    }

    fn warn(&self, mut warning: String) {
        self.scope.secrets.mask_in_place(&mut warning);
        if let Some(observer) = self.observer.get()
            && lock(&self.warned).insert(warning.clone())
        {
            let _ = observer.observe(Progress::Warning(warning));
        }
    }
}

/// Keeps saying that an effect may be running. It never ends.
async fn beat(marker: Option<Arc<Marker>>) -> Infallible {
    let Some(marker) = marker else { return std::future::pending().await };
    loop {
        marker.mark(Some(now() + SECOND));
        tokio::time::sleep(HEARTBEAT).await;
    }
}

async fn beating(marker: Option<Arc<Marker>>, effect: impl Future<Output = ToolResult>) -> ToolResult {
    tokio::select! {
        biased;
        never = beat(marker) => match never {},
        result = effect => result,
    }
}

fn not_run(fault: Fault) -> Fault {
    Fault { message: format!("Not run: {}", fault.message), ..fault }
}
