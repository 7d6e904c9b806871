//! Which files hold secrets, by their names.

use std::path::Path;

use super::names::{ENVIRONMENTS, Naming};

/// What a file's name says about the secrets in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// Settings among which are secrets, such as `.env`.
    Secrets,
    PrivateKey,
    /// A private key or a certificate, such as `server.pem`. Its content says which.
    PerhapsKey,
}

const SECRETS_FILES: &[&str] = &[
    ".dev.vars",
    ".dockercfg",
    ".flaskenv",
    ".git-credentials",
    ".htpasswd",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".renviron",
    ".s3cfg",
    ".terraformrc",
    ".vault-token",
    ".yarnrc.yml",
    "_netrc",
    "kubeconfig",
    "local.settings.json",
];
/// These often hold secrets, and as often none.
const LOOSE_FILES: &[&str] = &[
    ".mcp.json",
    "auth.json",
    "database.yaml",
    "database.yml",
    "env.sh",
    "gradle.properties",
    "key.properties",
    "keystore.properties",
    "local.properties",
    "local_settings.py",
    "token.json",
];
/// The same, each with its folder.
const LOOSE_PATHS: &[&str] = &[".bundle/config", ".kamal/secrets"];
const SECRETS_FOLDERS: &[&str] = &["secrets", ".secrets"];
/// Ansible's, which hold a password and nothing else.
const VAULT_PASSWORDS: &[&str] = &["vault_pass", "vault-pass", "vault_password", "vault-password"];
const SECRETS_ENDINGS: &[&str] =
    &[".kubeconfig", ".secret", ".secrets", ".tfvars", ".tfvars.json", ".tfstate"];
/// A copy of a file is of that file's kind.
const BACKUP_ENDINGS: &[&str] = &["~", ".backup", ".bak", ".old", ".orig", ".save"];
/// The formats of settings. Under another ending, `secrets` is the name of some source code.
const FORMATS: &[&str] = &["cfg", "conf", "ini", "json", "properties", "toml", "txt", "yaml", "yml"];
const SHELLS: &[&str] = &["bash", "sh", "zsh"];
const SAMPLES: &[&str] =
    &["default", "defaults", "dist", "example", "examples", "sample", "schema", "template", "tmpl", "tpl"];
const TESTS: &[&str] = &["__tests__", "fixtures", "spec", "test", "testdata", "tests"];
const SEPARATORS: [char; 5] = ['.', '-', '_', '~', ' '];
const KEYS: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
const KEY_TYPES: &[&str] = &["jks", "key", "keystore", "p12", "p8", "pfx", "ppk"];

impl FileKind {
    /// Looks at the file's name and that of its folder. An example, such as `.env.example`, is of no kind.
    pub fn of(path: &Path) -> Option<Self> {
        let file = FileName::of(path);
        let (stem, extension) = file.parts();
        if KEY_TYPES.contains(&extension)
            || extension.is_empty() && KEYS.iter().any(|key| stem.starts_with(key))
        {
            return Some(Self::PrivateKey);
        }
        if file.sign().is_some() && !is_sample(&file.name) {
            return Some(Self::Secrets);
        }
        (matches!(extension, "pem" | "asc" | "priv" | "rsa")
            || matches!(extension, "" | "txt") && stem.ends_with("key"))
        .then_some(Self::PerhapsKey)
    }
}

/// How surely a name is that of a secrets file.
#[derive(PartialEq)]
pub(super) enum Sign {
    Certain,
    /// Source code has such a name too, so it takes a value that is plainly a secret.
    Loose,
    /// It says only that the file has settings, so the secret must also be named, or have a known shape.
    Settings,
}

/// What a path says about how to read the file.
pub(super) struct FileName {
    /// In lower case, and without the ending of a backup.
    pub name: String,
    /// Up to two levels below it.
    is_in_secrets_folder: bool,
    is_loose_by_folder: bool,
    is_in_config_folder: bool,
    is_among_tests: bool,
}

impl FileName {
    pub fn of(path: &Path) -> Self {
        let mut name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        name.truncate(original(&name).len());
        let lies_in = |names: &[&str]| {
            path.iter().rev().skip(1).take(2).any(|folder| names.iter().any(|name| folder == *name))
        };
        let is_loose_by_folder = lies_in(&[".envs"]) || LOOSE_PATHS.iter().any(|end| path.ends_with(end));
        Self {
            name,
            is_in_secrets_folder: lies_in(SECRETS_FOLDERS),
            is_loose_by_folder,
            is_in_config_folder: path.iter().nth_back(1).is_some_and(|folder| folder == "config"),
            is_among_tests: lies_in(TESTS),
        }
    }

    fn parts(&self) -> (&str, &str) {
        self.name.rsplit_once('.').unwrap_or((&self.name, ""))
    }

    pub fn sign(&self) -> Option<Sign> {
        if self.is_for_secrets() {
            Some(Sign::Certain)
        } else if self.is_loose_match() {
            Some(Sign::Loose)
        } else {
            self.is_for_settings().then_some(Sign::Settings)
        }
    }

    /// Those of tests have made-up passwords, and are meant to be committed.
    fn is_for_settings(&self) -> bool {
        let (stem, extension) = self.parts();
        let says = |words: &[&str]| stem.split(SEPARATORS).any(|word| words.contains(&word));
        FORMATS.contains(&extension)
            && (self.is_in_config_folder || says(&["config", "local", "settings"]))
            && !(self.is_among_tests || says(TESTS))
    }

    /// Whether only a file of secrets has such a name.
    fn is_for_secrets(&self) -> bool {
        let name = self.name.as_str();
        let (stem, extension) = self.parts();
        let first = stem.trim_start_matches('.').split('.').next().unwrap_or_default();
        is_env_file(name)
            || is_variant_of(name, ".envrc")
            || stem == "env" && ENVIRONMENTS.iter().any(|it| it.eq_ignore_ascii_case(extension))
            || matches!(name, "credentials" | ".credentials")
            || SECRETS_FILES.contains(&name)
            || self.is_vault_password()
            || SECRETS_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || FORMATS.contains(&extension) && matches!(first, "credentials" | "secret" | "secrets")
            || self.is_in_secrets_folder && self.may_be_one_value() && Naming::of(stem).is_certain()
    }

    fn is_loose_match(&self) -> bool {
        let (stem, extension) = self.parts();
        let is_named_so = || {
            stem.split(SEPARATORS).any(|word| matches!(word, "credentials" | "secret" | "secrets"))
                || stem.replace(['-', '_'], "").contains("serviceaccount")
                || stem.contains("firebase-adminsdk")
        };
        // Google Cloud names a service account's key after the project and the key's id.
        let is_key_id = |id: &str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_settings = FORMATS.contains(&extension) || SHELLS.contains(&extension);
        LOOSE_FILES.contains(&&*self.name)
            || self.is_loose_by_folder
            || extension == "json"
                && (stem.starts_with("appsettings.") || stem.rsplit(SEPARATORS).next() == Some("key"))
            || stem.ends_with("compose.override") && is_settings
            || is_variant_of(stem, "application") && matches!(extension, "properties" | "yaml" | "yml")
            || is_settings && is_named_so()
            || extension == "json" && stem.rsplit_once('-').is_some_and(|(_, id)| is_key_id(id))
            || self.is_in_secrets_folder && (is_settings || extension.is_empty())
    }

    /// Whether its content may be a secret with no name before it.
    pub fn may_be_one_value(&self) -> bool {
        let extension = self.parts().1;
        matches!(extension, "secret" | "txt")
            || self.is_in_secrets_folder && extension.is_empty()
            || self.is_vault_password()
    }

    fn is_vault_password(&self) -> bool {
        VAULT_PASSWORDS.contains(&self.name.trim_start_matches('.').trim_end_matches(".txt"))
    }

    pub fn is_shell_script(&self) -> bool {
        SHELLS.contains(&self.parts().1) || is_variant_of(&self.name, ".envrc")
    }
}

/// Without the ending of a backup, and the time that Terraform puts before it.
fn original(name: &str) -> &str {
    match BACKUP_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).filter(|rest| !rest.is_empty()) {
        Some(rest) => match rest.rsplit_once('.') {
            Some((start, time)) if !start.is_empty() && time.parse::<u64>().is_ok() => start,
            _ => rest,
        },
        None => name,
    }
}

/// Whether a name is that of a copy of a file.
pub fn is_backup(name: &str) -> bool {
    original(name).len() < name.len()
}

/// Whether its name says no more than that it has settings.
pub fn is_settings_file(path: &Path) -> bool {
    FileName::of(path).sign() == Some(Sign::Settings)
}

/// Whether a tool writes such a file anew as it works, and drops the secrets that it no longer needs.
pub fn is_state_file(path: &Path) -> bool {
    FileName::of(path).name.ends_with(".tfstate")
}

fn is_variant_of(name: &str, base: &str) -> bool {
    name.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS))
}

fn is_sample(name: &str) -> bool {
    !name.ends_with(".local") && name.split(SEPARATORS).any(|word| SAMPLES.contains(&word))
}

/// Whether a name is that of a `.env` file, and not of an example for one.
pub fn is_env_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    (name.ends_with(".env") || is_variant_of(&name, ".env")) && !is_sample(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_by_their_names() {
        for (kind, names) in [
            (
                Some(FileKind::Secrets),
                ".env a/b/.ENV.local prod.env .env~ .envrc .envrc.local .npmrc .pypirc .netrc credentials \
                 client_secret_1.json config/secrets.yml prod.auto.tfvars serviceAccountKey.json .dev.vars \
                 secrets.sh .secrets.sh secrets.txt secrets/db_password.txt secrets/api_key env.local \
                 .env.dist.local config/database.yml config/application.yml shop-431207-9f3c1a7be204.json token.json .mcp.json \
                 terraform.tfvars.bak terraform.tfstate.1735689600.backup credentials.json.bak .npmrc~ \
                 .envs/.production/.postgres .kamal/secrets .bundle/config .vault_pass key.properties \
                 secrets/prod/db_password docker-compose.override.yml appsettings.Development.json gcp-key.json",
            ),
            (Some(FileKind::PrivateKey), "id_rsa id_ed25519_work tls/server.key master.key a.p12 a.key.old"),
            (Some(FileKind::PerhapsKey), "server.pem deploy_key private_key.txt jwt.rsa"),
            (
                None,
                ".env.example .envrc.sample example.env terraform.tfvars.example id_rsa.pub secrets.py \
                 credentials.rs env environment.yml .environment secrets secretary.json package.json \
                 secrets/mod.rs secrets/README.md env.py notes.txt monkey.json .bak app/config",
            ),
        ] {
            names.split(' ').for_each(|name| assert_eq!(FileKind::of(name.as_ref()), kind, "{name}"));
        }
        assert!(is_env_file(".env copy") && !is_env_file(".env.example copy"));
    }
}
