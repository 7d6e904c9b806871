//! Running a suite of cases on models, and grading what they leave behind.
//!
//! First each case is vetted: its check must fail on an untouched copy of its project. Then each model
//! gets one turn in a fresh copy, the protected files are put back, and the check alone decides.

mod attempt;
mod check;
mod copy;
mod eval_model;
mod project;
mod replies;
mod report;
mod suite;

use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use eval_model::EvalModels;
use futures_util::{StreamExt, stream};
pub use report::{Attempt, Exclusion, LeftOut, Report, Tally, Undone, Verdict};
use serde::de::DeserializeOwned;
pub use suite::Suite;
use tenon_host::tool::try_blocking;
use tenon_types::{CancellationToken, Code, Fault, Grant, Observer, Place, Recorder, SessionId, async_trait};

use self::copy::ProjectCopy;
use self::suite::Case;
use crate::config::file;
use crate::{Authority, Blueprint, Confinement};

const INVALID_CASE: Code = Code::new("invalid_case");

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(INVALID_CASE, message)
}

/// A case's file, or `None` if there is none.
fn read_json<T: DeserializeOwned>(path: &Path, limit: u64, example: &str) -> Result<Option<T>, Fault> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(invalid(format!("{} is not a regular file", path.display()))
            .hint("Put the file itself there, not a link to it."));
    }
    let read = || file::read_up_to(path, limit)?.map(|text| file::parse_as(path, &text, example)).transpose();
    read().map_err(|fault| Fault { code: INVALID_CASE, ..fault })
}

/// What the user chooses. Beyond this, a model may write and run commands in its copy, and no more.
pub struct Options {
    pub network: bool,
    pub confinement: Confinement,
    /// Attempts for each case and model.
    pub repeat: NonZeroU8,
    /// Attempts at once.
    pub jobs: NonZeroU8,
    /// Leaves each attempt's copy on disk.
    pub keep: bool,
    pub record: Option<Record>,
}

/// Saves the replies of attempts that pass.
pub struct Record {
    /// The cases whose recordings the user has agreed to lose.
    pub replace: Vec<String>,
}

/// Whoever runs an evaluation: it stores the sessions, and is told of progress.
#[async_trait]
pub trait EvalFrontEnd: Sync {
    async fn new_session(&self, place: &Place) -> Result<(SessionId, Arc<dyn Recorder>), Fault>;

    fn observer(&self) -> Arc<dyn Observer>;

    fn left_out(&self, case: &LeftOut);

    /// Every case has been vetted.
    fn planned(&self, attempts: usize);

    fn finished(&self, attempt: &Attempt);
}

pub struct Evaluation {
    suite: Suite,
    eval_models: EvalModels,
    authority: Authority,
    options: Options,
}

impl Evaluation {
    /// Starts and stores nothing. An error is one of the arguments or the configuration.
    pub fn new(suite: Suite, mut eval_models: EvalModels, options: Options) -> Result<Self, Fault> {
        let temporary = crate::config::folder("The temporary folder", &std::env::temp_dir())?;
        if temporary.starts_with(&suite.folder) {
            return Err(crate::config::invalid(format!("{} lies in the suite", temporary.display()))
                .hint("Set TMPDIR to a folder outside it."));
        }
        if options.record.is_some() && (eval_models.models.len() > 1 || options.repeat.get() > 1) {
            return Err(crate::config::invalid("A case has one recording, so --record takes one attempt")
                .hint("Name one model, and leave out --repeat."));
        }
        eval_models.hide(&suite.folder);
        let grants =
            [Grant::Write, Grant::Command].into_iter().chain(options.network.then_some(Grant::Network));
        let authority =
            Authority { grants: grants.collect(), confinement: options.confinement, ..Authority::default() };
        // What would refuse every attempt, such as the lack of a sandbox, is said once and now.
        let nowhere = temporary.join("tenon-eval-nowhere");
        let place = Place { root: nowhere.clone(), cwd: nowhere };
        for eval_model in &eval_models.models {
            Blueprint::new(&eval_model.config, &eval_model.chain, &place, &authority, Vec::new())?;
        }
        Ok(Self { suite, eval_models, authority, options })
    }

    /// Where the sessions belong: apart from the user's own, which they would crowd out.
    pub fn state_dir(&self) -> &Path {
        self.eval_models.first().config.state_dir()
    }

    /// After a cancellation, the report holds what was begun.
    pub async fn run(&self, front_end: &dyn EvalFrontEnd, cancel: &CancellationToken) -> Report {
        let jobs = usize::from(self.options.jobs.get());
        let go_on = |_: &_| !cancel.is_cancelled();
        let mut cases = Vec::new();
        let mut left_out = Vec::new();
        let mut vetted = stream::iter(self.suite.cases.iter().take_while(go_on))
            .map(|name| async move { (name, self.vet(name, cancel).await) })
            .buffered(jobs);
        while let Some((name, found)) = vetted.next().await {
            match found {
                Ok(case) => cases.push(case),
                Err(_) if cancel.is_cancelled() => {}
                Err((verdict, reason)) => {
                    let case = LeftOut { case: name.clone(), verdict, reason };
                    front_end.left_out(&case);
                    left_out.push(case);
                }
            }
        }
        let models = &self.eval_models.models;
        let repeat = self.options.repeat.get();
        front_end.planned(cases.len() * models.len() * usize::from(repeat));
        let pairs = cases.iter().flat_map(|case| models.iter().map(move |eval_model| (case, eval_model)));
        let plan =
            pairs.flat_map(|(case, eval_model)| (1..=repeat).map(move |round| (case, eval_model, round)));
        let mut attempts: Vec<_> = stream::iter(plan.enumerate().take_while(|_| !cancel.is_cancelled()))
            .map(|(position, (case, eval_model, round))| async move {
                let attempt = self.attempt(case, eval_model, round, front_end, cancel).await;
                front_end.finished(&attempt);
                (position, attempt)
            })
            .buffer_unordered(jobs)
            .collect()
            .await;
        attempts.sort_by_key(|(position, _)| *position);
        let attempts: Vec<_> = attempts.into_iter().map(|(_, attempt)| attempt).collect();
        let total = |model| Tally::of(model, attempts.iter().filter(|attempt| attempt.model == model));
        Report {
            suite: self.suite.folder.clone(),
            state_dir: self.state_dir().into(),
            cancelled: cancel.is_cancelled(),
            models: self.eval_models.names().map(total).collect(),
            attempts,
            left_out,
        }
    }

    /// Reads a case, and makes sure that it can tell a solution from doing nothing.
    async fn vet(&self, name: &str, cancel: &CancellationToken) -> Result<Arc<Case>, (Exclusion, Fault)> {
        let folder = self.suite.folder.join(name);
        let offline = self.eval_models.offline;
        let unfit = |fault| (Exclusion::Invalid, fault);
        let case = Arc::new(try_blocking(move || Case::read(folder, offline)).await.map_err(unfit)?);
        if offline && case.recording.is_none() {
            let fault = Fault::new(Code::new("no_recording"), format!("It has no {}", replies::FILE));
            return Err((Exclusion::Skipped, fault.hint("Make one with --record.")));
        }
        let copy = ProjectCopy::of(&case).await.map_err(unfit)?;
        let fails = self.fails_untouched(&case, &copy.place, cancel).await;
        copy.remove().await;
        fails.map(|()| case)
    }
}

/// Says at which path input or output failed.
fn at(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Fault {
    move |error| {
        Fault::new(Code::IO_ERROR, format!("{}: {error}", path.into().display()))
            .hint("Check the path, its permissions and the free space.")
    }
}
