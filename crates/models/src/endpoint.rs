//! One model at one URL, with all that a request to it needs.

use std::path::PathBuf;
use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tenon_types::{Category, ModelError, Secret, Secrets, text};
use url::{Position, Url};

use crate::{Adapter, CacheLifetime, Effort, ModelFacts, Prices, TokenCommand, Vendor, is_loopback};

/// The most that an error quotes of a server's words.
const QUOTE_LIMIT: usize = 1000;
/// Lets a request ask for the notes that Claude writes between calls.
const NOTES_BETA: &str = "thinking-display-updates-2026-08-18";

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub adapter: Adapter,
    /// The full URL of the API. The `fake` adapter ignores it.
    pub url: Url,
    pub model: String,
    pub vendor: Option<Vendor>,
    pub key: Option<Secret>,
    /// Gives the key, in place of `key`.
    pub token_command: Option<Arc<TokenCommand>>,
    /// The key goes in `Authorization`, also where the API has a header of its own for keys.
    pub is_bearer_token: bool,
    /// Sent with every request. Each replaces a header of Tenon's own with the same name.
    pub headers: Vec<(String, Secret)>,
    pub stream: bool,
    pub effort: Option<Effort>,
    pub max_output_tokens: Option<u64>,
    pub temperature: Option<f64>,
    /// The user's own, which replace those of `facts`.
    pub prices: Option<Prices>,
    pub cache_lifetime: CacheLifetime,
    pub facts: ModelFacts,
    /// The file for what the server says of the model, if it is time to ask.
    pub outdated_facts: Option<PathBuf>,
}

impl Endpoint {
    /// An endpoint that streams, has no key and leaves the rest to the provider.
    pub fn new(adapter: Adapter, url: Url, model: impl Into<String>) -> Self {
        Self {
            adapter,
            vendor: Vendor::at(&url),
            url,
            model: model.into(),
            key: None,
            token_command: None,
            is_bearer_token: false,
            headers: Vec::new(),
            stream: true,
            effort: None,
            max_output_tokens: None,
            temperature: None,
            prices: None,
            cache_lifetime: CacheLifetime::Usual,
            facts: ModelFacts::default(),
            outdated_facts: None,
        }
    }

    /// The `fake` model, which needs no URL.
    pub fn fake() -> Self {
        #[expect(clippy::expect_used, reason = "the text is constant")]
        Self::new(Adapter::Fake, Url::parse("fake:").expect("a scheme alone is a URL"), "fake")
    }

    /// Finds a key, header or price that cannot be used, without any network.
    pub fn check(&self) -> Result<(), ModelError> {
        if self.prices.iter().flat_map(Prices::all).any(|price| !price.is_finite() || price < 0.0) {
            return Err(ModelError::new(Category::InvalidRequest, "A price in `prices` is below zero"));
        }
        self.request_headers(false).map(drop)
    }

    /// Whether its replies come with a cost, so that a budget can be kept.
    pub fn has_cost(&self) -> bool {
        self.prices.or(self.facts.prices).is_some()
            || matches!(self.vendor, Some(Vendor::OpenRouter | Vendor::Xai))
    }

    /// Those of a request with a prompt of this size.
    pub(crate) fn prices_at(&self, prompt_tokens: u64) -> Option<Prices> {
        let long = self.facts.long_prompt_prices.filter(|(above, _)| prompt_tokens > *above);
        self.prices.or(long.map(|(_, prices)| prices)).or(self.facts.prices)
    }

    /// The limit that requests set on a reply: the user's, else the model's where the API demands one or has a
    /// lower default. The others would count it against a quota, or allow as much anyway.
    pub(crate) fn output_limit(&self) -> Option<u64> {
        let is_needed = self.adapter == Adapter::Messages
            || matches!(self.vendor, Some(Vendor::DeepSeek | Vendor::Moonshot | Vendor::Zai));
        // Some models could fill their window, and leave no room for the prompt.
        let share = self.facts.context_tokens.map_or(u64::MAX, |window| window / 3);
        self.max_output_tokens.or(self.facts.output_tokens.filter(|_| is_needed).map(|own| own.min(share)))
    }

    /// The user's `effort`, as the model takes it.
    pub(crate) fn fitting_effort(&self) -> Option<Effort> {
        self.facts.nearest_effort(self.effort?)
    }

    /// The Claude models that cannot stop thinking write their notes between calls as thinking blocks.
    pub(crate) fn writes_notes(&self) -> bool {
        self.adapter == Adapter::Messages && self.model.contains("claude") && self.facts.always_thinks()
    }

    pub fn is_hosted(&self) -> bool {
        self.vendor.is_some_and(Vendor::is_hosted)
    }

    /// On this machine, or without TLS and so on the user's own network.
    pub(crate) fn is_local(&self) -> bool {
        is_loopback(&self.url) || self.url.scheme() == "http"
    }

    /// This endpoint with a key that its command printed. That is a bearer token, unless it is an API key of Azure's.
    pub(crate) fn with_token(&self, token: Secret) -> Self {
        let is_bearer_token = self.vendor != Some(Vendor::Azure) || crate::token::expiry(&token).is_some();
        Self { key: Some(token), is_bearer_token, ..self.clone() }
    }

    pub(crate) fn request_headers(&self, asks_for_notes: bool) -> Result<HeaderMap, ModelError> {
        let unusable = |what: String| ModelError {
            hint: Some("Remove its line breaks and other characters that HTTP does not allow.".into()),
            ..ModelError::new(Category::InvalidRequest, format!("{what} cannot be sent in an HTTP header"))
        };
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text.trim()).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        if self.adapter == Adapter::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let (key_header, scheme) = match (self.is_bearer_token, self.vendor, self.adapter) {
            (false, Some(Vendor::Azure), _) => ("api-key", ""),
            (false, vendor, Adapter::Messages) if vendor != Some(Vendor::Bedrock) => ("x-api-key", ""),
            _ => ("authorization", "Bearer "),
        };
        if let Some(key) = &self.key {
            let value = secret(&format!("{scheme}{}", key.expose().trim()));
            headers.insert(key_header, value.ok_or_else(|| unusable("The key".into()))?);
        }
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name).ok().zip(secret(value.expose()));
            let (name, value) = header.ok_or_else(|| unusable(format!("The entry {name:?} of `headers`")))?;
            headers.insert(name, value);
        }
        if asks_for_notes {
            let own = headers.get("anthropic-beta").and_then(|betas| betas.to_str().ok());
            let betas = own.map_or(NOTES_BETA.into(), |own| format!("{own},{NOTES_BETA}"));
            headers.extend(secret(&betas).map(|betas| (HeaderName::from_static("anthropic-beta"), betas)));
        }
        Ok(headers)
    }

    pub(crate) fn is_at(&self, host: &str) -> bool {
        self.url.host_str() == Some(host)
    }

    /// Names the server and model, to which opaque reasoning and learnt quirks belong.
    pub(crate) fn origin(&self) -> String {
        format!("{} {}", shown(&self.url), self.model)
    }

    /// A server's words as one safe line. Servers like to repeat the key that they refuse.
    pub(crate) fn quote(&self, words: &str) -> String {
        let mut secrets = Secrets::default();
        let headers = self.headers.iter().filter(|(name, _)| Secrets::is_secret_name(name));
        let token = self.token_command.as_ref().and_then(|command| command.last_token());
        for secret in self.key.iter().chain(&token).chain(headers.map(|(_, value)| value)) {
            let token = secret.expose().split_whitespace().last().unwrap_or_default();
            secrets.add_provider_key("KEY", &Secret::new(token));
        }
        text::line(&secrets.mask(&text::plain(words)), QUOTE_LIMIT)
    }
}

/// A URL without its user info and query, which may hold a key.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}
