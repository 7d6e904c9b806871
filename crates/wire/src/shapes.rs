//! The parameters, results and events of the protocol. Reading one validates it, and their JSON Schema
//! is the protocol's.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tenon_types::{Object, text};

use crate::RpcError;
use crate::values::{Absent, Distinct, HasName, Integer, Is, Name, Optional, Positive, Text};

/// Validates what was received.
pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, RpcError> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| RpcError::invalid_params(text::line(&error.to_string(), 500)))
}

/// Structs that are read from objects with any further fields. Without a flattened field, serde would
/// also read them from arrays.
macro_rules! objects {
    ($($(#[$meta:meta])* $name:ident $(<$generic:ident>)? { $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        $(#[$meta])*
        pub struct $name $(<$generic>)? {
            $($(#[$field_meta])* pub $field: $type,)*
            #[serde(flatten)]
            #[schemars(skip)]
            _further: IgnoredAny,
        }
    )*};
}

/// Strings that have one value, or a few.
macro_rules! words {
    ($($name:ident { $($variant:ident = $word:literal),+ })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
        #[schemars(inline)]
        pub enum $name { $(#[serde(rename = $word)] $variant),+ }
    )*};
}

words! {
    Version { Two = "2.0" }
    UserRole { User = "user" }
    AssistantRole { Assistant = "assistant" }
    Created { Created = "created" }
    Accepted { Accepted = "accepted" }
    CancelStatus { Requested = "cancel_requested", NotFound = "not_found" }
    ShuttingDown { ShuttingDown = "shutting_down" }
}

objects! {
    Tool { name: Name, description: Name, #[serde(default)] input_schema: Optional<Object> }
    Call { tool_call_id: Name, tool_name: Name, input: Object }
    Error { code: Name, message: Name, #[serde(default)] details: Optional<Object> }
    Success { ok: Is<true>, #[serde(default)] output: Optional<Object>, #[serde(default)] error: Absent }
    Failure { ok: Is<false>, #[serde(default)] output: Optional<Object>, error: Error }
    Answer { role: AssistantRole, content: String }
    Prompt { role: UserRole, content: Text }
    /// Only the pair identifies a turn.
    Scope { session_id: Name, turn_id: Name }

    HostInfo { name: Name, version: Name }
    Initialize {
        protocol_version: Version,
        host_info: HostInfo,
        /// An open set. `execute_tools: true` allows batches of `execute_tools_max_batch_size` calls.
        capabilities: Object,
    }
    EngineInfo { name: Name, version: Name, protocol_version: Version }
    Initialized { engine_info: EngineInfo, supported_tools: Distinct<Tool>, supported_model_adapters: Distinct<Name> }

    CreateSession {
        session_id: Name,
        cwd: Name,
        tool_catalog: Distinct<Tool>,
        model_adapter: Name,
        #[serde(default)] initial_messages: Optional<Vec<Entry>>,
    }
    SessionCreated { session_id: Name, status: Created }
    AssistantEntry { role: AssistantRole, content: Text }
    CallEntry { tool_call: Object }
    ResultEntry { tool_name: Name, #[serde(default)] tool_call_id: Optional<Name>, result: Object }

    SubmitTurn { session_id: Name, prompt: Prompt, turn_options: TurnOptions }
    TurnOptions {
        #[serde(default)] stream: Optional<bool>,
        #[serde(default)] max_tokens: Optional<Integer>,
        #[serde(default)] temperature: Optional<f64>,
        #[serde(default)] provider: Optional<String>,
    }
    TurnAccepted { session_id: Name, turn_id: Name, status: Accepted }
    TurnCancelled { session_id: Name, turn_id: Name, status: CancelStatus }
    ShutDown { status: ShuttingDown }

    ExecuteTool { session_id: Name, turn_id: Name, tool_call_id: Name, tool_name: Name, input: Object }
    ExecuteTools { session_id: Name, turn_id: Name, #[schemars(length(min = 1))] tool_calls: Distinct<Call> }
    ToolResults { results: Vec<ToolResult> }

    SessionEvent { session_id: Name, #[serde(default)] turn_id: Absent, sequence: Integer<0, 0>, payload: SessionStarted }
    #[schemars(inline)]
    TurnEvent<P> { session_id: Name, turn_id: Name, sequence: Positive, payload: P }
    SessionStarted { cwd: Name, model_adapter: Name }
    Delta { text: String }
    AssistantDelta { delta: Delta }
    AssistantMessage { message: Answer }
    CallRequested { tool_call: Call, #[serde(default)] execution_mode: Optional<Name> }
    ResultReceived { tool_call_id: Name, tool_name: Name, result: ToolResult }
    ErrorRaised { error: Error }
    TurnSucceeded { assistant_message: Answer, #[serde(default)] error: Absent }
    TurnFailed { #[serde(default)] assistant_message: Absent, error: Error }
    TurnStopped { #[serde(default)] assistant_message: Absent, #[serde(default)] error: Absent }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shutdown {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a result: `ok` is true without an error, or false with one")]
pub enum ToolResult {
    Success(Success),
    Failure(Failure),
}

/// A part of the history that a session starts with. Calls need not pair with results.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    User(Prompt),
    Assistant(AssistantEntry),
    ToolCall(CallEntry),
    ToolResult(ResultEntry),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "event_type", rename_all = "snake_case")]
pub enum Event {
    SessionStarted(SessionEvent),
    TurnStarted(TurnEvent<Object>),
    AssistantDelta(TurnEvent<AssistantDelta>),
    AssistantMessage(TurnEvent<AssistantMessage>),
    ToolCallRequested(TurnEvent<CallRequested>),
    ToolResultReceived(TurnEvent<ResultReceived>),
    GodCodeError(TurnEvent<ErrorRaised>),
    TurnFinished(TurnEvent<TurnFinished>),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum TurnFinished {
    Success(TurnSucceeded),
    Error(TurnFailed),
    Cancelled(TurnStopped),
}

impl HasName for Tool {
    fn name(&self) -> &Name {
        &self.name
    }
}

impl HasName for Call {
    fn name(&self) -> &Name {
        &self.tool_call_id
    }
}

/// The JSON Schema of each method's parameters and result.
pub fn schema() -> Value {
    #[derive(JsonSchema)]
    #[schemars(inline)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Request<P, R> {
        params: P,
        result: R,
    }

    #[derive(JsonSchema)]
    #[schemars(inline)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Notification<P> {
        params: P,
    }

    /// Each property is a method. The host calls the first five, and the engine the rest.
    #[derive(JsonSchema)]
    #[schemars(title = "Host/engine protocol 2.0")]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Methods {
        initialize: Request<Initialize, Initialized>,
        create_session: Request<CreateSession, SessionCreated>,
        submit_turn: Request<SubmitTurn, TurnAccepted>,
        cancel_turn: Request<Scope, TurnCancelled>,
        shutdown: Request<Shutdown, ShutDown>,
        execute_tool: Request<ExecuteTool, ToolResult>,
        execute_tools: Request<ExecuteTools, ToolResults>,
        cancel_tool_execution: Notification<Scope>,
        god_code_event: Notification<Event>,
    }

    schemars::schema_for!(Methods).into()
}
