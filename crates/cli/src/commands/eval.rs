//! `tenon eval`: a suite of cases on one or more models, as a table.

use std::fmt::Write as _;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use clap::{Arg, ArgAction};
use serde_json::json;
use tenon_agent::Confinement;
use tenon_agent::config::Flag;
use tenon_agent::eval::{
    Attempt, EvalFrontEnd, EvalModels, Evaluation, Exclusion, LeftOut, Options, Record, Report, Suite, Tally,
    Verdict,
};
use tenon_store::Store;
use tenon_types::{Fault, Observer, Place, Progress, Recorder, SessionId, async_trait, text};

use super::Consent;
use super::run::{is_trouble, show_trouble};
use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::{self, Format, Style};
use crate::signals::Signals;

const NOTES: &str = "\
A case is a folder with a project/ and a case.json: {\"prompt\": \"…\", \"check\": \"make test\"}. \
The check must fail on the untouched project, and pass after the model's turn with the tests put back.

Running a suite lets the model, and the suite's checks and recordings, write files and run commands in a \
temporary copy of each project, inside the sandbox. A suite itself can grant nothing.

Examples:
  tenon eval evals/starter --offline
  tenon eval evals/starter --model anthropic/NAME --model ollama/NAME --repeat 3";

/// Each attempt has one model, a folder of its own and no extensions.
const UNUSED: u32 = group::FALLBACKS | group::ROOT | group::CWD | group::MCP;
/// How much of the end of a failing check's output is shown.
const OUTPUT_LINES: usize = 8;

#[derive(clap::Args)]
#[command(after_help = NOTES, mut_arg("model", several_models))]
pub struct Args {
    /// The folder of cases
    suite: PathBuf,
    /// Only this case, or those with this in their names (repeatable)
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// Attempts for each case and model, up to 255
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU8,
    /// Attempts at once, up to 255
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroU8,
    /// Replay each case's recorded replies; needs no key or network
    #[arg(long, conflicts_with_all = ["model", "record"])]
    offline: bool,
    /// Save the replies of each attempt that passes as its case's recording; asks before replacing one
    #[arg(long)]
    record: bool,
    /// Leave each attempt's copy of the project on disk
    #[arg(long)]
    keep: bool,
    /// Let the model's commands and the checks use the network
    #[arg(long)]
    allow_network: bool,
    /// Run the model's and the suite's commands unconfined, for use inside a container
    #[arg(long)]
    no_sandbox: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    config: ConfigFlags<{ group::SESSION & !UNUSED }>,
}

fn several_models(flag: Arg) -> Arg {
    let help = "PROVIDER/NAME; repeat it, or use commas, to compare models";
    flag.action(ArgAction::Append).value_delimiter(',').alias("models").help(help)
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let suite = Suite::open(&args.suite, &args.case).map_err(Failure::misuse)?;
    let eval_models = eval_models(&args)?;
    let replace = if args.record { suite.recorded() } else { Vec::new() };
    let models: Vec<_> = eval_models.names().collect();
    let plan = json!({"cases": suite.cases, "models": models, "replaces": replace});
    let whom = if args.offline { "recorded replies".into() } else { models.join(", ") };
    let what = format!("{} on {}", out::count(suite.cases.len() as u64, "case"), whom);
    let loss = (!replace.is_empty()).then(|| text::line(&replace.join(", "), 500));
    let options = Options {
        network: args.allow_network,
        confinement: if args.no_sandbox { Confinement::None } else { Confinement::Sandbox },
        repeat: args.repeat,
        jobs: args.jobs,
        keep: args.keep,
        record: args.record.then_some(Record { replace }),
    };
    let evaluation = Evaluation::new(suite, eval_models, options).map_err(Failure::misuse)?;
    if args.consent.dry_run {
        let loss = loss.map(|cases| format!(", and replace the recordings of {cases}")).unwrap_or_default();
        format.print(&plan, |_| format!("Would run {what}{loss}."))?;
        return Ok(Exit::Success);
    }
    if let Some(cases) = loss {
        args.consent.given(format, &format!("Replace the recordings of {cases}")).await?;
    }
    let signals = Signals::watch()?;
    let store = Store::open(evaluation.state_dir()).await?;
    out::note(&[(Style::Dim, &format!("{what}. First each check must fail on its untouched project."))]);
    let printer = EvalPrinter { store, planned: 0.into(), finished: 0.into() };
    let report = evaluation.run(&printer, &signals.cancel).await;
    format.print(&report, describe)?;
    Ok(match report.all_passed() {
        true => Exit::Success,
        false if report.cancelled => signals.exit(),
        false => Exit::Failed,
    })
}

/// Each model is resolved as `run` would resolve it alone.
fn eval_models(args: &Args) -> Result<EvalModels, Failure> {
    let with_model = |model: &Flag| {
        let mut flags = args.config.clone();
        flags.fields.retain(|flag| flag.field != "model");
        flags.fields.push(model.clone());
        flags.load()
    };
    let further = args.config.repeated.iter().map(with_model).collect::<Result<_, _>>()?;
    let first = args.config.load()?;
    if args.offline {
        return EvalModels::recorded(first).map_err(Failure::misuse);
    }
    EvalModels::of(first, further, args.config.http).map_err(|fault| {
        if args.config.fields.iter().any(|flag| flag.field == "model") {
            return Failure::misuse(fault);
        }
        let usual = fault.hint.clone().unwrap_or_default();
        Failure::misuse(fault.hint(format!("{usual} To replay recorded replies, pass --offline.").trim()))
    })
}

struct EvalPrinter {
    store: Store,
    planned: AtomicUsize,
    finished: AtomicUsize,
}

#[async_trait]
impl EvalFrontEnd for EvalPrinter {
    async fn new_session(&self, place: &Place) -> Result<(SessionId, Arc<dyn Recorder>), Fault> {
        let log = self.store.create_session(place.clone()).await?;
        Ok((log.id().clone(), Arc::new(log)))
    }

    fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(TroublePrinter)
    }

    fn left_out(&self, LeftOut { case, verdict, reason }: &LeftOut) {
        let style = if *verdict == Exclusion::Skipped { Style::Warning } else { Style::Bad };
        out::note(&[(style, &out::name(verdict)), (Style::Plain, &format!(" {case}: {}", reason.message))]);
    }

    fn planned(&self, attempts: usize) {
        self.planned.store(attempts, Ordering::Relaxed);
    }

    fn finished(&self, attempt: &Attempt) {
        let done = self.finished.fetch_add(1, Ordering::Relaxed) + 1;
        let all = self.planned.load(Ordering::Relaxed);
        let style = match attempt.verdict {
            Verdict::Passed => Style::Good,
            Verdict::Failed => Style::Bad,
            Verdict::Error | Verdict::Cancelled => Style::Warning,
        };
        let reason = attempt.reason.as_ref().map(|fault| format!(": {}", fault.message)).unwrap_or_default();
        out::note(&[
            (Style::Dim, &format!("[{done}/{all}] ")),
            (style, &out::name(&attempt.verdict)),
            (Style::Plain, &format!(" {} ({})", attempt.case, attempt.model)),
            (Style::Dim, &reason),
        ]);
    }
}

struct TroublePrinter;

impl Observer for TroublePrinter {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        match progress {
            Progress::Warning(words) => out::warning(&words),
            other => show_trouble(other),
        }
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        is_trouble(progress)
    }
}

fn describe(report: &Report) -> String {
    let mut told = String::new();
    for LeftOut { case, verdict, reason } in &report.left_out {
        let _ = writeln!(told, "{}: {}\n  {reason}\n", text::line(case, 200), out::name(verdict));
    }
    told.extend(report.attempts.iter().filter_map(remarks));
    let groups = report.attempts.chunk_by(|a, b| a.case == b.case && a.model == b.model);
    let cases = groups.map(|group| row(&group[0].case, &Tally::of(&group[0].model, group)));
    let left_out = report.left_out.iter().map(|case| {
        let mut cells: [String; 8] = Default::default();
        cells[0] = case.case.clone();
        cells[2] = out::name(&case.verdict);
        cells
    });
    let head = ["CASE", "MODEL", "PASSED", "STEPS", "TOKENS IN", "TOKENS OUT", "COST", "TIME"];
    let totals = report.models.iter().map(|tally| row("total", tally));
    told += &out::listing(head, cases.chain(left_out).chain([Default::default()]).chain(totals));
    if report.cancelled {
        told += "\nCancelled: the table holds only what was begun.\n";
    } else if report.attempts.is_empty() {
        told += "\nNo case could be run.\n";
    }
    if report
        .attempts
        .iter()
        .any(|attempt| attempt.verdict != Verdict::Passed && attempt.session_id.is_some())
    {
        let _ = write!(
            told,
            "\nTo look into a session: tenon sessions show ID --state-dir {:?}",
            report.state_dir
        );
    }
    told
}

/// Attempts that were not graded are no part of the fraction.
fn row(case: &str, tally: &Tally) -> [String; 8] {
    let mut passed = format!("{}/{}", tally.passed, tally.passed + tally.failed);
    passed.extend((tally.errors > 0).then(|| format!(", {}", out::count(tally.errors, "error"))));
    passed.extend((tally.cancelled > 0).then(|| format!(", {} cancelled", tally.cancelled)));
    let tokens = |count: Option<u64>| count.map_or("-".into(), out::number);
    [
        case.into(),
        tally.model.clone(),
        passed,
        out::number(tally.steps),
        tokens(tally.usage.prompt_tokens()),
        tokens(tally.usage.output_tokens),
        tally.usage.cost.map_or("-".into(), |cost| format!("{cost:.4}")),
        format!("{:.1} s", tally.duration_ms / 1000.0),
    ]
}

/// What there is to say about an attempt beyond its figures.
fn remarks(attempt: &Attempt) -> Option<String> {
    let output: Vec<_> = attempt.check_output.iter().flat_map(|output| output.trim_end().lines()).collect();
    let output = output.iter().skip(output.len().saturating_sub(OUTPUT_LINES));
    let list = |what, paths: &[String]| {
        (!paths.is_empty()).then(|| format!("{what} before grading: {}", text::line(&paths.join(", "), 300)))
    };
    let lines = (attempt.reason.iter().map(Fault::to_string))
        .chain(output.map(|line| format!("| {}", text::head(line, 200))))
        .chain(list("Put back", &attempt.undone.restored))
        .chain(list("Removed", &attempt.undone.removed).filter(|_| attempt.verdict == Verdict::Failed))
        .chain(attempt.kept.iter().map(|path| format!("Kept in {}", path.display())))
        .chain(attempt.recorded.then(|| "Saved as the case's recording".into()));
    let lines: String = lines.map(|line| format!("  {line}\n")).collect();
    let session = attempt.session_id.as_ref().map(|id| format!(", session {id}")).unwrap_or_default();
    let case = text::line(&attempt.case, 200);
    let verdict = out::name(&attempt.verdict);
    (!lines.is_empty()).then(|| format!("{case} ({}): {verdict}{session}\n{lines}\n", attempt.model))
}
