//! A server on this machine: whether it answers, and the models that Ollama keeps.

use std::time::Duration;

use reqwest::{Method, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenon_types::{Category, ModelError};
use tokio::time::timeout;
use url::Url;

use crate::endpoint::shown;
use crate::failure::{HttpFailure, Recourse};
use crate::{Adapter, Endpoint, Providers, exchange};

const PING_WAIT: Duration = Duration::from_secs(2);
const ANSWER_WAIT: Duration = Duration::from_secs(60);
/// One line of a download's progress.
const LINE_LIMIT: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// Nothing takes a connection.
    Stopped,
    /// It takes a connection, and gives a server error or no answer, as while it loads a model.
    NotReady,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalModel {
    pub name: String,
    /// In bytes, with the parts that it shares with other models.
    #[serde(default)]
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullProgress {
    /// The server's name for the present step.
    pub status: String,
    /// In a step that fetches a file: the bytes so far, and all of them.
    pub bytes: Option<(u64, u64)>,
}

pub struct LocalApi {
    providers: Providers,
    url: Url,
}

impl LocalApi {
    pub fn new(providers: Providers, url: Url) -> Self {
        Self { providers, url }
    }

    /// The URL, fit to be shown.
    pub fn address(&self) -> String {
        shown(&self.url).trim_end_matches('/').into()
    }

    pub async fn state(&self) -> Readiness {
        let Ok(client) = self.providers.clients.get(&self.url).await else { return Readiness::Stopped };
        match client.get(self.url.clone()).timeout(PING_WAIT).send().await {
            Ok(answer) if !answer.status().is_server_error() => Readiness::Ready,
            Err(error) if error.is_connect() => Readiness::Stopped,
            _ => Readiness::NotReady,
        }
    }

    pub async fn installed(&self) -> Result<Vec<LocalModel>, ModelError> {
        self.list("tags").await
    }

    /// The models that are in memory now.
    pub async fn loaded(&self) -> Result<Vec<LocalModel>, ModelError> {
        self.list("ps").await
    }

    pub async fn delete(&self, name: &str) -> Result<(), ModelError> {
        self.send(Method::DELETE, &self.route("delete"), name, ANSWER_WAIT).await.map(drop)
    }

    /// Has the server download a model. It may be silent for `patience`, as while it verifies a file.
    pub async fn pull(
        &self,
        name: &str,
        patience: Duration,
        mut report: impl FnMut(PullProgress),
    ) -> Result<(), ModelError> {
        let endpoint = &self.route("pull");
        let mut response = self.send(Method::POST, endpoint, name, patience).await?;
        let mut line = Vec::new();
        let download = async {
            loop {
                let chunk =
                    timeout(patience, response.chunk()).await.map_err(|_| late(endpoint, patience))?;
                let chunk = chunk.map_err(|error| HttpFailure::transport(endpoint, error))?;
                for part in chunk.as_deref().unwrap_or(b"\n").split_inclusive(|&byte| byte == b'\n') {
                    if line.len() + part.len() > LINE_LIMIT {
                        let message = format!("The server sent a line of more than {} KiB", LINE_LIMIT >> 10);
                        return Err(HttpFailure::new(Category::Runtime, message));
                    }
                    line.extend_from_slice(part);
                    if part.ends_with(b"\n") {
                        match progress(endpoint, &std::mem::take(&mut line))? {
                            Some(step) if step.status == "success" => return Ok(()),
                            step => step.into_iter().for_each(&mut report),
                        }
                    }
                }
                if chunk.is_none() {
                    return Err(HttpFailure::cut());
                }
            }
        };
        download.await.map_err(|failure| ModelError {
            hint: Some("Check the model's name and the network. Another pull keeps what has arrived.".into()),
            ..failure.error
        })
    }

    async fn list(&self, route: &str) -> Result<Vec<LocalModel>, ModelError> {
        let endpoint = self.route(route);
        let answer = self.providers.fetch(&endpoint, endpoint.url.clone(), None, ANSWER_WAIT).await;
        let models = answer.and_then(|answer| {
            let models = answer.get("models").and_then(|models| Option::deserialize(models).ok());
            models.ok_or_else(|| HttpFailure::foreign(&endpoint, &answer.to_string()))
        });
        models.map(Option::unwrap_or_default).map_err(with_remedy)
    }

    async fn send(
        &self,
        method: Method,
        endpoint: &Endpoint,
        name: &str,
        wait: Duration,
    ) -> Result<Response, ModelError> {
        let body = json!({"model": name}).to_string().into();
        let sent = exchange::send(method, &self.providers, endpoint, Some(body));
        timeout(wait, sent).await.unwrap_or_else(|_| Err(late(endpoint, wait))).map_err(with_remedy)
    }

    /// A route of Ollama's own API, with no key.
    fn route(&self, name: &str) -> Endpoint {
        let mut url = self.url.clone();
        url.set_path(&format!("/api/{name}"));
        Endpoint::new(Adapter::ChatCompletions, url, "")
    }
}

impl LocalModel {
    /// Whether Ollama takes `name` for this model. It ignores letter case, and has a default host,
    /// namespace and tag.
    pub fn is_named(&self, name: &str) -> bool {
        let short = |name: &str| {
            let name = name.trim().to_lowercase();
            let start = ["https://", "http://", "registry.ollama.ai/", "library/"];
            let name = start.iter().fold(&*name, |name, start| name.strip_prefix(start).unwrap_or(name));
            name.strip_suffix(":latest").unwrap_or(name).to_owned()
        };
        short(&self.name) == short(name)
    }
}

fn progress(endpoint: &Endpoint, line: &[u8]) -> Result<Option<PullProgress>, HttpFailure> {
    let line = String::from_utf8_lossy(line);
    let frame: Value = match serde_json::from_str(&line) {
        Ok(frame) => frame,
        Err(_) if line.trim().is_empty() => return Ok(None),
        Err(_) if line.starts_with('{') => return Err(HttpFailure::cut()),
        Err(_) => return Err(HttpFailure::foreign(endpoint, &line)),
    };
    if !frame["error"].is_null() {
        return Err(HttpFailure::reported(endpoint, &frame));
    }
    let total = frame["total"].as_u64().filter(|&total| total > 0);
    let bytes = total.map(|total| (frame["completed"].as_u64().unwrap_or(0).min(total), total));
    Ok(frame["status"].as_str().map(|status| PullProgress { status: endpoint.quote(status), bytes }))
}

fn late(endpoint: &Endpoint, wait: Duration) -> HttpFailure {
    HttpFailure::new(Category::Transport, format!("{} was silent for {wait:?}", shown(&endpoint.url)))
}

/// The usual remedies speak of `endpoint`, which plays no part here.
fn with_remedy(failure: HttpFailure) -> ModelError {
    let hint = match failure.recourse {
        Recourse::Reconnect => "Start the server with `tenon provider start`.",
        _ => {
            "Check the model's name, and that `localServer.url` is that of Ollama: no other server has this API."
        }
    };
    ModelError { hint: Some(hint.into()), ..failure.error }
}
