//! Shell completion of what only the configuration and the servers know.

use std::time::Duration;

use clap_complete::Shell;
use serde_json::Value;
use tenon_agent::mcp::ListKind;
use tenon_types::CancellationToken;
use tenon_types::json::{list_of, text_of};

use super::{ConfiguredServers, ask};
use crate::exit::{Exit, Failure};
use crate::out;

/// A key press waits no longer.
const PATIENCE: Duration = Duration::from_secs(5);

/// Bash parts words at `=` and `:`, so the line is read anew. Candidates are quoted, never expanded.
const BASH: &str = r#"
_tenon_with_servers() {
    local -a words found
    local line=${COMP_LINE:0:COMP_POINT} candidate
    read -a words <<<"$line"
    [[ $line == *[!\\]' ' ]] && words+=('')
    if [[ ${words[1]} == mcp && ${#words[@]} -gt 3 && ${words[-1]} != -* ]]; then
        mapfile -t found < <("$1" mcp candidates -- "${words[@]:2}" 2>/dev/null)
    fi
    if [[ ${#found[@]} -eq 0 ]]; then
        _tenon "$@"
        return
    fi
    local typed=${words[-1]%"${words[-1]##*[=:]}"}
    COMPREPLY=()
    for candidate in "${found[@]}"; do
        [[ $candidate == *= ]] && compopt -o nospace 2>/dev/null
        COMPREPLY+=("$(printf %q "${candidate#"$typed"}")")
    done
}
complete -F _tenon_with_servers -o bashdefault -o default tenon
"#;

const ZSH: &str = r#"
_tenon_with_servers() {
    local -a found
    if [[ $words[2] == mcp && $CURRENT -gt 3 && $words[CURRENT] != -* ]]; then
        found=(${(f)"$($words[1] mcp candidates -- "${(@Q)words[3,CURRENT]}" 2>/dev/null)"})
    fi
    if (( ! $#found )); then
        _tenon "$@"
        return
    fi
    compadd -S '' -- ${(M)found:#*=}
    compadd -- ${found:#*=}
    return 0
}
compdef _tenon_with_servers tenon
"#;

const FISH: &str = r#"
function __tenon_from_servers
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    $words[1] mcp candidates -- $words[3..] "$last" 2>/dev/null
end
complete -c tenon -n "__fish_tenon_using_subcommand mcp; and test (count (commandline -opc)) -gt 2" -f -a "(__tenon_from_servers)"
"#;

/// What follows a shell's generated script.
pub fn hook(shell: Shell) -> &'static str {
    match shell {
        Shell::Bash => BASH,
        Shell::Zsh => ZSH,
        Shell::Fish => FISH,
        _ => "",
    }
}

pub(super) async fn candidates(words: &[String], here: &ConfiguredServers) -> Result<Exit, Failure> {
    let found = match words {
        [verb, _] if !["add", "list", "serve", "trust"].contains(&verb.as_str()) => {
            here.servers.all().iter().map(|server| server.definition.name.clone()).collect()
        }
        [verb, server, rest @ ..] => {
            let found = tokio::time::timeout(PATIENCE, from_server(verb, server, rest, here)).await;
            here.server(server)?.close().await;
            found.unwrap_or(Ok(Vec::new()))?
        }
        _ => Vec::new(),
    };
    let start = words.last().map_or("", String::as_str);
    let lines = found.iter().filter(|it| it.starts_with(start)).map(|it| out::one_line(it) + "\n");
    out::data(&here.secrets.mask(&lines.collect::<String>()))?;
    Ok(Exit::Success)
}

async fn from_server(
    verb: &str,
    name: &str,
    words: &[String],
    here: &ConfiguredServers,
) -> Result<Vec<String>, Failure> {
    let (listing, field) = match verb {
        "call" => (ListKind::Tools, "name"),
        "prompt" | "complete" => (ListKind::Prompts, "name"),
        "read" | "watch" => (ListKind::Resources, "uri"),
        _ => return Ok(Vec::new()),
    };
    let server = here.server(name)?;
    let cancel = CancellationToken::new();
    if server.definition.fields.disabled {
        return Ok(Vec::new());
    }
    let connection = server.connect().await.map_err(tenon_types::Fault::from)?;
    let items = connection.list(listing, &cancel).await?;
    let named = |name: &String| items.iter().find(|item| item["name"] == **name).unwrap_or(&Value::Null);
    Ok(match (listing, words) {
        (ListKind::Prompts, [of, arguments @ ..])
            if let Some((name, _)) = arguments.last().and_then(|it| it.split_once('=')) =>
        {
            let found = ask::complete(&connection, of, arguments, &cancel).await?;
            list_of(&found["values"]).iter().map(|value| format!("{name}={}", text_of(value))).collect()
        }
        (ListKind::Prompts, [prompt, _, ..]) => list_of(&named(prompt)["arguments"])
            .iter()
            .map(|it| format!("{}=", text_of(&it["name"])))
            .collect(),
        (ListKind::Tools, [tool, _, ..]) => {
            let properties = named(tool)["inputSchema"]["properties"].as_object();
            properties.into_iter().flatten().map(|(name, _)| format!("{name}=")).collect()
        }
        _ => items.iter().map(|item| text_of(&item[field]).into()).collect(),
    })
}
