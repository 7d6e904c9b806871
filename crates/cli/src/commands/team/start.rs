//! `tenon task start`: the operation, with what a person needs before and after it.

use clap::builder::ArgPredicate;
use clap::{Args as _, Command};
use tenon_agent::config::NO_MODEL;
use tenon_agent::{Config, PlainHttp};
use tenon_ops::{Client, ProjectSuggest, TaskPause, TaskShow, TaskStart, TaskView};
use tenon_tasks::Recipe;
use tenon_types::{Code, Fault};

use super::follow::{self, Follower};
use super::text::{self, task};
use super::{goal, refusal};
use crate::commands::setup;
use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, StoreFlags};
use crate::out::{self, Format, Style};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// Leave it running, instead of following it
    #[arg(long, short)]
    detach: bool,
    /// Use the proposed checks and setup command without asking
    #[arg(long, short)]
    yes: bool,
    /// Take the goal from this issue of the repository, through gh; GOAL adds your own words
    #[arg(long, value_name = "N")]
    issue: Option<u64>,
}

pub fn arguments(start: Command) -> Command {
    Args::augment_args(start).mut_arg("goal", |goal| {
        goal.required(false)
            .required_unless_present("issue")
            .default_value_if("issue", ArgPredicate::IsPresent, "")
            .help("What is to be achieved, or - to read that from standard input; it becomes the Brief")
    })
}

pub struct StartCommand<'a> {
    pub client: &'a Client,
    pub config: &'a Config,
    pub flags: &'a StoreFlags,
    pub request_id: Option<&'a str>,
    pub format: Format,
}

impl StartCommand<'_> {
    pub async fn execute(&self, mut input: TaskStart, args: Args) -> Result<Exit, Failure> {
        let Self { client, format, .. } = *self;
        goal::complete(&mut input, args.issue).await?;
        self.propose(&mut input, args.yes).await?;
        let (view, signals) = self.create(&input).await?;
        let id = view.task.id;
        if (args.detach || input.options.manual) && !signals.cancel.is_cancelled() {
            warn_of_changes_left_out(&view);
            format.print(&view, |view| {
                text::paragraphs([task::headline(view) + "\n" + &task::opening(view), task::next(view)])
            })?;
            return Ok(Exit::Success);
        }
        announce(&view, format);
        let watch = Follower { client, format, keys: "Ctrl-C pauses" };
        let seen = view.task.events;
        let view = watch.until_user_is_needed(view, seen, &signals.cancel).await?;
        if !signals.cancel.is_cancelled() {
            return follow::conclude(&view, format);
        }
        let view = match client.call(&TaskPause { task: id }, None).await {
            Ok(paused) => paused,
            // It may have ended meanwhile, or be a draft, whose Leader only reads.
            Err(fault) => {
                let shown = client.call(&TaskShow { task: id }, None).await;
                shown.ok().filter(|view| view.task.require_started().is_err()).ok_or(fault)?
            }
        };
        follow::conclude(&view, format).map(|_| signals.exit())
    }

    /// Fills in checks and a setup command from the manifests, if the user agrees to them.
    async fn propose(&self, input: &mut TaskStart, yes: bool) -> Result<(), Failure> {
        let settings = &mut input.options.settings;
        if !settings.check.is_empty() || settings.setup.is_some() {
            return Ok(());
        }
        let query = ProjectSuggest { path: input.path.clone().unwrap_or_else(|| ".".into()) };
        let suggestion = self.client.call(&query, None).await.map_err(refusal)?;
        let known = suggestion.project.map(|project| project.recipe).unwrap_or_default();
        let setup = suggestion.proposed.setup.clone().filter(|_| known.setup.is_none());
        let proposed = Recipe { setup, ..suggestion.proposed };
        let flags = task::flags(&proposed);
        if !known.checks.is_empty() || flags.is_empty() {
            return Ok(());
        }
        if !yes && !out::can_ask(self.format) {
            out::warning(&format!(
                "The manifests suggest {flags}. Nothing is used without those flags or --yes."
            ));
        } else if yes || confirm(&proposed).await? {
            settings.check = proposed.checks;
            settings.setup = proposed.setup;
        }
        Ok(())
    }

    /// Signals are caught from before the task exists, so that none leaves it running unseen.
    async fn create(&self, input: &TaskStart) -> Result<(TaskView, Signals), Failure> {
        let signals = Signals::watch()?;
        let mut created = self.client.call(input, self.request_id).await;
        let fields = &self.config.fields;
        let options = &input.options;
        if created.as_ref().is_err_and(|fault| fault.code == NO_MODEL)
            // Setup offers only presets, and would replace a server that the user has named.
            && fields.adapter.is_none()
            && fields.endpoint.is_none()
            && options.adapter.is_none()
            && options.endpoint.is_none()
            && out::can_ask(self.format)
        {
            let http = if options.allow_http { PlainHttp::Anywhere } else { PlainHttp::Loopback };
            let flags: ConfigFlags = ConfigFlags {
                file: self.flags.file.clone(),
                fields: self.flags.fields.clone(),
                repeated: Vec::new(),
                http,
            };
            let set_up = signals.cancel.run_until_cancelled(setup::interactively(self.config, &flags)).await;
            let fault = Fault::new(Code::CANCELLED, "No task was started");
            set_up.ok_or_else(|| Failure { fault, exit: signals.exit() })??;
            created = self.client.call(input, self.request_id).await;
        }
        Ok((created.map_err(refusal)?, signals))
    }
}

/// Says on stderr what has been started, and on what terms.
pub fn announce(view: &TaskView, format: Format) {
    if format == Format::Text {
        out::note(&[(Style::Bold, &task::headline(view))]);
        out::notes(&task::opening(view));
    }
    warn_of_changes_left_out(view);
    if format == Format::Text {
        out::note(&[]);
    }
}

pub fn warn_of_changes_left_out(view: &TaskView) {
    for project in view.task.plan.projects.iter().filter(|project| project.left_dirty) {
        let name = &project.name;
        out::warning(&format!("Uncommitted changes in {name} are left out; --include-dirty takes them."));
    }
}

async fn confirm(proposed: &Recipe) -> Result<bool, Failure> {
    out::note(&[(Style::Bold, "From this project's manifests, Tenon proposes:")]);
    let checks = proposed.checks.iter().map(|check| ("Check", format!("{check}\nmust pass on every merge")));
    let setup = proposed.setup.iter().map(|setup| {
        ("Setup", format!("{setup}\nruns in each workspace, in the sandbox but with the network"))
    });
    out::notes(&text::fields(checks.chain(setup)));
    loop {
        let Some(answer) = out::ask("Use them? Without checks, the result is unverified. [Y/n]").await?
        else {
            let fault = Fault::new(Code::CONFIRMATION_REQUIRED, "No task was started");
            return Err(fault.hint("Give --check, or --yes for the proposals.").into());
        };
        let agreed = match answer.trim().to_lowercase().as_str() {
            "" | "y" | "yes" => true,
            "n" | "no" => false,
            _ => continue,
        };
        out::note(&[]);
        return Ok(agreed);
    }
}
