//! Presets, lists of models and context windows.

use serde_json::{Value, json};
use tenon_models::{Endpoint, Vendor, is_loopback, presets};
use tenon_testkit::{Answer, Api, ScriptedModel};

use crate::support::*;

fn serving(routes: &[(&str, &[Value])]) -> ScriptedModel {
    let server = ScriptedModel::play(vec![]);
    for (path, bodies) in routes {
        server.route(path, bodies.iter().map(|body| Answer::json(200, body)).collect());
    }
    server
}

#[test]
fn a_preset_sends_a_key_only_over_tls_and_is_otherwise_local() {
    assert_eq!(presets().len(), 17);
    for preset in presets().values().filter(|preset| !preset.endpoint.is_empty()) {
        let url: url::Url = preset.endpoint.parse().unwrap();
        assert_eq!(url.scheme() == "https", preset.credential_ref.starts_with("env:"));
        assert_eq!(is_loopback(&url), preset.credential_ref == "anonymous");
    }
}

#[tokio::test]
async fn models_are_listed_across_pages_with_their_windows() {
    let first =
        json!({"data": [{"id": "a&b", "max_input_tokens": 200_000}], "has_more": true, "last_id": "a&b"});
    let second = json!({"data": [{"id": "c", "max_input_tokens": 0}], "has_more": false});
    let server = serving(&[("/v1/models", &[first]), ("/v1/models?after_id=a%26b", &[second])]);
    let models = providers().list_models(&endpoint(&server, Api::Messages)).await.unwrap();
    let windows: Vec<_> = models.iter().map(|model| (&*model.id, model.facts.context_tokens)).collect();
    assert_eq!(windows, [("a&b", Some(200_000)), ("c", None)]);

    server.route("/v1/models", vec![Answer::error(401, "their words")]);
    let error = providers().list_models(&endpoint(&server, Api::Chat)).await.unwrap_err();
    assert!(error.message.ends_with("/v1/models answered 401: their words"), "{error:?}");
}

#[tokio::test]
async fn a_local_server_is_asked_for_its_real_window() {
    let vllm =
        json!({"data": [{"id": "other", "max_model_len": 1}, {"id": "scripted", "max_model_len": 8192}]});
    let llama = json!({"default_generation_settings": {"n_ctx": 4096}});
    let ollama =
        [json!({"models": []}), json!({"models": [{"name": "scripted:latest", "context_length": 2048}]})];
    let cases = [
        (serving(&[("/v1/models", &[vllm])]), Some(8192)),
        (serving(&[("/props", &[llama])]), Some(4096)),
        (serving(&[("/api/ps", &ollama[1..])]), Some(2048)),
        (serving(&[("/api/ps", &ollama), ("/api/generate", &[json!({"done": true})])]), Some(2048)),
        (serving(&[]), None),
    ];
    for (server, window) in cases {
        assert_eq!(Talk::new(endpoint(&server, Api::Chat)).model.context_tokens().await, window);
    }
    let mute = serving(&[]);
    mute.route("/v1/models", vec![Answer::silence()]);
    assert_eq!(providers().context_tokens(&endpoint(&mute, Api::Chat)).await, None);
}

#[tokio::test]
async fn lm_studio_tells_the_window_of_a_loaded_model() {
    let list =
        json!({"data": [{"id": "scripted", "max_context_length": 99_999, "loaded_context_length": 4096}]});
    let server = serving(&[("/api/v0/models", &[list])]);
    let endpoint = Endpoint { vendor: Some(Vendor::LmStudio), ..endpoint(&server, Api::Chat) };
    assert_eq!(providers().context_tokens(&endpoint).await, Some(4096));
}

#[tokio::test]
async fn openrouter_tells_prices_levels_and_abilities() {
    let entry = json!({
        "id": "a/b", "context_length": 9000, "top_provider": {"max_completion_tokens": 800},
        "pricing": {"prompt": "0.5", "completion": "2", "input_cache_read": "-1"},
        "reasoning": {"mandatory": true, "supported_efforts": ["high", "low"]},
        "architecture": {"input_modalities": ["text"]},
    });
    let server = serving(&[("/v1/models", &[json!({"data": [entry]})])]);
    let facts = json!(providers().list_models(&endpoint(&server, Api::Chat)).await.unwrap()[0].facts);
    let told = ["outputTokens", "prices", "efforts", "seesImages"].map(|name| &facts[name]);
    assert_eq!(json!(told), json!([800, {"input": 5e5, "output": 2e6}, ["low", "high"], false]));
}

#[tokio::test]
async fn a_provider_without_a_list_offers_the_catalogs_models() {
    let server = serving(&[]);
    server.route("/v1/models", vec![Answer::error(404, "")]);
    let endpoint = Endpoint { vendor: Some(Vendor::Bedrock), ..endpoint(&server, Api::Messages) };
    let choices = providers().model_choices(&endpoint).await.unwrap();
    assert!(choices.models.len() > 1 && choices.recommended.as_ref() == Some(&choices.models[0].id));
}
