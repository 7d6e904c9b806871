//! A server's login on disk: one private file for each address, so that no other server gets its token.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_types::{Digest, Secrets, async_trait, layout};

use crate::mcp::target::{HttpTarget, ServerEnvironment};
use crate::mcp::text_of;

#[derive(Clone)]
pub(super) struct LoginFile {
    path: PathBuf,
    secrets: Arc<Secrets>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SavedLogin {
    pub credentials: StoredCredentials,
    /// Of a client that Tenon registered.
    pub client_secret: Option<String>,
    /// The `WWW-Authenticate` header that led to the authorization server.
    pub challenge: Option<String>,
}

impl LoginFile {
    pub fn of(remote: &HttpTarget, around: &ServerEnvironment) -> Self {
        let path = around.folder.join("logins").join(Digest::of(remote.url.as_str()).as_str());
        Self { path, secrets: Arc::clone(&around.secrets) }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, AuthError> {
        let path = self.path.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await.map_err(io::Error::other).flatten();
        done.map_err(|error| AuthError::CredentialStoreError(format!("{}: {error}", self.path.display())))
    }

    /// A damaged file is no login.
    pub async fn read(&self) -> Result<Option<SavedLogin>, AuthError> {
        let bytes = self.on_disk(|path| absent_as_none(fs::read(path))).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).inspect(|saved| self.learn(saved)))
    }

    pub async fn write(&self, saved: &SavedLogin) -> Result<(), AuthError> {
        self.learn(saved);
        let text = json!(saved).to_string();
        self.on_disk(move |path| {
            let mut file = tempfile::NamedTempFile::new_in(made_folder(path)?)?;
            file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all())?;
            Ok(file.persist(path).map(drop)?)
        })
        .await
    }

    /// Says whether there was one.
    pub async fn remove(&self) -> Result<bool, AuthError> {
        let _turn = self.acquire_refresh_guard().await?;
        self.on_disk(|path| Ok(absent_as_none(fs::remove_file(path))?.is_some())).await
    }

    fn learn(&self, saved: &SavedLogin) {
        let tokens = json!(saved.credentials.token_response);
        let mut secrets = Secrets::default();
        for token in [&tokens["access_token"], &tokens["refresh_token"], &json!(saved.client_secret)] {
            secrets.add_token("OAUTH_TOKEN", text_of(token));
        }
        self.secrets.learn(&secrets);
    }
}

fn absent_as_none<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

fn made_folder(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    layout::create_private_folder(folder).map(|()| folder)
}

#[async_trait]
impl CredentialStore for LoginFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().await?.map(|saved| saved.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        match self.read().await? {
            Some(saved) if credentials.token_response.is_some() => {
                self.write(&SavedLogin { credentials, ..saved }).await
            }
            _ => Ok(()),
        }
    }

    /// Discovery that fails for a moment must not cost the login. Only the user removes one.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// A refresh token may be good for one use, so processes take turns.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let lock = self.on_disk(|path| {
            made_folder(path)?;
            let file =
                OpenOptions::new().append(true).create(true).mode(0o600).open(path.with_extension("lock"))?;
            file.lock().map(|()| file)
        });
        Ok(Some(CredentialRefreshGuard::new(lock.await?)))
    }
}
