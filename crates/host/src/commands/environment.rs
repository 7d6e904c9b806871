//! The environment that commands get.

use std::ffi::OsString;

use tenon_types::secret::holds_secret;
use tenon_types::{Grant, Grants, Secrets};

use super::CommandSettings;

/// Nothing may wait for a person. An editor that fails is better than one that accepts any text.
const OVERRIDES: &[(&str, &str)] = &[
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("EDITOR", "false"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PAGER", "cat"),
    ("GH_PROMPT_DISABLED", "1"),
    ("GIT_ASKPASS", ""),
    ("GIT_EDITOR", "false"),
    ("GIT_MERGE_AUTOEDIT", "no"),
    ("GIT_PAGER", "cat"),
    ("GIT_SEQUENCE_EDITOR", "false"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("MANPAGER", "cat"),
    ("PAGER", "cat"),
    ("PIP_NO_INPUT", "1"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("TERM", "dumb"),
    ("VISUAL", "false"),
];

/// These make Bash run or do something other than the command, or point to the user's terminal.
const REMOVED: &[&str] = &[
    "BASHOPTS",
    "BASH_ENV",
    "BASH_XTRACEFD",
    "CDPATH",
    "COLORTERM",
    "GLOBIGNORE",
    "GPG_TTY",
    "OLDPWD",
    "POSIXLY_CORRECT",
    "PROMPT_COMMAND",
    "PS4",
    "PWD",
    "SHELLOPTS",
    "SSH_ASKPASS",
    "SSH_CLIENT",
    "SSH2_CLIENT",
    "SSH_TTY",
    "SUDO_ASKPASS",
    "TMUX",
];

/// The way to the user's SSH keys.
const SSH_AGENT: &str = "SSH_AUTH_SOCK";

/// The ends of the names that say where traffic goes. Without one, it would go to a public server instead.
const ROUTES: &[&str] = &["PROXY", "_BASE_URL", "_INDEX", "_INDEX_URL", "_REGISTRY"];

/// Whether commands with these grants do not get a variable, because it holds a secret.
pub fn is_withheld(
    settings: &CommandSettings,
    secrets: &Secrets,
    grants: &Grants,
    (name, value): &(OsString, OsString),
) -> bool {
    let name = &*name.to_string_lossy();
    let value = &*value.to_string_lossy();
    let is_among = |names: &[String]| names.iter().any(|it| it == name);
    let is_needed = grants.contains(&Grant::Network)
        && ROUTES.iter().any(|route| name.to_ascii_uppercase().ends_with(route));
    let is_secret = || {
        name == SSH_AGENT || holds_secret(name, value) || secrets.found_in(value.as_bytes()).next().is_some()
    };
    !is_among(&settings.passed)
        && (is_among(&settings.key_variables)
            || secrets.holds_provider_key(value)
            || !is_needed && is_secret())
}

pub fn for_commands(
    settings: &CommandSettings,
    secrets: &Secrets,
    grants: &Grants,
) -> Vec<(OsString, OsString)> {
    let kept = settings.env.iter().filter_map(|variable @ (name, value)| {
        let text = &*name.to_string_lossy();
        let is_removed = REMOVED.contains(&text)
            || text.starts_with("BASH_FUNC_")
            || OVERRIDES.iter().any(|(overridden, _)| *overridden == text);
        let value = match text {
            _ if is_removed => return None,
            _ if !is_withheld(settings, secrets, grants, variable) => value.clone(),
            // Git refuses to run if one of its numbered settings is missing.
            _ if text.starts_with("GIT_CONFIG_KEY_") => "tenon.withheld".into(),
            _ if text.starts_with("GIT_CONFIG_VALUE_") => OsString::new(),
            _ => return None,
        };
        Some((name.clone(), value))
    });
    kept.chain(OVERRIDES.iter().map(|(name, value)| (name.into(), value.into()))).collect()
}

#[cfg(test)]
mod tests {
    use super::super::{test_scope, test_settings};
    use super::*;

    #[test]
    fn only_secrets_and_start_up_code_are_left_out() {
        let env = [
            ("PATH", "/bin"),
            ("PARTITION_KEY", "id"),
            ("PASSED_TOKEN", "x"),
            ("HTTPS_PROXY", "http://me:pw@proxy"),
            ("GIT_CONFIG_VALUE_0", "Authorization: Bearer 0123abcd4567"),
            ("EDITOR", "vim"),
            ("LOCAL_MODEL", "short"),
            ("HEADER", "Bearer sk-QWERTYUIOP0123456789"),
            ("GITHUB_TOKEN", "x"),
            ("DATABASE_URL", "postgres://me:pw@db"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("BASH_ENV", "/home/me/exports"),
            ("BASH_FUNC_ls%%", "() { :; }"),
        ];
        let env = env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let (key_variables, passed) = (vec!["LOCAL_MODEL".into()], vec!["PASSED_TOKEN".into()]);
        let settings = CommandSettings { env, key_variables, passed, ..test_settings() };
        for (grants, proxy) in
            [(Grants::new(), ""), ([Grant::Network].into(), "HTTPS_PROXY=http://me:pw@proxy ")]
        {
            let kept = for_commands(&settings, &test_scope(".".as_ref()).secrets, &grants);
            assert!(kept.contains(&("EDITOR".into(), "false".into())));
            let own = kept[..kept.len() - OVERRIDES.len()].iter();
            let own: String =
                own.map(|(name, value)| format!("{}={} ", name.display(), value.display())).collect();
            assert_eq!(own, format!("PATH=/bin PARTITION_KEY=id PASSED_TOKEN=x {proxy}GIT_CONFIG_VALUE_0= "));
        }
    }
}
