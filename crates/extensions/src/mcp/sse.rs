//! The HTTP transport of 2024: one stream of events from the server, whose first names where to post.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderName, HeaderValue};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpError};

use super::oauth::OAuthClient;
use super::target::HttpTarget;

type Error = StreamableHttpError<reqwest::Error>;

pub(super) struct Sse {
    client: OAuthClient,
    endpoint: Arc<str>,
    headers: HashMap<HeaderName, HeaderValue>,
    /// The name and the data of each event.
    events: BoxStream<'static, (String, String)>,
}

impl Sse {
    pub async fn connect(
        client: OAuthClient,
        HttpTarget { url, headers, .. }: &HttpTarget,
    ) -> Result<Self, Error> {
        let stream = client.get_stream(url.as_str().into(), None, None, None, headers.clone()).await?;
        let events = stream.scan((), |(), event| {
            std::future::ready(
                event.ok().map(|it| (it.event.unwrap_or_default(), it.data.unwrap_or_default())),
            )
        });
        let mut events = events.boxed();
        let wrong = |cause: &'static str| Error::UnexpectedServerResponse(cause.into());
        while let Some((name, data)) = events.next().await {
            if name == "endpoint" {
                // Another server must not get this one's headers and token.
                let endpoint =
                    url.join(data.trim()).ok().filter(|endpoint| endpoint.origin() == url.origin());
                let endpoint = endpoint.ok_or_else(|| wrong("it named an endpoint on another origin"))?;
                return Ok(Self {
                    client,
                    endpoint: endpoint.as_str().into(),
                    headers: headers.clone(),
                    events,
                });
            }
        }
        Err(wrong("its stream named no endpoint"))
    }
}

impl Transport<RoleClient> for Sse {
    type Error = Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let client = self.client.clone();
        let endpoint = Arc::clone(&self.endpoint);
        let headers = self.headers.clone();
        async move {
            match client.post_message(endpoint, message, None, None, headers).await {
                // The answer comes on the stream, whatever the body of a success.
                Ok(_) | Err(Error::UnexpectedContentType(_)) => Ok(()),
                Err(error) => Err(error),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let (name, data) = self.events.next().await?;
            if let ("" | "message", Ok(message)) = (name.as_str(), serde_json::from_str(&data)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
