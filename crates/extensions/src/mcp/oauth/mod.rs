//! OAuth for servers over HTTP. Only `login` involves the user; a session uses and refreshes what it stored.

mod login;
mod store;

use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationMetadata, OAuthClientConfig, OAuthHttpClient,
    OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest,
};
use tenon_models::{HttpClients, is_loopback};
use url::Url;

pub use self::login::Login;
use self::store::LoginFile;
use super::bounds;
use super::failure::{McpFailure, McpPhase, cause, logged};
use super::target::{HttpTarget, ServerEnvironment};

const BODY_LIMIT: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) type OAuthClient = AuthClient<bounds::BoundedHttp>;

/// A client that sends the stored token, if there is one and the user has set no `Authorization` header.
pub(super) async fn client(
    remote: &HttpTarget,
    around: &ServerEnvironment,
) -> Result<OAuthClient, McpFailure> {
    let http =
        around.web.client(&remote.url).await.map_err(|cause| McpFailure::new(McpPhase::Connect, cause))?;
    let restored = async {
        let mut manager = manager(remote, around).await?;
        let store = LoginFile::of(remote, around);
        let saved = store.read().await?.filter(|_| !remote.headers.contains_key("authorization"));
        if let Some(saved) = saved {
            manager.set_credential_store(store);
            discover(&mut manager, remote, around, saved.challenge.as_deref()).await?;
            // A token for another authorization server than the present one is not used.
            if !manager.initialize_from_store().await? {
                return self::manager(remote, around).await;
            }
            let mut client = OAuthClientConfig::new(saved.credentials.client_id, remote.url.as_str());
            client.client_secret = saved.client_secret.or_else(|| remote.oauth.client_secret.clone());
            manager.configure_client(client)?;
        }
        Ok(manager)
    };
    let manager =
        restored.await.map_err(|error: AuthError| McpFailure::new(McpPhase::Authorization, cause(&error)))?;
    Ok(AuthClient::new(bounds::BoundedHttp(http), manager))
}

async fn manager(remote: &HttpTarget, around: &ServerEnvironment) -> Result<AuthorizationManager, AuthError> {
    let http = Arc::new(OAuthHttp::of(remote, around));
    AuthorizationManager::new_with_oauth_http_client(remote.url.clone(), http).await
}

/// Finds the authorization server. Some servers say where it is only in their `challenge`.
async fn discover(
    manager: &mut AuthorizationManager,
    remote: &HttpTarget,
    around: &ServerEnvironment,
    challenge: Option<&str>,
) -> Result<(), AuthError> {
    let is_own = |issuer: &str| Url::parse(issuer).is_ok_and(|url| url.origin() == remote.url.origin());
    let metadata = match manager.resolve_metadata_from_challenge(challenge).await {
        // By the edition of March 2025, the metadata is at the server's root even if the issuer has a path.
        Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
            if is_own(&expected_issuer) && is_own(&received_issuer) =>
        {
            let url = remote.url.join("/.well-known/oauth-authorization-server")?;
            let answer =
                OAuthHttp::of(remote, around).send(reqwest::Request::new(reqwest::Method::GET, url)).await;
            let found =
                answer.ok().and_then(|it| serde_json::from_slice::<AuthorizationMetadata>(it.body()).ok());
            found
                .filter(|metadata| metadata.issuer.as_ref() == Some(&received_issuer))
                .ok_or(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })?
        }
        found => found?.metadata,
    };
    manager.set_metadata(metadata);
    Ok(())
}

/// Whether a server may send Tenon or the user's browser to this address.
fn may_reach(server: &Url, url: &Url) -> bool {
    match (url.scheme(), is_loopback(url)) {
        ("http" | "https", true) => is_loopback(server),
        ("https", false) => true,
        ("http", false) => server.scheme() == "http" && server.host() == url.host(),
        _ => false,
    }
}

struct OAuthHttp {
    web: HttpClients,
    server: Url,
}

impl OAuthHttp {
    fn of(remote: &HttpTarget, around: &ServerEnvironment) -> Self {
        Self { web: around.web.clone(), server: remote.url.clone() }
    }

    async fn send(
        &self,
        mut request: reqwest::Request,
    ) -> Result<http::Response<Vec<u8>>, OAuthHttpClientError> {
        if !may_reach(&self.server, request.url()) {
            return Err("the server names an address that is unencrypted, or is on this machine".into());
        }
        *request.timeout_mut() = Some(PATIENCE);
        let client = self.web.client(request.url()).await?;
        let method = request.method().clone();
        let url = request.url().clone();
        let mut response = logged(method.as_str(), url.as_str(), client.execute(request)).await?;
        let mut answer = http::Response::new(Vec::new());
        *answer.status_mut() = response.status();
        *answer.headers_mut() = response.headers().clone();
        // Discovery also asks the server itself, whose stream may never end.
        let kind = answer.headers().get("content-type");
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        while !is_stream && let Some(chunk) = response.chunk().await? {
            answer.body_mut().extend_from_slice(&chunk);
            if answer.body().len() > BODY_LIMIT {
                return Err("the answer is over 1 MiB".into());
            }
        }
        Ok(answer)
    }
}

impl OAuthHttpClient for OAuthHttp {
    fn execute(&self, asked: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async { self.send(asked.request.try_into()?).await })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_remote_server_can_name_only_remote_encrypted_addresses() {
        for (server, url, is_allowed) in [
            ("https://mcp.example", "https://login.example/a", true),
            ("https://mcp.example", "http://login.example/a", false),
            ("https://mcp.example", "https://localhost/a", false),
            ("https://mcp.example", "file:///a", false),
            ("http://localhost:1", "http://localhost:2/a", true),
            ("http://localhost:1", "javascript:a", false),
        ] {
            assert_eq!(
                super::may_reach(&server.parse().unwrap(), &url.parse().unwrap()),
                is_allowed,
                "{url}"
            );
        }
    }
}
