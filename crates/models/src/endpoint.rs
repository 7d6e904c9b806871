//! One model at one URL, with all that a request to it needs.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tenon_types::{Category, ModelError, Secret, Secrets, text};
use url::{Position, Url};

use crate::{Adapter, Effort, Prices};

/// The most that an error quotes of a server's words.
const QUOTE_LIMIT: usize = 1000;

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub adapter: Adapter,
    /// The full URL of the API. The `fake` adapter ignores it.
    pub url: Url,
    pub model: String,
    pub key: Option<Secret>,
    /// The key goes in `Authorization`, also where the API has a header of its own for keys.
    pub is_bearer_token: bool,
    /// Sent with every request. Each replaces a header of Tenon's own with the same name.
    pub headers: Vec<(String, Secret)>,
    pub stream: bool,
    pub effort: Option<Effort>,
    pub max_output_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub prices: Option<Prices>,
}

impl Endpoint {
    /// An endpoint that streams, has no key and leaves the rest to the provider.
    pub fn new(adapter: Adapter, url: Url, model: impl Into<String>) -> Self {
        Self {
            adapter,
            url,
            model: model.into(),
            key: None,
            is_bearer_token: false,
            headers: Vec::new(),
            stream: true,
            effort: None,
            max_output_tokens: None,
            temperature: None,
            prices: None,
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
        self.request_headers().map(drop)
    }

    pub(crate) fn request_headers(&self) -> Result<HeaderMap, ModelError> {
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
        let (key_header, scheme) = if self.adapter == Adapter::Messages && !self.is_bearer_token {
            ("x-api-key", "")
        } else {
            ("authorization", "Bearer ")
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
        for secret in self.key.iter().chain(headers.map(|(_, value)| value)) {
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
