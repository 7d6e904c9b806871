//! Tenon's adapters for model providers.
//!
//! [`Providers`] is shared by a process and makes one [`tenon_types::Model`] per session. A request
//! passes through `chain` (retries and fallbacks), `body` (the encoded history), `exchange` (one attempt
//! over HTTP) and `reader` (bytes to a reply). What differs between the three APIs is in `api`.

mod api;
mod body;
mod catalog;
mod chain;
mod endpoint;
mod exchange;
mod failure;
mod fake;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod local;
mod native;
mod presets;
mod probe;
mod providers;
mod quirks;
mod reader;
mod settings;
mod sse;
mod throttle;

pub use catalog::ModelInfo;
pub use endpoint::Endpoint;
pub use http::{HttpClients, is_loopback};
pub use local::{LocalApi, LocalModel, PullProgress, Readiness};
pub use presets::{Preset, presets};
pub use probe::{Contract, ProbeCheck, ProbeHealth, ProbeVerdict};
pub use providers::Providers;
pub use settings::{Adapter, Effort, ModelOptions, Prices, RateLimit, RetryPolicy};
