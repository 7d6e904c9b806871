//! Starting and stopping the model server on this machine, and looking after its models.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use tenon_models::{LocalApi, LocalModel, PullProgress, Readiness};
use tenon_sandbox::{Service, ServiceSpec};
use tenon_types::{CancellationToken, Code, Digest, Fault, Secrets, text};

const START_FAILED: Code = Code::new("server_start_failed");

/// A server tells nobody when it is ready, so it is asked this often.
const ASKING_PAUSE: Duration = Duration::from_millis(50);
const TAIL_BYTES: u64 = 64 << 10;
const TAIL_LINES: usize = 12;

/// The server that `localServer` describes. It need not be running.
pub struct LocalServer {
    pub(crate) api: LocalApi,
    pub(crate) service: Service,
    pub(crate) spec: ServiceSpec,
    /// Tells a server that was started with these settings from one that was started with others.
    pub(crate) settings: Digest,
    pub(crate) start_timeout: Duration,
    pub(crate) pull_patience: Duration,
    pub(crate) named_models: Vec<String>,
    pub(crate) secrets: Secrets,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerStatus {
    pub url: String,
    pub state: Readiness,
    /// Whether a server that Tenon started is running, even if with earlier settings.
    pub started_by_tenon: bool,
    /// That server was started with other settings than the present ones.
    pub settings_changed: bool,
    /// The output of the last server that Tenon started.
    pub log: Option<PathBuf>,
}

#[derive(Debug)]
pub struct StartFailure {
    pub fault: Fault,
    /// The last lines of the server's output, masked.
    pub log_tail: Vec<String>,
}

/// What pruning would do.
#[derive(Clone, Debug)]
pub struct Pruning {
    pub delete: Vec<LocalModel>,
    pub keep: Vec<LocalModel>,
}

impl From<Fault> for StartFailure {
    fn from(fault: Fault) -> Self {
        Self { fault, log_tail: Vec::new() }
    }
}

impl LocalServer {
    pub async fn status(&self) -> Result<ServerStatus, Fault> {
        let state = self.api.state().await;
        let (label, log) = self
            .on_disk(|service| Ok((service.label()?, Some(service.log()).filter(|log| log.exists()))))
            .await?;
        let is_ours = label.as_deref() == Some(self.settings.as_str());
        Ok(ServerStatus {
            url: self.api.address(),
            state: if is_ours && state == Readiness::Stopped { Readiness::NotReady } else { state },
            started_by_tenon: label.is_some(),
            settings_changed: label.is_some() && !is_ours,
            log,
        })
    }

    /// Waits until the server is ready, and tells whether this call started it. If it did, a failure or
    /// a cancellation leaves nothing running.
    pub async fn start(&self, cancel: &CancellationToken) -> Result<(ServerStatus, bool), StartFailure> {
        let before = self.status().await?;
        let spec = self.spec.clone();
        let label = self.settings.clone();
        let launched = before.state == Readiness::Stopped
            && self.on_disk(move |service| service.start(&spec, label.as_str())).await?;
        let waited = cancel.run_until_cancelled(tokio::time::timeout(self.start_timeout, self.wait())).await;
        let problem = match waited {
            Some(Ok(Ok(status))) if status.state == Readiness::Ready => return Ok((status, launched)),
            Some(Ok(Err(fault))) => return Err(fault.into()),
            Some(Ok(Ok(_))) => Fault::new(START_FAILED, "The server ended before it answered")
                .hint("Check that it is installed, and `localServer` in the configuration."),
            Some(Err(_)) => {
                let url = self.api.address();
                let time = self.start_timeout;
                Fault::new(START_FAILED, format!("The server was not ready at {url} within {time:?}"))
                    .hint("Check `localServer.url`, or raise `localServer.startTimeoutMs`.")
            }
            None => Fault::new(Code::CANCELLED, "Cancelled"),
        };
        if launched {
            self.on_disk(Service::stop).await?;
        }
        let was_ours = before.started_by_tenon || before.state == Readiness::Stopped;
        let log_tail = if was_ours && !cancel.is_cancelled() { self.log_tail().await? } else { Vec::new() };
        Err(StartFailure { fault: problem, log_tail })
    }

    /// Waits until the server is ready or gone.
    async fn wait(&self) -> Result<ServerStatus, Fault> {
        loop {
            let status = self.status().await?;
            if status.settings_changed {
                return Err(Fault::new(START_FAILED, "Tenon already runs a server with other settings")
                    .hint("Run `tenon provider stop` first."));
            }
            if status.state != Readiness::NotReady {
                return Ok(status);
            }
            tokio::time::sleep(ASKING_PAUSE).await;
        }
    }

    async fn log_tail(&self) -> Result<Vec<String>, Fault> {
        let read = |service: &Service| {
            let mut log = File::open(service.log())?;
            let mut bytes = Vec::new();
            let start = log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
            log.take(TAIL_BYTES).read_to_end(&mut bytes).map(|_| (start, bytes))
        };
        let (start, bytes) = self.on_disk(read).await?;
        let tail = self.secrets.mask(&text::plain(&String::from_utf8_lossy(&bytes))).into_owned();
        // A line that was cut may begin with the end of a secret.
        let lines: Vec<_> =
            tail.lines().skip(usize::from(start > 0)).filter(|line| !line.is_empty()).collect();
        Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| text::line(line, 300)).collect())
    }

    /// Stops the server if Tenon started it, and tells whether there was one.
    pub async fn stop(&self) -> Result<(ServerStatus, bool), Fault> {
        let stopped = self.on_disk(Service::stop).await?;
        let status = self.status().await?;
        if !stopped && !status.started_by_tenon && status.state != Readiness::Stopped {
            let message =
                format!("Tenon did not start the server at {}, so it leaves it running", status.url);
            return Err(Fault::new(Code::new("not_started_by_tenon"), message)
                .hint("Stop it in the way that it was started."));
        }
        Ok((status, stopped))
    }

    /// Downloads a model, and gives the name that Ollama knows it by.
    pub async fn pull<'a>(&self, name: &'a str, report: impl FnMut(PullProgress)) -> Result<&'a str, Fault> {
        let name = without_provider(name);
        self.api.pull(name, self.pull_patience, report).await?;
        Ok(name)
    }

    /// The installed models that have these names. A name that none has is an error.
    pub async fn find(&self, names: &[String]) -> Result<Vec<LocalModel>, Fault> {
        among(&self.api.installed().await?, names)
    }

    /// Plans to delete each model that is not named in the configuration, in `keep`, or loaded now. If
    /// neither names an installed model, the user's choice is not known, and that takes `all`.
    pub async fn plan_pruning(&self, keep: &[String], all: bool) -> Result<Pruning, Fault> {
        let installed = self.api.installed().await?;
        let loaded = self.api.loaded().await?;
        let kept = among(&installed, keep)?;
        let is_wanted = |model: &LocalModel| {
            kept.contains(model) || self.named_models.iter().any(|name| has_name(model, name))
        };
        if !all && !installed.is_empty() && !installed.iter().any(is_wanted) {
            let message = "The configuration names none of the installed models, so pruning would spare none";
            return Err(Fault::new(Code::new("nothing_to_keep"), message)
                .hint("Pass --keep NAME, or --all if that is what you want."));
        }
        let (keep, delete) = installed
            .into_iter()
            .partition(|model| is_wanted(model) || loaded.iter().any(|it| model.is_named(&it.name)));
        Ok(Pruning { delete, keep })
    }

    pub async fn delete(&self, model: &LocalModel) -> Result<(), Fault> {
        Ok(self.api.delete(&model.name).await?)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let service = self.service.clone();
        let done = tokio::task::spawn_blocking(move || work(&service)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            Fault::new(Code::IO_ERROR, format!("The local server cannot be managed: {error}"))
                .hint("Check the permissions and free space of the state folder.")
        })
    }
}

fn without_provider(name: &str) -> &str {
    match name.trim().split_once('/') {
        Some((provider, rest)) if provider.eq_ignore_ascii_case("ollama") => rest,
        _ => name.trim(),
    }
}

/// Any preset may lead to this server, so a doubt spares the model.
fn has_name(model: &LocalModel, configured: &str) -> bool {
    model.is_named(configured) || configured.split_once('/').is_some_and(|(_, name)| model.is_named(name))
}

fn among(installed: &[LocalModel], names: &[String]) -> Result<Vec<LocalModel>, Fault> {
    let mut found = Vec::new();
    for name in names {
        let named = |name| installed.iter().find(|model| model.is_named(name));
        let model = named(name).or_else(|| named(without_provider(name))).ok_or_else(|| {
            Fault::new(
                Code::new("model_not_found"),
                format!("No model `{}` is installed", text::line(name, 100)),
            )
            .hint("`tenon provider models ollama` lists them.")
        })?;
        if !found.contains(model) {
            found.push(model.clone());
        }
    }
    Ok(found)
}
