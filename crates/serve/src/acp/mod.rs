//! Tenon as an agent of the Agent Client Protocol, version 1.
//!
//! The connection's one handler never waits: it starts a task for each request, in the order of arrival.

mod calls;
mod client;
mod commands;
mod inquiry;
mod lines;
mod modes;
mod prompt;
mod session;
mod sessions;
mod translator;

use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AGENT_METHOD_NAMES, AgentCapabilities, CancelNotification, CloseSessionRequest, Implementation,
    InitializeRequest, InitializeResponse, McpCapabilities, NewSessionRequest, PromptCapabilities,
    PromptRequest, PromptResponse, ResumeSessionRequest, SessionAdditionalDirectoriesCapabilities,
    SessionCapabilities, SessionCloseCapabilities, SessionListCapabilities, SessionResumeCapabilities,
    SetSessionModeRequest,
};
use agent_client_protocol::v1::{Dispatch, Responder};
use agent_client_protocol::{Agent, Error, Handled, UntypedMessage};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_agent::{Authority, Config, PlainHttp};
use tenon_session::Command;
use tenon_types::{CancellationToken, Code, Fault, lock, text};
use tokio::io::{AsyncRead, AsyncWrite};

use self::client::Connection;
use self::sessions::{Opening, Sessions};

/// How long the last lines may take to be written.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// What the user gave when they set the agent up.
pub struct ServerOptions {
    /// Asked for each session, so that a mistake in it is shown in the editor, and can be mended meanwhile.
    pub config: Box<dyn Fn() -> Result<Config, Fault> + Send + Sync>,
    pub http: PlainHttp,
    pub authority: Authority,
}

/// Serves until the input ends or `stop` is cancelled. Running turns are then cancelled and saved.
pub async fn serve(
    options: ServerOptions,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    stop: &CancellationToken,
) -> Result<(), Fault> {
    let sessions = Arc::new(Sessions::new(options));
    let own = Arc::clone(&sessions);
    let handle = async move |message: Dispatch, connection: Connection| {
        match message {
            Dispatch::Request(request, responder) => start(&own, connection, request, responder),
            Dispatch::Notification(note) if note.method() == AGENT_METHOD_NAMES.session_cancel => {
                if let Ok(CancelNotification { session_id, .. }) = parse(note.into_parts().1)
                    && let Ok(session) = own.find(&session_id)
                {
                    session.handle.send(Command::Cancel(None));
                }
            }
            message => return Ok(Handled::No { message, retry: false }),
        }
        Ok(Handled::Yes)
    };
    let saved = CancellationToken::new();
    let connection = Agent
        .v1()
        .on_receive_dispatch(handle, agent_client_protocol::on_receive_dispatch!())
        .connect_with(lines::transport(input, output), async |connection| {
            stop.run_until_cancelled(connection.incoming_closed()).await;
            sessions.close_all().await;
            saved.cancel();
            Ok(())
        });
    // A client that has stopped reading would otherwise hold up the end.
    let given_up = async {
        tokio::join!(saved.cancelled(), stop.cancelled());
        tokio::time::sleep(FLUSH_TIME).await;
    };
    let ended = tokio::select! {
        ended = connection => ended,
        () = given_up => Ok(()),
    };
    sessions.close_all().await;
    ended.map_err(|error| Fault::new(Code::IO_ERROR, format!("The connection failed: {error}")))
}

type Work = BoxFuture<'static, Result<Value, Error>>;

fn start(sessions: &Arc<Sessions>, client: Connection, request: UntypedMessage, responder: Responder) {
    let (method, params) = request.into_parts();
    let withdrawn = responder.cancellation();
    let mut cancel = CancellationToken::new();
    let work = route(Arc::clone(sessions), client, &method, params, &mut cancel);
    let busy = sessions.busy();
    let sessions = Arc::clone(sessions);
    tokio::spawn(async move {
        let watch = async {
            withdrawn.cancelled().await;
            cancel.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            never = watch => never,
            result = async { work?.await } => result,
        };
        let created = result.as_ref().ok().and_then(|it| it["sessionId"].as_str()).map(String::from);
        let _ = responder.respond_with_result(result);
        drop(busy);
        // A client knows a new session only once it has the answer.
        if let Some(session) = created.and_then(|id| sessions.find(&id.into()).ok()) {
            session.offer_commands().await;
        }
    });
}

/// Work that can be cancelled leaves its token in `cancel`.
fn route(
    sessions: Arc<Sessions>,
    client: Connection,
    method: &str,
    params: Value,
    cancel: &mut CancellationToken,
) -> Result<Work, Error> {
    let names = AGENT_METHOD_NAMES;
    let open = |opening| {
        let sessions = Arc::clone(&sessions);
        async move { sessions.open(client, opening).await.map_err(error) }.boxed()
    };
    Ok(match method {
        _ if method == names.initialize => {
            sessions.greeted(&parse::<InitializeRequest>(params)?.client_capabilities);
            async { Ok(json!(greeting())) }.boxed()
        }
        _ if method == names.session_new => {
            let NewSessionRequest { cwd, additional_directories: dirs, mcp_servers: servers, .. } =
                parse(params)?;
            open(Opening { cwd, dirs, servers, stored: None, retells: false })
        }
        // The two have the same parameters.
        _ if method == names.session_load || method == names.session_resume => {
            let request: ResumeSessionRequest = parse(params)?;
            open(Opening {
                cwd: request.cwd,
                dirs: request.additional_directories,
                servers: request.mcp_servers,
                stored: Some(request.session_id),
                retells: method == names.session_load,
            })
        }
        _ if method == names.session_list => {
            let request = parse(params)?;
            async move { Ok(json!(sessions.list(request).await.map_err(error)?)) }.boxed()
        }
        _ if method == names.session_close => {
            let closed = sessions.close(&parse::<CloseSessionRequest>(params)?.session_id).map_err(error)?;
            closed.map(|()| Ok(json!({}))).boxed()
        }
        _ if method == names.session_set_mode => {
            let SetSessionModeRequest { session_id, mode_id, .. } = parse(params)?;
            let session = sessions.find(&session_id).map_err(error)?;
            let mode = modes::named(&mode_id).map_err(error)?;
            session.handle.send(Command::SetMode(mode)).reply().map(|_| Ok(json!({}))).boxed()
        }
        _ if method == names.session_prompt => {
            let PromptRequest { session_id, prompt, .. } = parse(params)?;
            let session = sessions.find(&session_id).map_err(error)?;
            let prompt = prompt::read(prompt).map_err(error)?;
            let stopped;
            (*cancel, stopped) = session.prompt(prompt, &sessions.closing);
            async move { Ok(json!(PromptResponse::new(stopped.await.map_err(error)?))) }.boxed()
        }
        _ => return Err(Error::method_not_found().data(text::line(method, 100))),
    })
}

fn greeting() -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .resume(SessionResumeCapabilities::new())
        .close(SessionCloseCapabilities::new())
        .additional_directories(SessionAdditionalDirectoriesCapabilities::new());
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true).sse(true))
        .session_capabilities(sessions);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("tenon", env!("CARGO_PKG_VERSION")).title("Tenon"))
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, Error> {
    serde_json::from_value(params).map_err(|cause| {
        let message = format!("Invalid params: {}", text::line(&cause.to_string(), 300));
        error(Fault::new(Code::INVALID_INPUT, message))
    })
}

/// Editors show the message, so it holds the remedy too.
fn error(fault: Fault) -> Error {
    let code = match &fault.code {
        code if *code == Code::INVALID_INPUT => Error::invalid_params().code,
        code if *code == Code::SESSION_NOT_FOUND => (-32002).into(),
        _ => Error::internal_error().code,
    };
    Error::new(code, text::plain(&fault.to_string())).data(json!({"code": fault.code}))
}
