//! The one list of the user's credential files, which commands, file tools and checkpoints all leave alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::MOVABLE;
use crate::files::{existing, read};

const LARGEST_SETTINGS: u64 = 1 << 20;

/// From the home folder.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    // Keys and passwords
    ".config/op", ".config/sops", ".gnupg", ".local/share/keyrings", ".local/share/kwalletd", ".netrc",
    ".password-store", ".ssh", ".vault-token", "Library/Keychains",
    // Clouds and databases
    ".aws", ".azure", ".boto", ".config/doctl", ".config/gcloud", ".config/rclone", ".docker", ".kube",
    ".my.cnf", ".oci", ".pgpass", ".s3cfg", ".terraform.d/credentials.tfrc.json",
    // Forges and registries
    ".bundle/config", ".cache/huggingface/stored_tokens", ".cache/huggingface/token", ".cargo/credentials",
    ".cargo/credentials.toml", ".config/gh", ".config/git/credentials", ".config/glab-cli", ".config/hub",
    ".config/pypoetry/auth.toml", ".gem/credentials", ".git-credentials", ".gradle/gradle.properties",
    ".local/share/uv/credentials", ".m2/settings-security.xml", ".m2/settings.xml", ".pypirc",
    // Agents
    ".claude", ".claude.json", ".codex", ".config/github-copilot", ".gemini/oauth_creds.json",
    ".local/share/opencode/auth.json",
    // Browsers
    ".config/BraveSoftware", ".config/chromium", ".config/google-chrome", ".mozilla",
    // What was typed
    ".bash_history", ".local/share/fish/fish_history", ".mysql_history", ".psql_history", ".python_history",
    ".zsh_history",
];

/// What stays hidden of such a folder when the user has made it the project.
#[rustfmt::skip]
const WITHIN: &[&str] = &[
    ".aws/cli", ".aws/credentials", ".aws/sso", ".claude/.credentials.json", ".codex/auth.json",
    ".config/gh/hosts.yml", ".docker/config.json", ".kube/config",
];

/// What root could read. Their modes keep other users out.
#[rustfmt::skip]
const OF_SYSTEM: &[&str] = &[
    "/etc/NetworkManager/system-connections", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d", "/etc/credstore",
    "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab", "/etc/kubernetes", "/etc/letsencrypt",
    "/etc/pki/tls/private", "/etc/shadow", "/etc/shadow-", "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key", "/etc/ssh/ssh_host_rsa_key", "/etc/ssl/private", "/etc/wireguard",
];

/// Settings that may hold credentials, with the variable that moves each. Commands get them
/// without those lines.
pub(crate) const SETTINGS: &[(&str, &str)] = &[
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PIP_CONFIG_FILE", ".pip/pip.conf"),
    ("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
    ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
    ("", ".yarnrc.yml"),
    ("GIT_CONFIG_GLOBAL", ".config/git/config"),
    ("GIT_CONFIG_GLOBAL", ".gitconfig"),
];

/// The credential files of the user whose environment this is, for a project with these folders.
pub struct Credentials<'a> {
    pub env: &'a [(OsString, OsString)],
    pub folders: &'a [PathBuf],
}

impl Credentials<'_> {
    /// Those that lie in the project, with links resolved. Some may not exist.
    pub fn in_project(&self) -> Vec<PathBuf> {
        let is_inside = |path: &PathBuf| self.folders.iter().any(|folder| path.starts_with(folder));
        let home = self.home();
        let settings = SETTINGS.iter().flat_map(|(variable, default)| {
            self.places(home.as_deref(), default).chain(self.variable(variable))
        });
        let settings = settings.filter_map(|path| existing(&path)).filter(is_inside).filter(|path| {
            let text = read(path, LARGEST_SETTINGS).unwrap_or_default();
            String::from_utf8_lossy(&text).lines().any(holds_credential)
        });
        self.whole().into_iter().filter(is_inside).chain(settings).collect()
    }

    /// Those of which nothing is shown, wherever they lie.
    pub(crate) fn whole(&self) -> Vec<PathBuf> {
        let home = self.home();
        let mut found = Vec::new();
        let real = |path: PathBuf| existing(&path).unwrap_or(path);
        for name in CREDENTIALS {
            for path in self.places(home.as_deref(), name).map(real) {
                if self.folders.iter().any(|folder| folder.starts_with(&path)) {
                    let inner = WITHIN.iter().filter_map(|inner| Path::new(inner).strip_prefix(name).ok());
                    found.extend(inner.map(|inner| real(path.join(inner))));
                } else {
                    found.push(path);
                }
            }
        }
        if rustix::process::geteuid().is_root() {
            found.extend(OF_SYSTEM.iter().filter_map(|path| existing(path.as_ref())));
        }
        found
    }

    /// The usual place, and the one to which a variable has moved it.
    fn places(&self, home: Option<&Path>, name: &str) -> impl Iterator<Item = PathBuf> + use<> {
        let bases = MOVABLE.iter().chain(&[(".cache", "XDG_CACHE_HOME"), (".cargo", "CARGO_HOME")]);
        let mut moved = bases.filter_map(|(base, variable)| {
            let rest = Path::new(name).strip_prefix(base).ok()?;
            Some(self.variable(variable)?.join(rest))
        });
        home.map(|home| home.join(name)).into_iter().chain(moved.next())
    }

    fn home(&self) -> Option<PathBuf> {
        self.variable("HOME").or_else(std::env::home_dir)?.canonicalize().ok()
    }

    fn variable(&self, name: &str) -> Option<PathBuf> {
        let (_, value) = self.env.iter().find(|(known, _)| known == name)?;
        Some(PathBuf::from(value)).filter(|path| path.is_absolute())
    }
}

pub(crate) fn holds_credential(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    let key = lower.split('=').next().unwrap_or_default().trim();
    let is_named = ["token", "pass", "password", "_auth", "secret", "secret-key", "extraheader"]
        .iter()
        .any(|name| key.ends_with(name));
    let has_login = |rest: &str| rest.split(['/', ' ', '"']).next().is_some_and(|host| host.contains('@'));
    is_named
        || key.contains("npmauth")
        || ["http://", "https://"].iter().any(|scheme| lower.split(scheme).skip(1).any(has_login))
}
