//! Tasks and projects.

use tenon_ops::{Bulletins, Events, Page, Suggestion, SyncView, TaskLine, TaskView, UsageView};
use tenon_tasks::{
    AgentChoice, AgentChoices, Budget, Lead, Project, Recipe, ReviewRule, Spend, TaskProject, TaskState,
    Watch,
};
use tenon_types::text;

use super::generic::{fields, more};
use super::work::{flaky, local};
use super::{joined, listing, paragraphs, prose, quoted, work};
use crate::commands::team::screen::Size;
use crate::out;

const NO_CHECKS: &str = "none, so the result is unverified";
const BRIEF_BYTES: usize = 300;
/// What the labels take.
const MARGIN: usize = 13;

/// Its state, and that it is unverified if it is.
pub fn status(state: &TaskState, unverified: bool) -> String {
    format!("{}{}", out::status(state), if unverified { ", unverified" } else { "" })
}

pub fn headline(view: &TaskView) -> String {
    let status = status(&view.task.state, view.unverified);
    format!("{} ({status}): {}", view.task.id, out::one_line(&view.task.plan.title))
}

/// Where one line is too short, each command starts its own, so that the terminal does not break it.
pub fn next(view: &TaskView) -> String {
    let next = format!("Next: {}\n", out::one_line(&view.outlook.next));
    if next.len() > Size::of_terminal().map_or(80, |size| size.width) {
        next.replace(" `tenon ", "\n      `tenon ")
    } else {
        next
    }
}

pub fn changed(view: &TaskView) -> String {
    changed_with(view, &[])
}

pub fn delivered(SyncView { task, taken_in }: &SyncView) -> String {
    changed_with(task, taken_in)
}

fn changed_with(view: &TaskView, taken_in: &[String]) -> String {
    let facts = fields([
        ("Took in", taken_in.join("\n")),
        ("Branch", branch(view)),
        ("Watch", watch(view)),
        ("Left out", left_out(view)),
        ("Flaky", flaky(&view.flaky)),
        ("Agents", agents(view)),
    ]);
    format!("{}\n{facts}", headline(view))
}

pub fn synced(SyncView { task, taken_in }: &SyncView) -> String {
    let taken_in = if taken_in.is_empty() { "nothing; it is up to date".into() } else { taken_in.join("\n") };
    format!("{}\n{}", headline(task), fields([("Took in", taken_in), ("Branch", branch(task))]))
}

pub fn show(view: &TaskView) -> String {
    let task = &view.task;
    let plan = &view.task.plan;
    let project = |project: &TaskProject| {
        let moved =
            (project.head != project.base).then(|| format!(", now at {}", work::short(&project.head)));
        let dirty = if project.left_dirty { " without your uncommitted changes" } else { "" };
        let branch = project.links.base_branch.as_ref().map(|name| format!("{name} at ")).unwrap_or_default();
        let base = work::short(&project.base);
        format!("{}, from {branch}{base}{dirty}{}", project.name, moved.unwrap_or_default())
    };
    let review = match plan.review {
        ReviewRule::Final => "of the whole, at the end",
        ReviewRule::Always => "of each Candidate",
        ReviewRule::Leader => "on request",
    };
    let leader =
        if plan.lead == Lead::Manual { Some("you") } else { view.leader.as_deref().map(work::activity) };
    let brief = Some(&plan.brief).filter(|brief| brief.trim() != plan.title);
    let facts = fields([
        ("Waiting for", waiting_for(view)),
        ("Brief", brief.map(|brief| prose(&text::line(brief, BRIEF_BYTES), MARGIN)).unwrap_or_default()),
        ("Project", joined(plan.projects.iter().map(project), "\n")),
        ("Branch", branch(view)),
        ("Watch", watch(view)),
        ("Left out", left_out(view)),
        ("Checks", checks(view)),
        ("Flaky", flaky(&view.flaky)),
        ("Setup", setup(view)),
        ("Review", review.into()),
        ("Overridden", prose(&joined(&task.overrides, "\n"), MARGIN)),
        ("Agents", agents(view)),
        ("Grants", grants(view)),
        ("Spent", spend(&view.spend, &plan.budget)),
        ("Tags", joined(&plan.tags, ", ")),
        ("Priority", if plan.priority == 0 { String::new() } else { plan.priority.to_string() }),
        ("Leader", leader.unwrap_or_default().into()),
        ("Workspace", view.workspace.join("\n")),
    ]);
    let questions = paragraphs(view.questions.iter().map(super::talk::question));
    let items = work::item_table("", &view.items);
    let runs = work::run_table("", &view.runs);
    paragraphs([headline(view), facts, summary(view), items, runs, questions, next(view)])
}

/// What the user should know before the team sets to work.
pub fn opening(view: &TaskView) -> String {
    let Budget { max_tokens, max_cost, max_attempts } = view.task.plan.budget;
    let cost = max_cost.map(|cost| format!(", a cost of {cost}")).unwrap_or_default();
    let attempts = out::count(max_attempts.into(), "attempt");
    fields([
        ("Left out", left_out(view)),
        ("Checks", checks(view)),
        ("Setup", setup(view)),
        ("Agents", agents(view)),
        ("Grants", grants(view)),
        ("Budget", format!("{}{cost}, {attempts} per item", out::count(max_tokens, "uncached token"))),
    ])
}

/// Where a task stands once nothing more happens by itself.
pub fn outcome(view: &TaskView) -> String {
    let facts = fields([
        ("Waiting for", waiting_for(view)),
        ("Branch", branch(view)),
        ("Watch", watch(view)),
        ("Left out", left_out(view)),
        ("Checks", checks(view)),
        ("Flaky", flaky(&view.flaky)),
        ("Overridden", prose(&joined(&view.task.overrides, "\n"), MARGIN)),
        ("Spent", spend(&view.spend, &view.task.plan.budget)),
    ]);
    paragraphs([headline(view), summary(view), facts])
}

fn left_out(view: &TaskView) -> String {
    work::left_out(view.task.plan.projects.iter().flat_map(|project| &project.left_out))
}

fn waiting_for(view: &TaskView) -> String {
    if view.outlook.waiting_for == "nothing" {
        String::new()
    } else {
        prose(&view.outlook.waiting_for, MARGIN)
    }
}

fn summary(view: &TaskView) -> String {
    match &view.task.state {
        TaskState::Draft => quoted("Plan", view.proposal.as_deref().unwrap_or_default()),
        TaskState::Completed { summary, .. } | TaskState::Archived { summary: Some(summary), .. }
            if *summary != view.task.plan.title =>
        {
            quoted(if view.task.is_answered() { "Answer" } else { "Summary" }, summary)
        }
        _ => String::new(),
    }
}

fn watch(view: &TaskView) -> String {
    let line = |watch: &Watch| format!("{} is {}", watch.pull_request.url, watch.standing(&view.task));
    view.watch.as_ref().map(line).unwrap_or_default()
}

fn branch(view: &TaskView) -> String {
    if view.task.is_answered() {
        return "none, since nothing was changed".into();
    }
    let Some((branch, merged)) = view.task.delivered() else { return String::new() };
    match view.task.merged_into() {
        Some(targets) => format!("{branch}, merged into {targets}"),
        None => format!("{branch}{}", if merged { ", merged" } else { "" }),
    }
}

/// A line for each check, and one for how they stand.
pub fn checks(view: &TaskView) -> String {
    let commands = by_project(view, |recipe| {
        if recipe.checks.is_empty() { vec![NO_CHECKS.into()] } else { recipe.checks.clone() }
    });
    let standing = match (&view.task.state, view.base_passes) {
        (TaskState::Completed { verified, .. } | TaskState::Archived { verified, .. }, _) => match verified {
            true => "passed on the final commit",
            false if view.task.is_answered() => return String::new(),
            false if view.recipes.len() == 1 => return NO_CHECKS.into(),
            false => "the result is unverified",
        },
        (_, Some(true)) => "passed on the base commit",
        (_, Some(false)) => "failed on the base commit",
        (_, None) => return commands,
    };
    format!("{commands}{}({standing})", if commands.contains('\n') { "\n" } else { "  " })
}

fn setup(view: &TaskView) -> String {
    by_project(view, |recipe| {
        recipe.setup.iter().map(|setup| format!("{setup}  (with the network)")).collect()
    })
}

fn by_project(view: &TaskView, lines: impl Fn(&Recipe) -> Vec<String>) -> String {
    let lines = view.recipes.iter().flat_map(|(name, recipe)| {
        let whose = if view.recipes.len() > 1 { format!("{name}: ") } else { String::new() };
        lines(recipe).into_iter().map(move |line| format!("{whose}{line}"))
    });
    joined(lines, "\n")
}

/// Those that the task has in place of the configuration's.
fn agents(view: &TaskView) -> String {
    let AgentChoices { all, roles } = &view.task.plan.launch.agents;
    let name = |it: &AgentChoice| joined([&it.agent].into_iter().chain(&it.model), ":");
    joined(all.iter().map(name).chain(roles.iter().map(|(role, it)| format!("{role}={}", name(it)))), ", ")
}

fn grants(view: &TaskView) -> String {
    let grants = view.task.plan.grants;
    let given = [grants.network.then_some("the network"), grants.no_sandbox.then_some("no sandbox")];
    joined(given.into_iter().flatten().chain(view.task.plan.launch.pass_env.iter().map(String::as_str)), ", ")
}

pub fn spend(spend: &Spend, budget: &Budget) -> String {
    let cost = match (spend.usage.cost, budget.max_cost) {
        (cost, Some(most)) => format!(", cost {:.4} of {most}", cost.unwrap_or(0.0)),
        (Some(cost), None) if spend.unpriced => format!(", cost at least {cost:.4}"),
        (Some(cost), None) => format!(", cost {cost:.4}"),
        (None, None) => String::new(),
    };
    format!("{} of {}{cost}", out::number(spend.tokens), out::count(budget.max_tokens, "token"))
}

pub fn list(page: &Page<TaskLine>) -> String {
    let rows = page.items.iter().map(|task| {
        let mark = if task.needs_user { ", needs you" } else { "" };
        let watch = match task.watch.as_deref() {
            Some("stopped") => ", watch stopped".into(),
            other => other.map(|state| format!(", {state}")).unwrap_or_default(),
        };
        let status = status(&task.state, task.unverified) + &watch + mark;
        let projects = joined(&task.projects, ",");
        [task.id.to_string(), status, projects, out::age(task.updated_at), text::line(&task.title, 60)]
    });
    let none = "There are no such tasks. Start one with: tenon task start \"GOAL\"";
    listing(none, ["TASK", "STATUS", "PROJECT", "CHANGED", "TITLE"], rows)
        + &more(page.next_cursor.as_deref())
}

pub fn events(Events { page, .. }: &Events) -> String {
    let rows = page.items.iter().map(|event| {
        let time = event.at.strftime("%m-%d %H:%M:%S").to_string();
        [event.sequence.to_string(), time, local(event.by), local(&event.subject), event.text.clone()]
    });
    listing("There are no more events.", ["#", "UTC", "BY", "ABOUT", "EVENT"], rows)
        + &more(page.next_cursor.as_deref())
}

pub fn news(news: &Bulletins) -> String {
    let told = if news.items.is_empty() { "There is no news.".into() } else { news.describe() };
    paragraphs([told, format!("For what follows, add --cursor {}", news.cursor)])
}

pub fn usage(view: &UsageView) -> String {
    let rows = view.sessions.iter().map(|session| {
        let cost = session.spend.usage.cost.map_or("-".into(), |cost| format!("{cost:.4}"));
        let tokens = format!("{:>9}", out::number(session.spend.tokens));
        [session.id.to_string(), local(session.seat.actor()), session.agent.label(), tokens, cost]
    });
    let total =
        fields([("Spent", spend(&view.spend, &view.budget)), ("Reported", out::usage(&view.spend.usage))]);
    paragraphs([listing("", ["SESSION", "FOR", "MODEL", "   TOKENS", "COST"], rows), total])
}

pub fn project(project: &Project) -> String {
    let Recipe { checks, setup, copy } = &project.recipe;
    let checks =
        if checks.is_empty() { "none, so its tasks are unverified".into() } else { joined(checks, "\n") };
    let facts = fields([
        ("Checks", checks),
        ("Setup", setup.clone().unwrap_or_default()),
        ("Copied", joined(copy, ", ")),
        ("Knowledge", joined(project.accepted().map(|entry| text::line(&entry.text, 60)), "\n")),
    ]);
    format!("{} is {}\n{facts}", project.name, project.path.display())
}

pub fn projects(page: &Page<Project>) -> String {
    let rows = page.items.iter().map(|project| {
        let checks = text::line(&joined(&project.recipe.checks, "; "), 60);
        let checks = if checks.is_empty() { "none".into() } else { checks };
        [project.name.to_string(), project.path.display().to_string(), checks]
    });
    let none = "There are no projects. `tenon task start` adds the one that it is in.";
    listing(none, ["PROJECT", "PATH", "CHECKS"], rows)
}

pub fn suggestion(suggestion: &Suggestion) -> String {
    match flags(&suggestion.proposed).as_str() {
        "" => format!("No manifest in {} suggests a check.\n", suggestion.path.display()),
        flags => format!("{flags}\n"),
    }
}

/// Checks and a setup command, as they are given in a shell.
pub fn flags(recipe: &Recipe) -> String {
    let checks = recipe.checks.iter().map(|check| ("check", check));
    let named = checks.chain(recipe.setup.iter().map(|setup| ("setup", setup)));
    joined(named.map(|(flag, command)| format!("--{flag} '{}'", command.replace('\'', r"'\''"))), " ")
}
