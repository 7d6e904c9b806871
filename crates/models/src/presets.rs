//! The providers that `PROVIDER/NAME` can name without further configuration.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Adapter::{self, ChatCompletions, Messages, Responses};

tenon_types::section! {
    /// A provider, which a model's name picks as `PROVIDER/NAME`.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    pub struct Preset {
        /// The API that it speaks.
        pub adapter: Adapter as Choice,
        /// The full URL of that API.
        pub endpoint: String as Url,
        /// Where its key is: `env:NAME`, `file:PATH` or `anonymous`.
        pub credential_ref: String as Credential,
        /// The context window of its models.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub context_tokens: Option<u64>,
    }
}

/// The built-in presets, by name.
pub fn presets() -> BTreeMap<String, Preset> {
    #[rustfmt::skip]
    let table = [
        ("anthropic", Messages, "https://api.anthropic.com/v1/messages", "env:ANTHROPIC_API_KEY", Some(200_000)),
        ("openai", Responses, "https://api.openai.com/v1/responses", "env:OPENAI_API_KEY", Some(272_000)),
        ("google", ChatCompletions, "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "env:GEMINI_API_KEY", Some(1_000_000)),
        ("openrouter", ChatCompletions, "https://openrouter.ai/api/v1/chat/completions", "env:OPENROUTER_API_KEY", None),
        ("deepseek", ChatCompletions, "https://api.deepseek.com/chat/completions", "env:DEEPSEEK_API_KEY", Some(1_000_000)),
        ("ollama", ChatCompletions, "http://127.0.0.1:11434/v1/chat/completions", "anonymous", None),
        ("llamacpp", ChatCompletions, "http://127.0.0.1:8080/v1/chat/completions", "anonymous", None),
    ];
    let named = table.map(|(name, adapter, endpoint, key, context_tokens)| {
        (
            name.into(),
            Preset { adapter, endpoint: endpoint.into(), credential_ref: key.into(), context_tokens },
        )
    });
    named.into()
}
