//! The verbs that ask a provider.

use serde_json::json;
use tenon_agent::config::NO_MODEL;
use tenon_agent::discover;
use tenon_models::{Contract, ProbeVerdict};
use tenon_types::{Fault, text};

use super::Context;
use crate::exit::{Exit, Failure};
use crate::out;

pub fn list(context: &Context) -> Result<Exit, Failure> {
    let presets = context.config.preset_statuses();
    let rows = presets.iter().map(|preset| {
        let place = preset.credential_ref.as_ref().filter(|place| *place != "anonymous");
        let place = place.map(|place| format!(" ({place})")).unwrap_or_default();
        [
            preset.name.clone(),
            out::name(&preset.key).replace('_', " ") + &place,
            out::name(&preset.adapter),
            preset.endpoint.clone().unwrap_or_else(|| "no URL".into()),
        ]
    });
    context.show(
        json!({"items": presets, "nextCursor": null}),
        &out::listing(["NAME", "KEY", "API", "ENDPOINT"], rows),
    )
}

pub async fn models(context: &Context, provider: Option<&str>) -> Result<Exit, Failure> {
    let config = &context.config;
    let mut models = Vec::new();
    if let Some((provider, endpoint)) = config.catalog(provider, context.http).map_err(Failure::misuse)? {
        let listed = config.providers().model_choices(&endpoint).await.map_err(Fault::from)?;
        models.extend(listed.models.into_iter().map(|it| (provider.clone(), it.id, it.facts.context_tokens)));
    } else {
        let found = discover(config, context.http).await;
        if found.is_empty() {
            let fault = Fault::new(NO_MODEL, "Found no configured model, no API key and no local server")
                .hint("Set a key that `tenon provider list` names, or run `tenon provider start`.");
            return Err(Failure::misuse(fault));
        }
        if let Some(fault) = found[0].error.clone().filter(|_| found.iter().all(|it| it.error.is_some())) {
            return Err(fault.into());
        }
        for found in found {
            if let Some(fault) = found.error {
                out::warning(&context.masked(&format!("{}: {fault}", found.provider)));
            }
            let model = |id| (Some(found.provider.clone()), id, None);
            models.extend(found.models.into_iter().map(model));
        }
    }
    let mut items = Vec::new();
    let mut rows = Vec::new();
    for (provider, id, context_tokens) in models {
        let model = provider.map_or_else(|| id.clone(), |provider| format!("{provider}/{id}"));
        items.push(json!({"id": id, "model": model, "contextTokens": context_tokens}));
        rows.push([model, context_tokens.map_or_else(|| "-".into(), out::number)]);
    }
    let words =
        if rows.is_empty() { "There are no models.".into() } else { out::listing(["MODEL", "WINDOW"], rows) };
    context.show(json!({"items": items, "nextCursor": null}), &words)
}

pub async fn health(context: &Context) -> Result<Exit, Failure> {
    let chain = context.config.chain(context.http).map_err(Failure::misuse)?;
    let model = &chain.primary.name;
    let endpoint = &chain.primary.endpoint;
    let health = context.config.providers().health(endpoint, chain.options).await.map_err(Fault::from)?;
    let first = health.first_text_ms.map(|ms| format!(" (first text after {} ms)", out::number(ms)));
    let words = format!(
        "{model} answered \"{}\" in {} ms{} · {}",
        text::line(&context.masked(&health.text), 60),
        out::number(health.latency_ms),
        first.unwrap_or_default(),
        out::usage(&health.usage)
    );
    let mut result = json!(health);
    result["model"] = json!(model);
    context.show(result, &words)
}

pub async fn contract_test(context: &Context) -> Result<Exit, Failure> {
    let chain = context.config.chain(context.http).map_err(Failure::misuse)?;
    let model = &chain.primary.name;
    let endpoint = &chain.primary.endpoint;
    let Contract { checks, adapted_to, usage } =
        context.config.providers().contract_test(endpoint, chain.options).await.map_err(Fault::from)?;
    let count = |verdict| checks.iter().filter(|check| check.verdict == verdict).count();
    let [passed, inconclusive, failed] =
        [ProbeVerdict::Passed, ProbeVerdict::Inconclusive, ProbeVerdict::Failed].map(count);
    let rows =
        checks.iter().map(|check| [out::name(&check.verdict), check.name.into(), check.detail.clone()]);
    let notes = adapted_to.iter().map(|refusal| ["note".into(), "adapted to".into(), refusal.clone()]);
    let words = format!(
        "{}\n{model}: {passed} passed, {inconclusive} inconclusive, {failed} failed · {}",
        out::table(rows.chain(notes)),
        out::usage(&usage)
    );
    let result = json!({
        "ok": failed == 0, "model": model, "items": checks, "nextCursor": null,
        "adaptedTo": adapted_to, "usage": usage,
    });
    context.show(result, &words).map(|exit| if failed == 0 { exit } else { Exit::Failed })
}
