//! What a hosted provider says of a model, kept in a file so that it is asked once a day and not at each launch.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tenon_types::log::OrWarn;
use tenon_types::{Digest, layout, lock, text};
use tokio::time::timeout;

use crate::{Endpoint, ModelFacts, Providers, catalog};

const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);
const ANSWER_WAIT: Duration = Duration::from_secs(5);

impl Endpoint {
    /// Takes its facts from the server's last answer in this folder, else from the catalog. It uses no network.
    pub fn recall_facts(&mut self, folder: &Path) {
        self.facts = catalog::facts(self.vendor, &self.model);
        if !self.is_hosted() {
            return;
        }
        let path = folder.join(format!("{}.json", text::head(Digest::of(self.origin()).as_str(), 32)));
        let stored = read(&path);
        if stored.as_ref().is_none_or(|(_, age)| *age >= FRESH_FOR) {
            self.outdated_facts = Some(path);
        }
        if let Some((told, _)) = stored {
            self.facts = told.or(self.facts.clone());
        }
    }
}

impl Providers {
    /// Asks the server, if that is due. Only a model of which nothing is known waits for the answer.
    pub(crate) async fn renew_facts(&self, endpoint: &mut Endpoint) {
        let Some(path) = endpoint.outdated_facts.clone() else { return };
        let asking = self.clone().ask_once(endpoint.clone(), path);
        if endpoint.facts == ModelFacts::default() {
            endpoint.facts = asking.await;
        } else {
            tokio::spawn(asking);
        }
        endpoint.outdated_facts = None;
    }

    /// The sessions of a process share one answer. A server that gives none is also left alone for a day.
    async fn ask_once(self, endpoint: Endpoint, path: PathBuf) -> ModelFacts {
        let answer = Arc::clone(lock(&self.told_facts).entry(path.clone()).or_default());
        let ask = || async {
            let models = timeout(ANSWER_WAIT, self.list_models(&endpoint)).await.ok().and_then(Result::ok);
            let told = models.into_iter().flatten().find(|model| model.id == endpoint.model);
            let keep = move || {
                let facts =
                    told.map(|model| model.facts).or_else(|| Some(read(&path)?.0)).unwrap_or_default();
                write(&path, &facts).or_warn("keep what the provider says of the model");
                facts
            };
            tokio::task::spawn_blocking(keep).await.unwrap_or_default()
        };
        answer.get_or_init(ask).await.clone()
    }
}

/// With its age. A file that is half written counts as none.
fn read(path: &Path) -> Option<(ModelFacts, Duration)> {
    let file = File::open(path).ok()?;
    let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    Some((serde_json::from_reader(std::io::BufReader::new(file)).ok()?, age))
}

fn write(path: &Path, facts: &ModelFacts) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), layout::create_private_folder)?;
    fs::write(path, serde_json::to_vec(facts)?)
}
