//! Tenon's engine for any host: the protocol's requests, and the sessions that they make.

mod host;
mod reporter;
mod transcript;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_agent::{Chain, Config};
use tenon_engine::{Engine, History, Outcome, Parts};
use tenon_types::log::OrWarn;
use tenon_types::{Fault, Secrets, SessionId, ToolSpec, TurnId};
use tenon_wire::shapes::{self, CreateSession, Initialize, Scope, Shutdown, SubmitTurn, parse};
use tenon_wire::transcript::to_messages;
use tenon_wire::{Events, Peer, RpcError, RpcMessage, SendLimits, VERSION};
use tokio::task::JoinSet;

use self::host::{Batching, RemoteHost};
use self::reporter::TurnReporter;
use self::transcript::TranscriptFile;

/// How long the last lines may take to be written.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// The tools that the protocol defines.
const BUILT_IN: [(&str, &str); 6] = [
    ("Read", "Read a text file."),
    ("Edit", "Replace literal text in a file."),
    ("Write", "Create or overwrite a file."),
    ("ListFiles", "List a folder."),
    ("Search", "Search files for text."),
    ("Bash", "Run a shell command."),
];

/// Serves one host until it shuts the engine down or closes the input. Without a `chain` there is only the
/// `fake` model.
pub async fn serve(
    config: Config,
    chain: Option<Chain>,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> io::Result<()> {
    let (peer, mut inbox) = Peer::start(input, output, SendLimits::ENGINE)?;
    let chains = [Chain::fake()].into_iter().chain(chain.filter(|chain| !chain.is_fake())).collect();
    let secrets = config.all_secrets().into();
    tenon_types::log::keep_out(&secrets);
    let mut server = Server {
        config,
        chains,
        secrets,
        peer,
        batching: None,
        sessions: HashMap::new(),
        turns: JoinSet::new(),
    };
    loop {
        let message = tokio::select! {
            Some(finished) = server.turns.join_next() => {
                if let Some(finished) = finished.or_warn("run a turn") {
                    server.finish(finished);
                }
                continue;
            }
            message = inbox.next() => message,
        };
        match message {
            Some(RpcMessage { method, params, responder: Some(responder) }) => {
                let answer = server.answer(&method, &params);
                let is_last = method == "shutdown" && answer.is_ok();
                responder.respond(answer);
                if is_last {
                    break;
                }
            }
            Some(_) => {}
            None => break,
        }
    }
    server.turns.abort_all();
    let _ = tokio::time::timeout(FLUSH_TIME, server.peer.close()).await;
    Ok(())
}

struct Server {
    config: Config,
    chains: Vec<Chain>,
    secrets: Arc<Secrets>,
    peer: Peer,
    /// Known once it is initialized.
    batching: Option<Batching>,
    sessions: HashMap<String, EngineSession>,
    turns: JoinSet<FinishedTurn>,
}

struct EngineSession {
    chain: Chain,
    /// The `max_tokens` and `temperature` that its model was last given.
    options: (Option<u64>, Option<f64>),
    reporter: Arc<TurnReporter>,
    /// Away while a turn runs.
    engine: Option<Engine>,
}

struct FinishedTurn {
    session: String,
    engine: Engine,
    outcome: Result<Outcome, Fault>,
}

impl Server {
    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, RpcError> {
        match (method, self.batching) {
            ("shutdown", _) => parse(params).map(|Shutdown {}| json!({"status": "shutting_down"})),
            ("initialize", None) => Ok(self.initialize(&parse(params)?)),
            ("initialize", Some(_)) => Err(RpcError::wrong_state("The engine is already initialized")),
            ("create_session" | "submit_turn" | "cancel_turn", None) => {
                Err(RpcError::wrong_state("Call initialize first"))
            }
            ("create_session", Some(batching)) => self.create_session(params.clone(), batching),
            ("submit_turn", Some(_)) => self.submit_turn(parse(params)?),
            ("cancel_turn", Some(_)) => self.cancel_turn(&parse(params)?),
            _ => Err(RpcError::unknown_method(method)),
        }
    }

    fn initialize(&mut self, hello: &Initialize) -> Value {
        self.batching = Some(Batching::of(&hello.capabilities));
        json!({
            "engine_info": {"name": "tenon", "version": env!("CARGO_PKG_VERSION"), "protocol_version": VERSION},
            "supported_tools": BUILT_IN.map(|(name, description)| json!({"name": name, "description": description})),
            "supported_model_adapters": self.chains.iter().map(adapter).collect::<Value>(),
        })
    }

    fn create_session(&mut self, mut params: Value, batching: Batching) -> Result<Value, RpcError> {
        let entries = params.get_mut("initial_messages").and_then(Value::as_array_mut).into_iter().flatten();
        entries.filter_map(Value::as_object_mut).for_each(|entry| self.secrets.mask_object(entry));
        let CreateSession { session_id, cwd, tool_catalog, model_adapter, initial_messages, .. } =
            parse(&params)?;
        if self.sessions.contains_key(&session_id.0) {
            return Err(RpcError::invalid_params("This session_id is in use"));
        }
        let chain = self.chains.iter().find(|chain| adapter(chain) == model_adapter.0).cloned();
        let chain = chain
            .ok_or_else(|| RpcError::invalid_params("This model_adapter is not among the supported ones"))?;
        let events = Events::new(SessionId::new(&session_id.0));
        let started = events.session_started(&cwd.0, &model_adapter.0);
        self.peer
            .notify(reporter::METHOD, &started)
            .map_err(|error| RpcError::invalid_params(error.to_string()))?;

        let tools: Arc<[ToolSpec]> = tool_catalog.0.into_iter().map(spec).collect();
        let strict = chain.is_fake().then(|| Arc::clone(&tools));
        let reporter = Arc::new(TurnReporter::new(self.peer.clone(), session_id.0.clone(), events, strict));
        let secrets = Arc::clone(&self.secrets);
        let host = Arc::new(RemoteHost {
            reporter: Arc::clone(&reporter),
            tools,
            batching,
            secrets: Arc::clone(&secrets),
            prepared: Default::default(),
            results: Default::default(),
        });
        let model = chain.model(&self.config.providers());
        let recorder = Arc::new(TranscriptFile::new(&self.config.environment, &session_id.0));
        let parts = Parts { model, host, recorder, observer: Some(reporter.clone()), secrets };
        let history = History::from_iter(to_messages(initial_messages.0.unwrap_or_default()));
        let mut settings = self.config.settings_for_host(&chain, &cwd.0);
        self.secrets.mask_in_place(&mut settings.system);
        settings.waves = batching.waves();
        let engine = Some(Engine::new(parts, settings, history));
        self.sessions
            .insert(session_id.0.clone(), EngineSession { chain, options: (None, None), reporter, engine });
        Ok(json!({"session_id": session_id.0, "status": "created"}))
    }

    fn submit_turn(
        &mut self,
        SubmitTurn { session_id, prompt, turn_options, .. }: SubmitTurn,
    ) -> Result<Value, RpcError> {
        let session = self.sessions.get_mut(&session_id.0).ok_or_else(unknown_session)?;
        let mut engine = session
            .engine
            .take()
            .ok_or_else(|| RpcError::invalid_params("The session is busy: its turn is still running"))?;
        let max_tokens = turn_options.max_tokens.0.and_then(|tokens| u64::try_from(tokens.0).ok());
        let options = (max_tokens.filter(|&tokens| tokens > 0), turn_options.temperature.0);
        if std::mem::replace(&mut session.options, options) != options {
            let mut chain = session.chain.clone();
            for link in [&mut chain.primary].into_iter().chain(&mut chain.fallbacks) {
                link.endpoint.max_output_tokens = options.0.or(link.endpoint.max_output_tokens);
                link.endpoint.temperature = options.1.or(link.endpoint.temperature);
            }
            engine.set_model(chain.model(&self.config.providers()), |_| {});
        }
        let id = TurnId::random();
        let reporter = Arc::clone(&session.reporter);
        let accepted = json!({"session_id": session_id.0, "turn_id": id, "status": "accepted"});
        let cancel = reporter.begin(id.clone(), turn_options.stream.0.unwrap_or(false));
        self.turns.spawn(async move {
            // Providers refuse a blank message.
            let prompt = if prompt.content.0.trim().is_empty() { "(blank)" } else { &prompt.content.0 };
            let outcome = tokio::select! {
                outcome = engine.submit(id, prompt, Vec::new(), &cancel) => outcome,
                never = reporter.pace_deltas() => match never {},
            };
            FinishedTurn { session: session_id.0, engine, outcome }
        });
        Ok(accepted)
    }

    fn cancel_turn(&self, Scope { session_id, turn_id, .. }: &Scope) -> Result<Value, RpcError> {
        let session = self.sessions.get(&session_id.0).ok_or_else(unknown_session)?;
        let is_found = session.engine.is_none() && session.reporter.cancel(&turn_id.0);
        let status = if is_found { "cancel_requested" } else { "not_found" };
        Ok(json!({"session_id": session_id.0, "turn_id": turn_id.0, "status": status}))
    }

    /// The session is free before the host learns that its turn has finished.
    fn finish(&mut self, FinishedTurn { session, engine, outcome }: FinishedTurn) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.engine = Some(engine);
            session.reporter.finish(outcome.map(|outcome| outcome.result));
        }
    }
}

fn adapter(chain: &Chain) -> Value {
    json!(chain.primary.endpoint.adapter)
}

fn spec(tool: shapes::Tool) -> ToolSpec {
    ToolSpec {
        read_only: ["Read", "ListFiles", "Search"].contains(&tool.name.0.as_str()),
        name: tool.name.0,
        description: tool.description.0,
        input_schema: tool.input_schema.0.unwrap_or_default().into(),
    }
}

fn unknown_session() -> RpcError {
    RpcError::invalid_params("There is no such session")
}
