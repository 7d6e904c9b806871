//! Which files hold secrets, by their names.

use std::path::Path;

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
    "auth.json",
    "kubeconfig",
    "local.settings.json",
];
const SECRETS_ENDINGS: &[&str] =
    &[".kubeconfig", ".secret", ".secrets", ".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup"];
/// The formats of settings. Under another ending, `secrets` is the name of some source code.
const FORMATS: &[&str] = &["cfg", "conf", "ini", "json", "properties", "toml", "yaml", "yml"];
const SAMPLES: &[&str] =
    &["default", "defaults", "dist", "example", "examples", "sample", "schema", "template", "tmpl", "tpl"];
const KEYS: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
const KEY_TYPES: &[&str] = &["jks", "key", "keystore", "p12", "p8", "pfx", "ppk"];

impl FileKind {
    /// Looks at the last part of the path only. An example, such as `.env.example`, is of no kind.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
        if KEY_TYPES.contains(&extension)
            || extension.is_empty() && KEYS.iter().any(|key| stem.starts_with(key))
        {
            return Some(Self::PrivateKey);
        }
        if matches!(extension, "pem" | "asc") || extension.is_empty() && stem.ends_with("key") {
            return Some(Self::PerhapsKey);
        }
        let is_named_so = || {
            let mut words = stem.split(['.', '-', '_']);
            words.any(|word| matches!(word, "credentials" | "secret" | "secrets"))
                || stem.replace(['-', '_'], "").contains("serviceaccount")
                || stem.contains("firebase-adminsdk")
        };
        let holds_secrets = is_env_file(&name)
            || is_variant_of(&name, ".envrc")
            || matches!(&*name, "credentials" | ".credentials")
            || SECRETS_FILES.contains(&&*name)
            || SECRETS_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || FORMATS.contains(&extension) && is_named_so();
        (holds_secrets && !is_sample(&name)).then_some(Self::Secrets)
    }
}

fn is_variant_of(name: &str, base: &str) -> bool {
    name.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-', '_', '~']))
}

fn is_sample(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|word| SAMPLES.contains(&word))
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
                 client_secret_1.json config/secrets.yml prod.auto.tfvars serviceAccountKey.json .dev.vars",
            ),
            (Some(FileKind::PrivateKey), "id_rsa id_ed25519_work tls/server.key master.key a.p12"),
            (Some(FileKind::PerhapsKey), "server.pem deploy_key"),
            (
                None,
                ".env.example .envrc.sample example.env terraform.tfvars.example id_rsa.pub secrets.py \
                 credentials.rs env environment.yml .environment secrets secretary.json package.json",
            ),
        ] {
            names.split(' ').for_each(|name| assert_eq!(FileKind::of(name.as_ref()), kind, "{name}"));
        }
    }
}
