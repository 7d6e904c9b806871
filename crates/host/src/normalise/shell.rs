//! A command as Codex's models send it: as a list of words, or as a patch for the shell to apply.

use serde_json::Value;
use tenon_types::Object;

use crate::commands::DEFAULT_TIMEOUT;

const PATCH_PROGRAMS: [&str; 2] = ["apply_patch", "applypatch"];

/// Arguments that change nothing while they have one of these values.
const USUAL: &[(&str, &[&str])] = &[
    ("dangerouslydisablesandbox", &["false"]),
    ("withescalatedpermissions", &["false"]),
    ("sandboxpermissions", &["use_default"]),
    ("shell", &["bash", "/bin/bash", "/usr/bin/bash"]),
    ("tty", &["false"]),
];

pub(super) fn finish(input: &mut Object, _: bool) {
    if let Some(words) = input.get("command").and_then(words) {
        input.insert("command".into(), script(&words).into());
    }
    input.retain(|name, value| {
        let value = value.as_str().map_or_else(|| value.to_string(), String::from);
        !USUAL.iter().any(|(usual, values)| super::is_same(name, usual) && values.contains(&value.as_str()))
    });
    if input.get("tty").is_some_and(|wanted| *wanted == true) {
        input.entry("background").or_insert(true.into());
    }
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    // How long Codex waits before it lets a command go on by itself. Here the call waits for its end.
    let wait = input.shift_remove("yield_time_ms").as_ref().and_then(number);
    if let Some(wait) = wait.filter(|wait| *wait > DEFAULT_TIMEOUT.as_millis() as f64)
        && input.get("background").is_none_or(|background| *background != true)
    {
        input.entry("timeout_ms").or_insert((wait as u64).into());
    }
    if let Some(seconds) =
        input.get("timeout_seconds").and_then(number).filter(|_| !input.contains_key("timeout_ms"))
    {
        input.shift_remove("timeout_seconds");
        input.insert("timeout_ms".into(), ((seconds * 1000.0) as u64).into());
    }
}

/// A list of words, also if it was sent as a string.
fn words(command: &Value) -> Option<Vec<String>> {
    match command {
        Value::String(text) => serde_json::from_str(text).ok(),
        list => serde_json::from_value(list.clone()).ok(),
    }
}

fn script(words: &[String]) -> String {
    let quoted = |word: &String| {
        let is_plain =
            !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "_-./:,+@".contains(it));
        if is_plain { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    let is_shell = |program: &str| matches!(program.rsplit('/').next(), Some("bash" | "sh"));
    match words {
        [shell, flag, script] if is_shell(shell) && (flag == "-c" || flag == "-lc") => script.clone(),
        [program, patch] if PATCH_PROGRAMS.contains(&program.as_str()) => match patch.starts_with("<<") {
            true => format!("{program} {patch}"),
            false => format!("{program} <<'EOF'\n{patch}\nEOF"),
        },
        // A whole line in a list.
        [line] => line.clone(),
        _ => words.iter().map(quoted).collect::<Vec<_>>().join(" "),
    }
}

/// The arguments of `apply_patch`, for a command that is `apply_patch <<EOF`, perhaps after `cd FOLDER &&`.
pub(super) fn patch_in(input: &Object) -> Option<Object> {
    let mut command = input.get("command")?.as_str()?.trim_start();
    let mut cwd = std::path::PathBuf::from(input.get("cwd").and_then(Value::as_str).unwrap_or_default());
    if let Some((folder, rest)) = command.strip_prefix("cd ").and_then(|rest| rest.split_once("&&")) {
        let folder = folder.trim();
        let unquoted = ['\'', '"'].iter().find_map(|quote| folder.strip_prefix(*quote)?.strip_suffix(*quote));
        // Anything more than a name is for the shell to work out.
        let is_special = |it: char| "`\\\n\"'".contains(it) || unquoted.is_none() && " ;|&<>(*?".contains(it);
        let name = unquoted.unwrap_or(folder);
        if name.contains(is_special) || name.trim_start_matches("$TMPDIR").contains('$') {
            return None;
        }
        cwd.push(name);
        command = rest.trim_start();
    }
    let rest = PATCH_PROGRAMS.iter().find_map(|program| command.strip_prefix(program))?.trim_start();
    let mut patch =
        Object::from_iter([("input".into(), Some(rest).filter(|rest| rest.starts_with("<<"))?.into())]);
    if !cwd.as_os_str().is_empty() {
        patch.insert("cwd".into(), cwd.to_string_lossy().into());
    }
    Some(patch)
}
