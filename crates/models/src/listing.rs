//! Asking a server which models it has, and what it says of them.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tenon_types::json::list_of;
use tenon_types::{Category, ModelError};
use tokio::time::timeout;
use url::Url;

use crate::endpoint::shown;
use crate::failure::HttpFailure;
use crate::http::read_body;
use crate::sse::EVENT_LIMIT;
use crate::{Adapter, Effort, Endpoint, ModelFacts, Prices, Providers, Vendor, catalog, exchange};

const PAGE_WAIT: Duration = Duration::from_secs(20);
const PAGE_LIMIT: usize = 100;
const PROBE_WAIT: Duration = Duration::from_secs(2);
const LOAD_WAIT: Duration = Duration::from_secs(120);

/// Where vLLM, llama.cpp, Anthropic, OpenRouter, Groq and Mistral state a model's window.
const WINDOW_FIELDS: &[&str] = &[
    "/max_model_len",
    "/meta/n_ctx",
    "/max_input_tokens",
    "/context_length",
    "/context_window",
    "/max_context_length",
];

/// Where Anthropic, OpenRouter and Groq state the longest reply.
const OUTPUT_FIELDS: &[&str] =
    &["/max_tokens", "/top_provider/max_completion_tokens", "/max_completion_tokens"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelInfo {
    pub id: String,
    /// In seconds since 1970, or 0.
    pub created: u64,
    pub facts: ModelFacts,
}

impl Providers {
    /// The models that the endpoint's server offers, in its own order.
    pub async fn list_models(&self, endpoint: &Endpoint) -> Result<Vec<ModelInfo>, ModelError> {
        if endpoint.adapter == Adapter::Fake {
            return Ok(vec![ModelInfo { id: "fake".into(), ..ModelInfo::default() }]);
        }
        let mut models = Vec::new();
        let mut after = None::<String>;
        for _ in 0..PAGE_LIMIT {
            let mut url = beside(endpoint, "models");
            if let Some(after) = &after {
                let name = if endpoint.adapter == Adapter::Messages { "after_id" } else { "after" };
                url.query_pairs_mut().append_pair(name, after);
            }
            let page = self.fetch(endpoint, url, None, PAGE_WAIT).await.map_err(|failure| failure.error)?;
            // Google lists `models/NAME`, and is asked for `NAME`.
            let prefix = if endpoint.vendor == Some(Vendor::Google) { "models/" } else { "" };
            models.extend(list_of(page.get("data").unwrap_or(&page)).iter().filter_map(|model| {
                let id = model["id"].as_str()?;
                Some(ModelInfo {
                    id: id.strip_prefix(prefix).unwrap_or(id).into(),
                    created: model["created"].as_u64().unwrap_or(0),
                    facts: listed_facts(model),
                })
            }));
            let last = page["last_id"].as_str().or(models.last().map(|model| &*model.id)).map(str::to_owned);
            if page["has_more"] != true || last == after {
                return Ok(models);
            }
            after = last;
        }
        Err(ModelError::new(
            Category::Runtime,
            format!("The list of models has more than {PAGE_LIMIT} pages"),
        ))
    }

    /// The model's window. A hosted model that nobody knows is taken to be like its vendor's recommended one.
    pub async fn context_tokens(&self, endpoint: &Endpoint) -> Option<u64> {
        let known = endpoint.facts.context_tokens;
        match endpoint.vendor.filter(|vendor| vendor.is_hosted()) {
            Some(vendor) => {
                known.or_else(|| catalog::facts(Some(vendor), vendor.recommended()?).context_tokens)
            }
            None => self.served_window(endpoint).await.or(known),
        }
    }

    /// The window that a server really gives the model, which for a local one is often far less than the
    /// model allows. Each of up to three questions waits two seconds at most.
    ///
    /// Ollama knows the window only of a loaded model, and cuts longer prompts in silence. So this has it
    /// load the model and waits for that, as the first request would.
    async fn served_window(&self, endpoint: &Endpoint) -> Option<u64> {
        let get = |path| self.fetch(endpoint, beside(endpoint, path), None, PROBE_WAIT);
        if endpoint.vendor == Some(Vendor::LmStudio) {
            let models = get("../api/v0/models").await.ok()?;
            let model = list_of(&models["data"]).iter().find(|model| model["id"] == endpoint.model)?;
            return tokens(&model["loaded_context_length"]);
        }
        let models = timeout(PROBE_WAIT, self.list_models(endpoint)).await.ok()?.unwrap_or_default();
        let listed =
            models.iter().find(|model| model.id == endpoint.model).and_then(|it| it.facts.context_tokens);
        if listed.is_some() || endpoint.adapter == Adapter::Fake {
            return listed;
        }
        if let Ok(props) = get("../props").await {
            return tokens(&props["default_generation_settings"]["n_ctx"]);
        }
        let loaded = || async {
            let running = get("../api/ps").await.ok()?;
            let names = [endpoint.model.clone(), format!("{}:latest", endpoint.model)];
            let is_it = |model: &&Value| names.iter().any(|name| model["name"] == **name);
            Some(
                running["models"]
                    .as_array()?
                    .iter()
                    .find(is_it)
                    .and_then(|model| tokens(&model["context_length"])),
            )
        };
        if let Some(window) = loaded().await? {
            return Some(window);
        }
        let load = json!({"model": endpoint.model, "stream": false});
        self.fetch(endpoint, beside(endpoint, "../api/generate"), Some(load), LOAD_WAIT).await.ok()?;
        loaded().await?
    }

    pub(crate) async fn fetch(
        &self,
        endpoint: &Endpoint,
        url: Url,
        body: Option<Value>,
        wait: Duration,
    ) -> Result<Value, HttpFailure> {
        // Errors are to name the URL that was asked.
        let endpoint = &Endpoint { url, ..endpoint.clone() };
        let fetch = async {
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let body = body.map(|body| body.to_string().into());
            let mut response = exchange::send(method, self, endpoint, body).await?;
            let mut body = Vec::new();
            read_body(&mut response, EVENT_LIMIT, &mut body)
                .await
                .map_err(|e| HttpFailure::transport(endpoint, e))?;
            if body.len() > EVENT_LIMIT {
                return Err(HttpFailure::too_large("an answer", EVENT_LIMIT));
            }
            HttpFailure::check_values(&body)?;
            match serde_json::from_slice::<Value>(&body) {
                Ok(answer) if answer["error"].is_null() => Ok(answer),
                Ok(answer) => Err(HttpFailure::reported(endpoint, &answer)),
                Err(_) => Err(HttpFailure::foreign(endpoint, &String::from_utf8_lossy(&body))),
            }
        };
        let late = |_| {
            HttpFailure::new(
                Category::Transport,
                format!("{} did not answer in {wait:?}", shown(&endpoint.url)),
            )
        };
        timeout(wait, fetch).await.map_err(late)?
    }
}

/// What an entry of a list says. Only Anthropic and OpenRouter tell more than limits.
fn listed_facts(model: &Value) -> ModelFacts {
    let first = |fields: &[&str]| fields.iter().find_map(|field| tokens(model.pointer(field)?));
    let supports = |ability: &str| model["capabilities"].pointer(ability)?["supported"].as_bool();
    let per_million = |name: &str| {
        let per_token: f64 = model["pricing"][name].as_str()?.parse().ok()?;
        (per_token.is_finite() && per_token >= 0.0).then_some(per_token * 1e6)
    };
    let prices = per_million("prompt").zip(per_million("completion")).map(|(input, output)| Prices {
        input,
        output,
        cache_read: per_million("input_cache_read"),
        cache_write: per_million("input_cache_write"),
    });
    let thinks_by_budget = supports("/thinking/types/adaptive").map(|is_adaptive| !is_adaptive);
    let takes = |level: Effort| match (thinks_by_budget, model["reasoning"]["supported_efforts"].as_array()) {
        (Some(_), _) if level == Effort::None => supports("/thinking/types/disabled"),
        (Some(true), _) => supports("/thinking/types/enabled"),
        (Some(false), _) => Some(supports(&format!("/effort/{}", json!(level).as_str()?)) == Some(true)),
        (None, Some(_)) if level == Effort::None => Some(model["reasoning"]["mandatory"] == false),
        (None, levels) => Some(levels?.contains(&json!(level))),
    };
    let verdicts: Option<Vec<_>> =
        Effort::ALL.into_iter().map(|level| Some((level, takes(level)?))).collect();
    let inputs = model["architecture"]["input_modalities"].as_array();
    ModelFacts {
        context_tokens: first(WINDOW_FIELDS),
        output_tokens: first(OUTPUT_FIELDS),
        prices,
        long_prompt_prices: None,
        efforts: verdicts
            .map(|all| all.into_iter().filter_map(|(level, takes)| takes.then_some(level)).collect()),
        thinks_by_budget,
        sees_images: supports("/image_input").or(inputs.map(|inputs| inputs.contains(&json!("image")))),
    }
}

fn tokens(value: &Value) -> Option<u64> {
    value.as_u64().filter(|&tokens| tokens > 0)
}

/// The URL of another route of the same API, relative to a base such as `/v1/`.
fn beside(endpoint: &Endpoint, route: &str) -> Url {
    let path = endpoint.url.path().trim_end_matches('/');
    let base = ["/chat/completions", "/responses", "/messages"].iter().find_map(|end| path.strip_suffix(end));
    let mut url = endpoint.url.clone();
    url.set_path(&format!("{}/{route}", base.unwrap_or(path)));
    url
}
