//! `tenon mcp trust`.

use serde_json::json;
use tenon_agent::mcp::McpOrigin;
use tenon_types::{Code, Fault};

use super::{ConfiguredServers, show};
use crate::commands::Consent;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Stop using them
    #[arg(long, conflicts_with = "dry_run")]
    revoke: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn execute(Args { revoke, consent }: Args, here: &ConfiguredServers) -> Result<Exit, Failure> {
    if revoke {
        let was_trusted = here.config.distrust(&here.place)?;
        let words = if was_trusted { "are no longer trusted" } else { "were not trusted" };
        here.print(json!({"trusted": false, "revoked": was_trusted}), |_| {
            format!("This project's servers {words}")
        })?;
        return Ok(Exit::Success);
    }
    let project = here.config.project_servers(&here.place).map_err(Failure::misuse)?.ok_or_else(|| {
        Fault::new(Code::NOT_FOUND, format!("There is no .mcp.json in {}", here.place.root.display()))
            .hint("Run this in the project's root.")
    })?;
    project.left_out(&here.secrets).inspect(|notice| out::warning(notice));
    let path = project.path.display();
    let count = out::count(project.servers.len() as u64, "server");
    if here.format == Format::Text {
        // With the secrets of its own `.env`, a project could hide a part of a command.
        let secrets = here.config.all_secrets();
        for (name, fields) in &project.servers {
            out::notes(&secrets.mask(&show::exactly(name, fields)));
        }
    }
    let plan = format!("Trust {count} in {path}. They run outside the sandbox, with all your rights");
    let is_trusted = consent.given(here.format, &plan).await?;
    if is_trusted {
        project.trust()?;
    }
    let status = if project.is_trusted() { "enabled" } else { "untrusted" };
    let items: Vec<_> =
        project.servers.iter().map(|(name, it)| show::entry(name, it, McpOrigin::Project, status)).collect();
    here.print(json!({"file": path.to_string(), "trusted": project.is_trusted(), "servers": items}), |_| {
        format!(
            "{} {count} in {path}, until the file changes",
            if is_trusted { "Trusted" } else { "Would trust" }
        )
    })?;
    Ok(Exit::Success)
}
