//! The other coding agents, at pinned versions, and the settings that point them at a scripted model.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{Result, install};

const FOLDER: &str = "agents";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Codex,
    Claude,
    OpenCode,
    Pi,
}

pub fn install(cache: &Path) -> Result {
    // Some of them would download it.
    install::conda(&cache.join("ripgrep"), "ripgrep")?;
    install::npm(cache, FOLDER, &[Peer::Codex, Peer::Claude, Peer::OpenCode, Peer::Pi].map(Peer::package))
}

fn packages() -> PathBuf {
    install::cache().join(FOLDER).join("node_modules")
}

impl Peer {
    pub fn package(self) -> &'static str {
        match self {
            Self::Codex => "@openai/codex@0.177.4",
            Self::Claude => "@anthropic-ai/claude-code@2.1.358",
            Self::OpenCode => "opencode-ai@1.19.5",
            Self::Pi => "@mariozechner/pi-coding-agent@0.73.1",
        }
    }

    /// The program itself, without a launcher in Node.
    pub fn executable(self) -> PathBuf {
        let (arch, machine) =
            (std::env::consts::ARCH, if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" });
        packages().join(match self {
            Self::Codex => {
                format!("@openai/codex-linux-{machine}/vendor/{arch}-unknown-linux-musl/bin/codex")
            }
            Self::Claude => format!("@anthropic-ai/claude-code-linux-{machine}/claude"),
            Self::OpenCode => format!("opencode-linux-{machine}/bin/opencode"),
            Self::Pi => ".bin/pi".into(),
        })
    }

    /// What `npm install` puts in `PATH`. For Claude Code and OpenCode, an install script makes that the program.
    pub fn command(self) -> PathBuf {
        if self == Self::Codex { packages().join(".bin/codex") } else { self.executable() }
    }
}

/// For `.codex/config.toml`.
pub fn codex_settings(model: SocketAddr, needs_login: bool) -> String {
    format!(
        "model = 'gpt-5.5'\nmodel_provider = 'scripted'\ncheck_for_update_on_startup = false\n\
         analytics.enabled = false\nfeedback.enabled = false\nfeatures = {{ plugins = false, apps = false }}\n\
         [model_providers.scripted]\nname = 'scripted'\nbase_url = 'http://{model}/v1'\nwire_api = 'responses'\n\
         requires_openai_auth = {needs_login}\n"
    )
}

/// For `.claude/settings.json`.
pub fn claude_settings(model: SocketAddr) -> Value {
    json!({"env": {"ANTHROPIC_BASE_URL": format!("http://{model}"), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}})
}

/// For `.config/opencode/opencode.json`.
pub fn opencode_settings(model: SocketAddr) -> Value {
    let local = json!({
        "npm": "@ai-sdk/openai-compatible", "models": {"scripted": {}, "other": {}},
        "options": {"baseURL": format!("http://{model}/v1")},
    });
    json!({
        "$schema": "https://opencode.ai/config.json", "model": "local/scripted", "enabled_providers": ["local"],
        "provider": {"local": local},
    })
}

/// With these, none of them waits for a download.
pub const OFFLINE: [(&str, &str); 7] = [
    ("npm_config_offline", "true"),
    ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
    ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
    ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
    ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
    ("PI_OFFLINE", "1"),
    ("PI_TELEMETRY", "0"),
];
