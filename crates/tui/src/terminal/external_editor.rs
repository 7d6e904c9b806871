//! The user's own editor, for a draft.

use std::io::{self, Read};
use std::process::Stdio;

use tenon_agent::Environment;

use super::draft::LIMIT;

/// The terminal must be in its usual modes. An error leaves the draft as it was.
pub async fn edit(draft: &str, environment: &Environment) -> io::Result<String> {
    let editor = environment.get("VISUAL").or(environment.get("EDITOR")).unwrap_or("vi");
    let file = tempfile::Builder::new().prefix("tenon-draft-").suffix(".md").tempfile()?;
    std::fs::write(&file, draft)?;
    // The variable may hold arguments, as Git allows. The path stays a value.
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).stdin(Stdio::inherit());
    let status = shell.kill_on_drop(true).status().await?;
    if !status.success() {
        return Err(io::Error::other(format!("`{editor}` ended with {status}; $EDITOR names the editor")));
    }
    let mut bytes = Vec::new();
    if std::fs::File::open(&file)?.take(LIMIT as u64 + 1).read_to_end(&mut bytes)? > LIMIT {
        return Err(io::Error::other("it is over 8 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").trim_end().into())
}
