//! Turns what went wrong into a category, one clear line and a remedy.

use std::error::Error;
use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;
use tenon_types::json::{list_of, text_of};
use tenon_types::{Category, ModelError, text};

use crate::Endpoint;
use crate::endpoint::shown;

const OVERFLOW: &[&str] = &[
    "context length",
    "context_length",
    "context window",
    "context_window",
    "context size",
    "context_size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input token count",
    "input tokens exceed",
    "maximum prompt length",
    "maximum model length",
    "maximum allowed input length",
    "range of input length",
    "reduce the length of the messages",
    "model token limit",
    "prompt token count",
    "request_too_large",
    "`inputs` tokens + `max_new_tokens`",
];

/// In an overflow error, the size of the window follows one of these.
const WINDOW_FOLLOWS: &[&str] = &[
    "maximum context length is",
    "maximum context length of",
    "maximum context length (",
    "context length is only",
    "context length of only",
    "context length of",
    "context length (",
    "context size (",
    "context size is",
    "maximum prompt length is",
    "maximum model length of",
    "maximum allowed input length of",
    "tokens allowed (",
    "too large for model with",
    "model token limit:",
    "limit of",
    "should be [1,",
    "must be <=",
    ">",
];

const OUT_OF_CREDIT: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "insufficient credits",
    "credit balance",
    "billing_",
    "spend limit",
    "spend_limit",
    "spending limit",
    "api usage limits",
];

const CERTIFICATE_HINT: &str = "To trust a private CA, point SSL_CERT_FILE at a PEM file that holds it.";

/// An error, and what may still be tried.
#[derive(Debug, PartialEq)]
pub(crate) struct HttpFailure {
    pub error: ModelError,
    pub recourse: Recourse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recourse {
    Retry,
    /// Another attempt may take as long to fail.
    RetryAfterSilence,
    /// No connection was made: worth a long wait only if the server is known to exist.
    Reconnect,
    /// This endpoint will not recover soon, but the request is sound.
    Fallback,
    None,
}

impl From<ModelError> for HttpFailure {
    fn from(error: ModelError) -> Self {
        let passing =
            matches!(error.category, Category::Availability | Category::RateLimit | Category::Transport);
        Self { error, recourse: if passing { Recourse::Retry } else { Recourse::None } }
    }
}

impl HttpFailure {
    pub fn new(category: Category, message: impl Into<String>) -> Self {
        ModelError::new(category, message).into()
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.error.hint = Some(hint.into());
        self
    }

    pub fn then(self, recourse: Recourse) -> Self {
        Self { recourse, ..self }
    }

    pub fn cut() -> Self {
        Self::new(Category::Transport, "The reply was cut off before its end")
    }

    pub fn stalled(after: Duration) -> Self {
        Self::new(
            Category::Transport,
            format!("The reply stalled: it timed out after {after:?} without progress"),
        )
        .hint("For a model that pauses for longer, raise `stallTimeoutMs`.")
        .then(Recourse::RetryAfterSilence)
    }

    pub fn slept() -> Self {
        Self::new(Category::Transport, "The machine slept during the request")
    }

    /// The output that the account's credit is enough for, as OpenRouter says when it refuses more.
    pub fn affordable_tokens(&self) -> Option<u64> {
        number_after(&self.error.message, "can only afford")
            .filter(|_| self.error.category == Category::Access)
    }

    pub fn timed_out(endpoint: &Endpoint, after: Duration) -> Self {
        let message = format!("The request to {} timed out after {after:?}", shown(&endpoint.url));
        Self::new(Category::Transport, message).hint("For a slow model, raise `modelTimeoutMs`.")
    }

    /// The server's words in lower case, if it may have refused the form of the request.
    pub fn refusal_words(&self, endpoint: &Endpoint) -> Option<String> {
        // llama.cpp refuses with a 500, and a vLLM overflow may be the fault of the output limit.
        matches!(self.error.category, Category::InvalidRequest | Category::Availability | Category::Context)
            .then(|| self.error.message.replace(&shown(&endpoint.url), "").to_lowercase())
    }

    pub fn too_large(what: &str, limit: usize) -> Self {
        Self::excess(&format!("{what} of more than {} MiB", limit >> 20))
    }

    /// Refuses JSON that would take too much memory once it is parsed.
    pub fn check_values(json: &[u8]) -> Result<(), Self> {
        match text::has_too_many_values(json) {
            true => Err(Self::excess("JSON of more than a million values")),
            false => Ok(()),
        }
    }

    fn excess(what: &str) -> Self {
        Self::new(Category::Runtime, format!("The server sent {what}"))
            .hint("Check `endpoint`; `maxOutputTokens` stops a model that never ends.")
            .then(Recourse::Fallback)
    }

    /// The server said "200", and then something that this adapter cannot read.
    pub fn foreign(endpoint: &Endpoint, body: &str) -> Self {
        let message = format!("{} sent no model reply: {}", shown(&endpoint.url), endpoint.quote(body));
        Self::new(Category::Unknown, message)
            .hint("Check that `endpoint` is the full URL of the API that `adapter` names.")
    }

    pub fn no_client(error: &dyn Error) -> Self {
        Self::new(Category::Transport, format!("Cannot set up HTTP: {error}"))
            .hint("Install the system's CA certificates, or point SSL_CERT_FILE at a readable PEM file.")
            .then(Recourse::Fallback)
    }

    pub fn transport(endpoint: &Endpoint, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes: Vec<_> =
            std::iter::successors(error.source(), |&e| e.source()).map(|e| e.to_string()).collect();
        // The first of several causes only repeats that the request failed.
        let cause = causes.get(usize::from(causes.len() > 1)..).unwrap_or_default().join(": ");
        let url = shown(&endpoint.url);
        let cause = endpoint.quote(&cause);
        if error.is_builder() {
            return Self::new(Category::InvalidRequest, format!("Cannot use {url}: {cause}"));
        }
        if !error.is_connect() {
            return Self::new(Category::Transport, format!("The connection to {url} broke: {cause}"));
        }
        let failure = Self::new(Category::Transport, format!("Cannot reach {url}: {cause}"));
        if cause.contains("certificate") {
            failure.hint(CERTIFICATE_HINT).then(Recourse::Fallback)
        } else if crate::is_loopback(&endpoint.url) {
            failure.hint("Start the server, or correct `endpoint`.").then(Recourse::Reconnect)
        } else {
            failure.hint("Check `endpoint`, the network and HTTPS_PROXY.").then(Recourse::Reconnect)
        }
    }

    /// An answer whose status is not a success.
    pub fn refusal(endpoint: &Endpoint, status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        if (300..400).contains(&status) {
            let location = headers.get("location").and_then(|to| endpoint.url.join(to.to_str().ok()?).ok());
            let to = location.map_or("another place".into(), |to| endpoint.quote(&shown(&to)));
            let message = format!("{} redirects ({status}) to {to}", shown(&endpoint.url));
            return Self::new(Category::InvalidRequest, message).hint(
                "Tenon follows no redirect. If you trust that URL with the key, make it the `endpoint`.",
            );
        }
        let body = String::from_utf8_lossy(body);
        let json = serde_json::from_str(&body).unwrap_or_else(|_| Value::from(body));
        // As JSON of Tenon's own spelling, in which the log can find secrets.
        tenon_types::log::trace!("Received {json}");
        classify(endpoint, Some(status), retry_after(headers), &json)
    }

    /// An error inside an answer whose status was a success.
    pub fn reported(endpoint: &Endpoint, frame: &Value) -> Self {
        classify(endpoint, None, None, frame)
    }
}

pub(crate) fn mentions(words: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| words.contains(phrase))
}

fn classify(endpoint: &Endpoint, status: Option<u16>, wait: Option<Duration>, body: &Value) -> HttpFailure {
    // Google wraps its error in a list.
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
    let words = endpoint.quote(&words_of(error));
    let labels = [&error["type"], &error["code"], &error["status"], &error["details"]["error_code"]];
    let all = format!("{words} {}", labels.map(|label| label.as_str().unwrap_or_default()).join(" "))
        .to_lowercase();
    let says = |phrases: &[&str]| mentions(&all, phrases);
    let stated_wait = error["details"]
        .as_array()
        .into_iter()
        .flatten()
        .find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0));
    // Google names the quota only here, and may ask for a wait of seconds although it is back the next day.
    let mut quotas = list_of(&error["details"]).iter().flat_map(|detail| list_of(&detail["violations"]));
    let is_daily = quotas.any(|quota| text_of(&quota["quotaId"]).contains("PerDay"));
    let wait = wait.or(stated_wait).filter(|wait| !is_daily || wait.as_secs() > 600);
    let url = shown(&endpoint.url);
    let message = match status {
        Some(status) if words.is_empty() => format!("{url} answered {status}"),
        Some(status) => format!("{url} answered {status}: {words}"),
        None => format!("{url} reported an error: {words}"),
    };
    let fail = |category| HttpFailure::new(category, message);
    let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
    let code = code.filter(|code| (400..600).contains(code));
    let status = status.map(u64::from).or(code).unwrap_or_else(|| status_by_name(&all));
    // Google words its limit per minute like a used-up quota, but says how long to wait.
    let no_credit = says(OUT_OF_CREDIT) || (says(&["exceeded your current quota"]) && wait.is_none());
    let mut failure = match status {
        429 if is_daily => fail(Category::Access)
            .hint("The quota for today is used up. Wait for it, raise it with the provider, or configure `fallbacks`.")
            .then(Recourse::Fallback),
        _ if status == 402 || no_credit => fail(Category::Access)
            .hint("Add credit or raise the limit in your account with the provider.")
            .then(Recourse::Fallback),
        429 => fail(Category::RateLimit),
        _ if status == 401 || (status == 400 && says(&["api key"])) => {
            fail(Category::Access).hint(match endpoint.key {
                Some(_) => "Check the key that `credentialRef` names.",
                None => "No key was sent. Set `credentialRef` to `env:NAME` or `file:PATH`.",
            })
        }
        403 => fail(Category::Access).hint("Check that the key may use this model."),
        407 => fail(Category::Access).hint("Put the proxy's user and password in its URL."),
        _ if status == 413 || says(OVERFLOW) => {
            let mut failure = fail(Category::Context);
            failure.error.context_tokens = error["n_ctx"].as_u64().or_else(|| stated_window(&all));
            failure
        }
        404 | 405 => fail(Category::InvalidRequest).hint(format!(
            "Check that the model {:?} exists there, and that `endpoint` is the full URL of the API.",
            endpoint.model
        )),
        409 => fail(Category::Conflict),
        501 | 505 => fail(Category::InvalidRequest),
        408 | 425 | 500.. => fail(Category::Availability),
        400.. => fail(Category::InvalidRequest),
        _ => fail(Category::Unknown),
    };
    failure.error.retry_after = wait;
    failure
}

/// The message of an error object, wherever this server puts it.
fn words_of(error: &Value) -> String {
    let said = [&error["message"], &error["error"], &error["detail"], error];
    let mut words =
        said.iter().find_map(|said| said.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    // OpenAI names the parameter apart; OpenRouter keeps the words of the provider behind it apart.
    for more in [&error["param"], &error["metadata"]["raw"]].into_iter().filter_map(Value::as_str) {
        if !words.contains(more) {
            words = format!("{words} ({more})");
        }
    }
    words
}

/// The status that an error inside a stream would have had. The request had been accepted, so one of no
/// known kind is the server's fault.
fn status_by_name(words: &str) -> u64 {
    let names: [(&[&str], u64); 5] = [
        (&["rate_limit", "rate limit", "resource_exhausted"], 429),
        (&["authentication", "invalid_api_key"], 401),
        (&["permission"], 403),
        (&["not_found"], 404),
        (&["invalid_", "bad_request", "badrequest", "_policy"], 400),
    ];
    names.iter().find(|(names, _)| mentions(words, names)).map_or(500, |&(_, status)| status)
}

fn stated_window(words: &str) -> Option<u64> {
    WINDOW_FOLLOWS.iter().find_map(|phrase| number_after(words, phrase).filter(|&tokens| tokens >= 256))
}

pub(crate) fn number_after(words: &str, phrase: &str) -> Option<u64> {
    let rest = words.split_once(phrase)?.1.trim_start().chars();
    rest.filter(|&c| c != ',').take_while(char::is_ascii_digit).collect::<String>().parse().ok()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let date = |text| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    header("retry-after-ms").and_then(|text| seconds(text, 0.001)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| {
            // By the server's own clock, which may differ from this one.
            let now = header("date").and_then(date).unwrap_or_else(jiff::Timestamp::now);
            Some(date(text)?.duration_since(now).try_into().unwrap_or_default())
        })
    })
}

/// A wait that a server states. It is capped at a year, so that a clock can add it.
fn seconds(number: &str, unit: f64) -> Option<Duration> {
    let number = number.trim().parse::<f64>().ok().filter(|number| number.is_finite())?;
    Duration::try_from_secs_f64((number * unit).min(365.0 * 86_400.0)).ok()
}
