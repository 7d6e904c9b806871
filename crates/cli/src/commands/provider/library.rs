//! The verbs that download and delete the local server's models.

use serde_json::json;
use tenon_agent::{LocalServer, Pruning};
use tenon_models::LocalModel;
use tenon_types::{Fault, text};

use super::progress_bar::ProgressBar;
use super::{Consent, Context};
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

pub async fn pull(context: &Context, name: Option<&str>) -> Result<Exit, Failure> {
    let name = name.or(context.config.ollama_model()).ok_or_else(|| {
        Failure::usage(
            "No model is named, and none of Ollama's is configured",
            "Run `tenon provider pull NAME`.",
        )
    })?;
    let server = context.server()?;
    let mut progress_bar = ProgressBar::new();
    let name =
        server.pull(name, move |step| progress_bar.show(&context.masked(&step.status), step.bytes)).await?;
    let words = format!("Pulled {name}. Choose it with: tenon setup --model ollama/{name}");
    context.show(json!({"name": name, "model": format!("ollama/{name}")}), &words)
}

pub async fn remove(context: &Context, names: &[String], consent: Consent) -> Result<Exit, Failure> {
    let server = context.server()?;
    let plan = Pruning { delete: server.find(names).await?, keep: Vec::new() };
    carry_out(context, &server, &plan, consent).await
}

pub async fn prune(context: &Context, keep: &[String], all: bool, consent: Consent) -> Result<Exit, Failure> {
    let server = context.server()?;
    carry_out(context, &server, &server.plan_pruning(keep, all).await?, consent).await
}

async fn carry_out(
    context: &Context,
    server: &LocalServer,
    Pruning { delete, keep }: &Pruning,
    consent: Consent,
) -> Result<Exit, Failure> {
    if context.format == Format::Text {
        let row = |verb: &'static str| {
            move |model: &LocalModel| {
                [verb.into(), model.name.clone(), format!("{:>8}", out::size(model.size))]
            }
        };
        let plan = out::table(keep.iter().map(row("keep")).chain(delete.iter().map(row("delete"))));
        // The question goes to stderr, and must not be asked without the plan in sight.
        match consent.dry_run {
            true => out::data(&context.masked(&plan))?,
            false => out::notes(&context.masked(&plan)),
        }
    }
    let bytes = delete.iter().map(|model| model.size).fold(0, u64::saturating_add);
    let what = format!("{} ({})", out::count(delete.len() as u64, "model"), out::size(bytes));
    let deleted = !delete.is_empty() && consent.given(context.format, &format!("Delete {what}")).await?;
    for (done, model) in delete.iter().enumerate().filter(|_| deleted) {
        server.delete(model).await.map_err(|fault| {
            let name = text::line(&context.masked(&model.name), 100);
            let all = delete.len();
            Fault {
                message: format!("Deleted {done} of {all}, and failed at {name}: {}", fault.message),
                ..fault
            }
        })?;
    }
    let words = match deleted {
        true => format!("Deleted {what}."),
        false if delete.is_empty() => "There is nothing to delete.".into(),
        false => format!("Would delete {what}."),
    };
    context.show(
        json!({"items": delete, "nextCursor": null, "kept": keep, "bytes": bytes, "deleted": deleted}),
        &words,
    )
}
