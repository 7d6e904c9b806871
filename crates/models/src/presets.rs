//! The providers that `PROVIDER/NAME` can name without further configuration.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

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
        /// Where its key is: `env:NAME`, `file:PATH`, `command:COMMAND` or `anonymous`.
        pub credential_ref: String as Credential,
        /// The context window of its models.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub context_tokens: Option<u64>,
    }
}

/// Whose API an endpoint is, or leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Anthropic,
    Azure,
    Bedrock,
    Cerebras,
    DeepSeek,
    Google,
    Groq,
    LlamaCpp,
    LmStudio,
    MiniMax,
    Mistral,
    Moonshot,
    Ollama,
    OpenAi,
    OpenRouter,
    Xai,
    Zai,
}

struct BuiltIn {
    vendor: Vendor,
    name: &'static str,
    adapter: Adapter,
    /// Empty where each account has an address of its own.
    url: &'static str,
    /// Empty for a local server.
    key_variable: &'static str,
    /// Empty where the user chooses which models there are.
    recommended: &'static str,
}

const fn row(vendor: Vendor, name: &'static str, adapter: Adapter, texts: [&'static str; 3]) -> BuiltIn {
    let [url, key_variable, recommended] = texts;
    BuiltIn { vendor, name, adapter, url, key_variable, recommended }
}

/// In the order of [`Vendor`].
#[rustfmt::skip]
static BUILT_IN: [BuiltIn; 17] = [
    row(Vendor::Anthropic, "anthropic", Messages, ["https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY", "claude-opus-5-5"]),
    row(Vendor::Azure, "azure", Responses, ["", "AZURE_OPENAI_API_KEY", ""]),
    row(Vendor::Bedrock, "bedrock", Messages, ["", "AWS_BEARER_TOKEN_BEDROCK", "anthropic.claude-opus-5-5"]),
    row(Vendor::Cerebras, "cerebras", ChatCompletions, ["https://api.cerebras.ai/v1/chat/completions", "CEREBRAS_API_KEY", "gpt-oss-120b"]),
    row(Vendor::DeepSeek, "deepseek", ChatCompletions, ["https://api.deepseek.com/chat/completions", "DEEPSEEK_API_KEY", "deepseek-v4-pro"]),
    row(Vendor::Google, "google", ChatCompletions, ["https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "GEMINI_API_KEY", "gemini-4-argon"]),
    row(Vendor::Groq, "groq", ChatCompletions, ["https://api.groq.com/openai/v1/chat/completions", "GROQ_API_KEY", "openai/gpt-oss-120b"]),
    row(Vendor::LlamaCpp, "llamacpp", ChatCompletions, ["http://127.0.0.1:8080/v1/chat/completions", "", ""]),
    row(Vendor::LmStudio, "lmstudio", ChatCompletions, ["http://127.0.0.1:1234/v1/chat/completions", "", ""]),
    row(Vendor::MiniMax, "minimax", Messages, ["https://api.minimax.io/anthropic/v1/messages", "MINIMAX_API_KEY", "MiniMax-M3"]),
    row(Vendor::Mistral, "mistral", ChatCompletions, ["https://api.mistral.ai/v1/chat/completions", "MISTRAL_API_KEY", "mistral-medium-latest"]),
    row(Vendor::Moonshot, "moonshot", ChatCompletions, ["https://api.moonshot.ai/v1/chat/completions", "MOONSHOT_API_KEY", "kimi-k2.7-code"]),
    row(Vendor::Ollama, "ollama", ChatCompletions, ["http://127.0.0.1:11434/v1/chat/completions", "", ""]),
    row(Vendor::OpenAi, "openai", Responses, ["https://api.openai.com/v1/responses", "OPENAI_API_KEY", "gpt-6.2-sol"]),
    row(Vendor::OpenRouter, "openrouter", ChatCompletions, ["https://openrouter.ai/api/v1/chat/completions", "OPENROUTER_API_KEY", "anthropic/claude-opus-5.5"]),
    row(Vendor::Xai, "xai", Responses, ["https://api.x.ai/v1/responses", "XAI_API_KEY", "grok-4.7"]),
    row(Vendor::Zai, "zai", ChatCompletions, ["https://api.z.ai/api/paas/v4/chat/completions", "ZAI_API_KEY", "glm-5.3"]),
];

impl Vendor {
    /// The one whose preset has this name.
    pub fn named(name: &str) -> Option<Self> {
        BUILT_IN.iter().find(|it| it.name == name).map(|it| it.vendor)
    }

    /// The one that owns this URL's host.
    pub(crate) fn at(url: &Url) -> Option<Self> {
        let start = format!("https://{}/", url.host_str()?);
        BUILT_IN.iter().find(|it| it.url.starts_with(&start)).map(|it| it.vendor)
    }

    fn built_in(self) -> &'static BuiltIn {
        &BUILT_IN[self as usize]
    }

    pub(crate) fn name(self) -> &'static str {
        self.built_in().name
    }

    pub(crate) fn adapter(self) -> Adapter {
        self.built_in().adapter
    }

    pub(crate) fn is_hosted(self) -> bool {
        !self.built_in().key_variable.is_empty()
    }

    /// A model of its own that codes well.
    pub(crate) fn recommended(self) -> Option<&'static str> {
        Some(self.built_in().recommended).filter(|name| !name.is_empty())
    }
}

/// The built-in presets, by name.
pub fn presets() -> BTreeMap<String, Preset> {
    let named = BUILT_IN.iter().map(|it| {
        let credential_ref =
            if it.vendor.is_hosted() { format!("env:{}", it.key_variable) } else { "anonymous".into() };
        let preset =
            Preset { adapter: it.adapter, endpoint: it.url.into(), credential_ref, context_tokens: None };
        (it.name.into(), preset)
    });
    named.collect()
}

#[test]
fn each_vendor_finds_its_row() {
    assert!(BUILT_IN.iter().all(|it| it.vendor.name() == it.name));
}
