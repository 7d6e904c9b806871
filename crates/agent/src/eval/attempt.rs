//! One model's turn on one case, and its grade.

use std::sync::Arc;

use tenon_engine::{History, Outcome};
use tenon_host::tool::try_blocking;
use tenon_types::{CancellationToken, Code, Fault, Status, text};

use super::check::{Checked, timed_out};
use super::copy::ProjectCopy;
use super::eval_model::EvalModel;
use super::replies::ReplyRecorder;
use super::suite::Case;
use super::{Attempt, EvalFrontEnd, Evaluation, Verdict};
use crate::{Agent, Blueprint};

/// The ends of a turn that are the model's own doing. After any other error there is nothing to grade.
const OWN_ENDS: &[Code] = &[
    Code::COST_LIMIT_EXCEEDED,
    Code::EMPTY_REPLY,
    Code::MODEL_REFUSED,
    Code::NO_PROGRESS,
    Code::OUTPUT_LIMIT,
    Code::STEP_LIMIT_EXCEEDED,
    Code::TOKEN_LIMIT_EXCEEDED,
];
const OUTPUT_LIMIT: usize = 4096;

impl Evaluation {
    pub(super) async fn attempt(
        &self,
        case: &Arc<Case>,
        eval_model: &EvalModel,
        round: u8,
        front_end: &dyn EvalFrontEnd,
        cancel: &CancellationToken,
    ) -> Attempt {
        let mut attempt =
            Attempt { case: case.name.clone(), model: eval_model.name().into(), round, ..Attempt::default() };
        let graded = async {
            let copy = ProjectCopy::of(case).await?;
            let graded = self.play(&mut attempt, case, eval_model, &copy, front_end, cancel).await;
            match self.options.keep {
                true => attempt.kept = Some(copy.keep()),
                false => copy.remove().await,
            }
            graded
        };
        match graded.await {
            Ok(verdict) => attempt.verdict = verdict,
            Err(_) if cancel.is_cancelled() => attempt.verdict = Verdict::Cancelled,
            Err(fault) => (attempt.verdict, attempt.reason) = (Verdict::Error, Some(fault)),
        }
        attempt
    }

    /// Notes the facts in `attempt` as they become known.
    async fn play(
        &self,
        attempt: &mut Attempt,
        case: &Case,
        eval_model: &EvalModel,
        copy: &ProjectCopy,
        front_end: &dyn EvalFrontEnd,
        cancel: &CancellationToken,
    ) -> Result<Verdict, Fault> {
        let EvalModel { config, chain } = eval_model;
        let place = &copy.place;
        let mut blueprint = Blueprint::new(config, chain, place, &self.authority, Vec::new())?;
        blueprint.settings.budget.steps = blueprint.settings.budget.steps.min(case.max_steps);
        let model = match &case.recording {
            Some(recording) => recording.play(&place.root),
            None => chain.model(&self.eval_models.providers),
        };
        let (id, log) = front_end.new_session(place).await?;
        attempt.session_id = Some(id);
        let tap = ReplyRecorder::new(log);
        let mut agent =
            Agent::start(blueprint, model, tap.clone(), Some(front_end.observer()), History::default());
        let outcome = agent.turn(&case.prompt, cancel).await;
        agent.close().await;
        let Outcome { result, observations, .. } = outcome?;
        attempt.steps = result.steps;
        attempt.usage = result.usage;
        attempt.duration_ms = observations.duration_ms;
        let stopped = match result.error {
            _ if result.status == Status::Cancelled => return Ok(Verdict::Cancelled),
            Some(fault) if !OWN_ENDS.contains(&fault.code) => return Err(fault),
            // Its hint is for a session that can go on.
            stopped => stopped.map(|fault| Fault { hint: None, ..fault }),
        };
        attempt.undone = copy.restore().await?;
        let failure = match self.check(case, &case.check, place, cancel).await? {
            Checked::Passed => None,
            Checked::TimedOut => Some(timed_out(case)),
            Checked::Failed(result) => {
                attempt.check_output =
                    Some(text::clip(&result.text, OUTPUT_LIMIT, "Use --keep to run it.").into());
                result.error.map(|fault| format!("The check fails: {}", fault.message))
            }
        };
        if let Some(failure) = failure {
            attempt.reason = stopped.or(Some(Fault::new(Code::CHECK_FAILED, failure)));
            return Ok(Verdict::Failed);
        }
        if let Some(record) = &self.options.record {
            let recording = tap.take(eval_model.name(), &place.root);
            let folder = case.folder.clone();
            let replace = record.replace.contains(&case.name);
            try_blocking(move || recording.save(&folder, replace)).await.map_err(|fault| Fault {
                message: format!("It passed, but its replies were not saved: {}", fault.message),
                ..fault
            })?;
            attempt.recorded = true;
        }
        Ok(Verdict::Passed)
    }
}
