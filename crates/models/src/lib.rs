//! Tenon's adapters for model providers.
//!
//! [`Providers`] is shared by a process and makes one [`tenon_types::Model`] per session. A request
//! passes through `chain` (retries and fallbacks), `body` (the encoded history), `exchange` (one attempt
//! over HTTP) and `reader` (bytes to a reply). What differs between the three APIs is in `api`.
//! What is known of a model comes from its server (`listing`, `stored_facts`), else from the `catalog`.

mod api;
mod body;
mod catalog;
mod chain;
mod choice;
mod endpoint;
mod exchange;
mod facts;
mod failure;
mod fake;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod listing;
mod local;
mod native;
mod presets;
mod probe;
mod providers;
mod quirks;
mod reader;
mod search;
mod settings;
mod sse;
mod stored_facts;
mod throttle;
mod token;

pub use choice::{ModelChoices, is_for_chat};
pub use endpoint::Endpoint;
pub use facts::ModelFacts;
pub use http::{HttpClients, is_loopback};
pub use listing::ModelInfo;
pub use local::{LocalApi, LocalModel, PullProgress, Readiness};
pub use presets::{Preset, Vendor, presets};
pub use probe::{Contract, ProbeCheck, ProbeHealth, ProbeVerdict};
pub use providers::Providers;
pub use search::Findings;
pub use settings::{Adapter, CacheLifetime, Effort, ModelOptions, Prices, RateLimit, RetryPolicy};
pub use token::TokenCommand;
