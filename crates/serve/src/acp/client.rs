//! What a session says to the client, and asks of it.

use std::time::Duration;

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    ContentChunk, Notice, NoticeSeverity, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, SessionId, SessionNotification, SessionUpdate, ToolCallUpdate,
};
use futures_util::FutureExt;
use tenon_types::text;

pub type Connection = ConnectionTo<agent_client_protocol::Client>;

/// A question that is withdrawn comes with the turn's cancellation, which is no denial and may be this far behind.
pub const CANCELLATION_LAG: Duration = Duration::from_millis(250);

/// The client, as one session talks to it.
pub struct Channel {
    pub connection: Connection,
    pub session: SessionId,
    pub takes_notices: bool,
    pub takes_forms: bool,
}

impl Channel {
    /// A client that has left is no error: the end of its input ends the session.
    pub fn update(&self, update: SessionUpdate) {
        let _ = self.connection.send_notification(SessionNotification::new(self.session.clone(), update));
    }

    /// Tenon's own answer to a command.
    pub fn say(&self, words: &str) {
        let words = text::plain(words).into_owned();
        self.update(SessionUpdate::AgentMessageChunk(ContentChunk::new(words.into())));
    }

    /// It is kept out of the agent's message, which programs take as the answer.
    pub fn warn(&self, words: &str) {
        let words = text::plain(words);
        self.update(match self.takes_notices {
            true => SessionUpdate::Notice(Notice::new(NoticeSeverity::Warning, words)),
            false => {
                SessionUpdate::AgentThoughtChunk(ContentChunk::new(format!("[Tenon] {words}\n\n").into()))
            }
        });
    }

    /// Puts a choice to the user. An error, a cancellation or an option that was not offered is a refusal.
    pub async fn ask(
        &self,
        about: ToolCallUpdate,
        choices: &[(PermissionOptionKind, String)],
    ) -> PermissionOptionKind {
        let id = |kind| match kind {
            PermissionOptionKind::AllowOnce => "once",
            PermissionOptionKind::AllowAlways => "session",
            _ => "deny",
        };
        let options =
            choices.iter().map(|(kind, name)| PermissionOption::new(id(*kind), name.clone(), *kind));
        let request = RequestPermissionRequest::new(self.session.clone(), about, options.collect());
        let chosen = match self.connection.send_request(request).block_task().await.map(|it| it.outcome) {
            Ok(RequestPermissionOutcome::Selected(selected)) => {
                choices.iter().find(|(kind, _)| id(*kind) == &*selected.option_id.0)
            }
            Ok(_) => tokio::time::sleep(CANCELLATION_LAG).map(|()| None).await,
            Err(_) => None,
        };
        chosen.map_or(PermissionOptionKind::RejectOnce, |(kind, _)| *kind)
    }
}
