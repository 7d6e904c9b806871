//! The authorization code flow with PKCE, through the user's browser and a redirect to loopback.

use std::net::Ipv4Addr;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
};
use tenon_types::{Code, Fault};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::store::{LoginFile, SavedLogin};
use super::{discover, manager, may_reach};
use crate::mcp::failure::{FaultWriter, cause};
use crate::mcp::target::{HttpTarget, ServerTarget};
use crate::mcp::{McpPhase, Server};

const REQUEST_LIMIT: u64 = 32 * 1024;
const PAGE: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\r\n\
                    Tenon has the answer. You can close this page and go back to the terminal.\n";
const NO_PAGE: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// A login that waits for the user. What was stored before stays until it has succeeded.
pub struct Login {
    /// For the user to open. It is `https`, or `http` on the server's own host.
    pub url: Url,
    redirect: Url,
    listener: TcpListener,
    manager: AuthorizationManager,
    granted: InMemoryCredentialStore,
    client_secret: Option<String>,
    challenge: Option<String>,
    store: LoginFile,
    fault_writer: Arc<FaultWriter>,
}

fn failed(fault_writer: &FaultWriter, cause: impl std::fmt::Display) -> Fault {
    fault_writer.tell(Fault::new(Code::MCP_LOGIN_FAILED, format!("the login failed: {cause}")))
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find_map(|(key, value)| (key == name).then(|| value.into()))
}

impl Server {
    fn remote(&self) -> Result<&HttpTarget, Fault> {
        match &self.plan {
            Ok(ServerTarget::Remote(remote)) => Ok(remote),
            Ok(ServerTarget::Process(_)) => Err(failed(&self.fault_writer, "it is a program")
                .hint("Give it its key in a variable of its `env`.")),
            Err(flaw) => Err(failed(&self.fault_writer, flaw)),
        }
    }

    /// `scopes` are asked for on top of those that the last login got.
    pub async fn login(self: &Arc<Self>, scopes: &[String]) -> Result<Login, Fault> {
        let remote = self.remote()?;
        if remote.headers.contains_key("authorization") {
            return Err(failed(
                &self.fault_writer,
                "its `Authorization` header would be sent in place of the token",
            )
            .hint("Correct the header, or remove it and log in."));
        }
        let challenge = match self.connect().await {
            Err(failure) if failure.phase == McpPhase::Connect => return Err(failure.into()),
            outcome => outcome.err().and_then(|failure| failure.challenge),
        };
        let port = remote.oauth.callback_port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
            failed(&self.fault_writer, format!("port {port} cannot be opened: {error}"))
                .hint("Change `oauth.callbackPort`.")
        })?;
        self.authorize(remote, listener, challenge, scopes).await.map_err(|error| {
            let fault = failed(&self.fault_writer, cause(&error));
            match error {
                AuthError::RegistrationFailed(_) => {
                    fault.hint("Register a client with the provider, and name it in `oauth.clientId`.")
                }
                _ => fault,
            }
        })
    }

    async fn authorize(
        &self,
        remote: &HttpTarget,
        listener: TcpListener,
        challenge: Option<String>,
        further_scopes: &[String],
    ) -> Result<Login, AuthError> {
        let address = listener.local_addr().map_err(|error| AuthError::InternalError(error.to_string()))?;
        let redirect = Url::parse(&format!("http://{address}/callback"))?;
        let mut manager = manager(remote, &self.around).await?;
        let store = LoginFile::of(remote, &self.around);
        let granted = InMemoryCredentialStore::new();
        manager.set_credential_store(granted.clone());
        let earlier = store.read().await?;
        let challenge = challenge.or_else(|| earlier.as_ref()?.challenge.clone());
        discover(&mut manager, remote, &self.around, challenge.as_deref()).await?;
        let mut scopes = match remote.oauth.scopes.clone() {
            scopes if scopes.is_empty() => manager.select_initial_scopes(&[]).await,
            scopes => scopes,
        };
        let earlier = earlier.filter(|_| !further_scopes.is_empty());
        for scope in earlier.iter().flat_map(|saved| &saved.credentials.granted_scopes).chain(further_scopes)
        {
            if !scopes.contains(scope) {
                scopes.push(scope.clone());
            }
        }
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client_secret = match &remote.oauth.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, redirect.as_str());
                client.client_secret = remote.oauth.client_secret.clone();
                manager.configure_client(client).map(|()| None)?
            }
            None => manager.register_client("Tenon", redirect.as_str(), &scopes).await?.client_secret,
        };
        let url = Url::parse(&manager.get_authorization_url(&scopes).await?)?;
        if !may_reach(&remote.url, &url) {
            return Err(AuthError::MetadataError("the page to log in on is not an https one".into()));
        }
        Ok(Login {
            url,
            redirect,
            listener,
            manager,
            granted,
            client_secret,
            challenge,
            store,
            fault_writer: Arc::clone(&self.fault_writer),
        })
    }

    pub async fn has_login(&self) -> bool {
        let Ok(remote) = self.remote() else { return false };
        LoginFile::of(remote, &self.around).read().await.is_ok_and(|saved| saved.is_some())
    }

    /// Deletes the stored login, and says whether there was one.
    pub async fn logout(&self) -> Result<bool, Fault> {
        let Ok(remote) = self.remote() else { return Ok(false) };
        let removed = LoginFile::of(remote, &self.around).remove().await;
        removed.map_err(|error| self.fault_writer.tell(Fault::new(Code::MCP_LOGIN_FAILED, cause(&error))))
    }
}

impl Login {
    /// The address that a browser was sent to, if it is the answer to this login.
    pub fn answer_in(&self, address: &str) -> Option<Url> {
        let url = self.redirect.join(address.trim()).ok()?;
        (parameter(&url, "state")? == parameter(&self.url, "state")?).then_some(url)
    }

    /// Waits for the browser. Other requests to the port are turned away, and a silent one holds nothing up.
    pub async fn redirected(&self) -> Result<Url, Fault> {
        let mut visitors = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    visitors.push(self.receive(accepted.map_err(|error| failed(&self.fault_writer, error))?.0));
                }
                Some(answer) = visitors.next() => if let Some(url) = answer {
                    return Ok(url);
                },
            }
        }
    }

    async fn receive(&self, mut stream: TcpStream) -> Option<Url> {
        let mut lines = BufReader::new((&mut stream).take(REQUEST_LIMIT)).lines();
        let answer = self.answer_in(lines.next_line().await.ok()??.split(' ').nth(1)?);
        while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
        let _ = stream.write_all(if answer.is_some() { PAGE } else { NO_PAGE }.as_bytes()).await;
        answer
    }

    /// Trades the answer's code for a token, and stores that. It gives the scopes that were granted.
    pub async fn finish(self, answer: &Url) -> Result<Vec<String>, Fault> {
        let [code, state, issuer, error, about] =
            ["code", "state", "iss", "error", "error_description"].map(|name| parameter(answer, name));
        let (Some(code), Some(state)) = (code, state) else {
            return Err(failed(
                &self.fault_writer,
                about.or(error).unwrap_or("the answer holds no code".into()),
            ));
        };
        let stored = async {
            self.manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref()).await?;
            let credentials = self.granted.load().await?.ok_or(AuthError::AuthorizationRequired)?;
            let saved =
                SavedLogin { credentials, client_secret: self.client_secret, challenge: self.challenge };
            let _turn = self.store.acquire_refresh_guard().await?;
            self.store.write(&saved).await.map(|()| saved.credentials.granted_scopes)
        };
        stored.await.map_err(|error| failed(&self.fault_writer, cause(&error)))
    }
}
