//! The host's side of checkpoints: it runs each effect so that what it changes is recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tenon_types::{
    CancellationToken, Code, Fault, Material, Observer, Progress, SessionId, ToolResult, TurnId,
};
use tokio::task::JoinSet;

use super::area::Area;
use super::comparison::Comparison;
use super::node::{Gap, SECOND, TICK, now};
use super::recording::{Owner, Recording};
use super::slot::Marker;
use super::witness::{Occasion, Witness};
use super::{Error, list, notice};
use crate::tool::blocking;
use crate::{Scope, lock};

/// How often an unseen effect says that Tenon is still alive. It bounds the time of a crash.
const HEARTBEAT: Duration = Duration::from_millis(500);
const MOST_NAMED: usize = 10;

/// Whether the witness hears what an effect writes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sight {
    Witnessed,
    Unseen,
}

/// Learns which files a turn changes and, once it has a session, keeps what undo needs.
pub struct Tracker {
    scope: Arc<Scope>,
    owner: OnceLock<Arc<Owner>>,
    observer: OnceLock<Arc<dyn Observer>>,
    witness: Arc<Witness>,
    turn: Mutex<Turn>,
    /// From the turn's first effect on. Effects run one at a time, and each takes it out meanwhile.
    recording: Mutex<Option<Box<Recording>>>,
    warned: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Turn {
    id: Option<TurnId>,
    changed: Vec<PathBuf>,
    is_told_of_undos: bool,
    /// The heartbeat between two effects, while a background job runs.
    pulse: JoinSet<Infallible>,
}

impl Tracker {
    pub(crate) fn new(scope: Arc<Scope>) -> Self {
        let (owner, observer, turn, recording, warned) = Default::default();
        Self { scope, owner, observer, witness: Witness::new(), turn, recording, warned }
    }

    /// For the session's sandboxes.
    pub(crate) fn witness(&self) -> Arc<dyn tenon_sandbox::Witness> {
        self.witness.clone()
    }

    /// Says of a path and its content whether this turn made the file and left it so.
    pub(crate) fn made_in_turn(&self) -> impl Fn(&Path, &[u8]) -> bool + use<> {
        let witness = self.witness.clone();
        move |path, content| witness.saw_made(path, content)
    }

    /// From now on, each turn that has an effect can be undone.
    pub fn keep_for(&self, state_dir: &Path, session: &SessionId) {
        self.owner.get_or_init(|| Owner { state_dir: state_dir.into(), session: session.clone() }.into());
    }

    /// Who is warned of what undo cannot bring back. It must not block.
    pub fn report_to(&self, observer: Arc<dyn Observer>) {
        self.observer.get_or_init(|| observer);
    }

    pub(crate) fn begin_turn(&self, id: &TurnId) {
        lock(&self.turn).id = Some(id.clone());
    }

    /// Notices that the turn's background jobs have ended. Before a turn's first step, it gives what the
    /// user has undone and redone.
    pub(crate) async fn before_step(&self, is_busy: impl Fn() -> bool) -> Option<Material> {
        let ended = lock(&self.recording).take_if(|recording| lingers(recording) && !is_busy());
        if let Some(recording) = ended {
            self.put_back(self.advance(recording, |it| it.compare(Comparison::after_jobs)).await);
        }
        let is_told = std::mem::replace(&mut lock(&self.turn).is_told_of_undos, true);
        let owner = self.owner.get().filter(|_| !is_told)?.clone();
        // Damaged checkpoints are reported at the first effect.
        let mut material = blocking(move || notice::material(&owner)).await.ok()?.ok()??;
        self.scope.secrets.mask_in_place(&mut material.text);
        Some(material)
    }

    /// Runs a file tool's change of `paths`. `is_busy` says whether any process of the session is running.
    pub(crate) async fn files(
        &self,
        paths: Vec<PathBuf>,
        cancel: &CancellationToken,
        change: impl Future<Output = ToolResult>,
        is_busy: impl Fn() -> bool,
    ) -> ToolResult {
        let result = match self.owner.get() {
            Some(_) => {
                self.recorded(paths.clone(), cancel, change, is_busy()).await.unwrap_or_else(ToolResult::from)
            }
            None => change.await,
        };
        if result.error.is_none() {
            lock(&self.turn).changed.extend(paths);
        }
        result
    }

    async fn recorded(
        &self,
        paths: Vec<PathBuf>,
        cancel: &CancellationToken,
        change: impl Future<Output = ToolResult>,
        is_busy: bool,
    ) -> Result<ToolResult, Fault> {
        let recording = self.take(cancel, is_busy).await?;
        let (recording, paths) =
            self.advance(recording, move |it| it.before_files(&paths)).await.map_err(not_run)?;
        let result = change.await;
        let took_effect = result.error.as_ref().is_none_or(|fault| fault.code == Code::UNKNOWN_OUTCOME);
        self.put_back(self.advance(recording, move |it| it.after_files(&paths, took_effect)).await);
        Ok(self.with_losses(result))
    }

    /// Runs any other effect that may write. `is_busy` says whether any process of that kind is running.
    pub(crate) async fn effect(
        &self,
        sight: Sight,
        cancel: &CancellationToken,
        effect: impl Future<Output = ToolResult>,
        is_busy: impl Fn(Sight) -> bool,
    ) -> ToolResult {
        let recorded = async {
            let recording = self.take(cancel, is_busy(Sight::Witnessed)).await?;
            let is_busy = || is_busy(sight);
            match sight {
                Sight::Witnessed => Ok(self.witnessed(recording, effect, is_busy).await),
                Sight::Unseen => self.compared(recording, cancel, effect, is_busy).await,
            }
        };
        recorded.await.unwrap_or_else(ToolResult::from)
    }

    async fn witnessed(
        &self,
        recording: Box<Recording>,
        command: impl Future<Output = ToolResult>,
        is_busy: impl Fn() -> bool,
    ) -> ToolResult {
        let result = command.await;
        let is_busy = is_busy();
        if self.witness.is_quiet() {
            self.put_back(Ok((recording, ())));
            return result;
        }
        self.put_back(self.advance(recording, move |it| it.after_command(is_busy)).await);
        self.with_losses(result)
    }

    async fn compared(
        &self,
        mut recording: Box<Recording>,
        cancel: &CancellationToken,
        effect: impl Future<Output = ToolResult>,
        is_busy: impl Fn() -> bool,
    ) -> Result<ToolResult, Fault> {
        let is_quiet =
            |recording: &Recording| recording.comparison.as_ref().is_some_and(Comparison::is_quiet);
        if !is_quiet(&recording) {
            let cancel = cancel.clone();
            recording =
                self.advance(recording, move |it| it.before_unseen(&cancel)).await.map_err(not_run)?.0;
        }
        // A server from an earlier turn does not make all that the user saves in this one the turn's.
        let start = now() - TICK;
        let was_busy = is_busy();
        let result = beating(recording.marker().cloned(), effect).await;
        if let Some(comparison) = &mut recording.comparison {
            let is_job = result.output.as_ref().is_some_and(|output| output.contains_key("id"));
            comparison.spans.push(start..now());
            comparison.lingers = is_busy() && (comparison.lingers || is_job || !was_busy);
        }
        self.put_back(match is_quiet(&recording) {
            true => Ok((recording, ())),
            false => self.advance(recording, |it| it.compare(Comparison::after_effect)).await,
        });
        Ok(result)
    }

    /// Tells the user and the model what has just been lost for good, and why a write was refused.
    fn with_losses(&self, mut result: ToolResult) -> ToolResult {
        let mut losses = BTreeMap::<_, Vec<_>>::new();
        for (path, why) in self.witness.take_losses() {
            // An installer removes its folder, and makes it anew.
            if why != Gap::Built || is_emptied(&path) {
                losses.entry(why).or_default().push(path);
            }
        }
        let losses = losses.iter().map(|(why, paths)| {
            let paths = paths.iter().map(|path| path.strip_prefix(&self.scope.root).unwrap_or(path));
            format!("Undo cannot bring back {}: {}.", list(paths, MOST_NAMED), why.words())
        });
        let failure = self.witness.take_failure().map(|error| self.explain(error).to_string());
        for sentence in losses.chain(failure) {
            result.text += &format!("\n[{sentence}]");
            self.warn(sentence);
        }
        result
    }

    /// Ends the turn, and gives the files that it changed, sorted.
    pub(crate) async fn finish_turn(&self, is_busy: bool) -> Vec<PathBuf> {
        let recording = lock(&self.recording).take();
        if let Some(recording) = recording {
            match self.advance(recording, move |it| it.finish(is_busy)).await {
                Ok((recording, ())) => self.close(recording).await,
                Err(fault) => self.warn(fault.to_string()),
            }
        }
        let mut changed = std::mem::take(&mut *lock(&self.turn)).changed;
        changed.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        changed.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
        changed
    }

    /// Records the last writes of the session's processes, which have all ended.
    pub(crate) async fn end(&self) {
        let witness = self.witness.clone();
        if !witness.is_quiet()
            && let Ok(Err(error)) =
                blocking(move || witness.close(Occasion::Command { is_busy: false })).await
        {
            self.warn(self.explain(error).to_string());
        }
    }

    /// The turn's recording, which its first effect starts.
    async fn take(&self, cancel: &CancellationToken, is_busy: bool) -> Result<Box<Recording>, Fault> {
        self.witness.next_effect();
        if let Some(recording) = lock(&self.recording).take() {
            return Ok(recording);
        }
        let area = Area::of(&self.scope);
        let owner = self.owner.get().cloned();
        let cancel = cancel.clone();
        let id = lock(&self.turn).id.get_or_insert_with(TurnId::random).clone();
        let witness = self.witness.clone();
        let start = move || {
            Recording::start(area, owner.as_deref().map(|owner| (owner, &id)), witness, is_busy, &cancel)
        };
        Ok(blocking(start).await?.map_err(|error| not_run(self.explain(error)))?.into())
    }

    async fn close(&self, recording: Box<Recording>) {
        let changed = blocking(move || recording.close()).await.unwrap_or_default();
        lock(&self.turn).changed.extend(changed);
    }

    /// Does blocking work on a recording. One that fails is dropped, and is later closed like one in
    /// which Tenon died.
    async fn advance<T: Send + 'static>(
        &self,
        mut recording: Box<Recording>,
        work: impl FnOnce(&mut Recording) -> Result<T, Error> + Send + 'static,
    ) -> Result<(Box<Recording>, T), Fault> {
        let (done, mut recording) = blocking(move || (work(&mut recording), recording)).await?;
        recording
            .comparison
            .iter_mut()
            .flat_map(|it| it.warnings.drain(..))
            .for_each(|warning| self.warn(warning));
        match done {
            Ok(value) => Ok((recording, value)),
            Err(error) => {
                self.close(recording).await;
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
                    Some(marker) if lingers(&recording) => drop(pulse.spawn(beat(Some(marker.clone())))),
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

/// Whether a folder is gone, or holds only what `rm *` leaves.
fn is_emptied(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.all(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))
}

fn lingers(recording: &Recording) -> bool {
    recording.comparison.as_ref().is_some_and(|comparison| comparison.lingers)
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
