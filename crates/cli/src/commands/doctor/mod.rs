//! `tenon doctor`: whether each thing that a run needs is in order.

mod report;

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use tenon_agent::config::Role;
use tenon_agent::mcp::{McpDefinition, Server};
use tenon_agent::{Authority, Config, PlainHttp};
use tenon_host::{Level, LocalHost, SessionHost};
use tenon_store::Store;
use tenon_types::{CancellationToken, Code, Fault, Host};

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Also write a file to attach to a bug report, with the configuration and the log
    #[arg(long)]
    report: bool,
    #[command(flatten)]
    config: ConfigFlags<{ group::ALL }>,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    status: Health,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ok,
    Warning,
    Failed,
}

impl Finding {
    /// `otherwise` is how bad an error is.
    fn new(name: &'static str, outcome: Result<String, Fault>, otherwise: Health) -> Self {
        match outcome {
            Ok(message) => Self { name, status: Health::Ok, message, hint: None },
            Err(Fault { message, hint, .. }) => Self { name, status: otherwise, message, hint },
        }
    }
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let config = args.config.load().map_err(|failure| failure.fault);
    let loaded = config.clone().and_then(|config| {
        let (_, host) = config.host(None, &config.place()?, &Authority::default())?;
        Ok((config, host))
    });
    let file = loaded.as_ref().map_err(Fault::clone).map(|(config, _)| match config.file.exists() {
        true => config.file.display().to_string(),
        false => format!("no file at {}", config.file.display()),
    });
    let mut findings = vec![Finding::new("configuration", file, Health::Failed)];
    if let Ok((config, host)) = &loaded {
        let roles = config.roles();
        let needs_model = !roles.as_ref().is_ok_and(|roles| roles.iter().all(|role| role.program.is_some()));
        let without_model = if needs_model { Health::Failed } else { Health::Warning };
        findings.push(Finding::new("model", model(config, args.config.http), without_model));
        findings.extend(agents(config, roles));
        findings.push(match args.config.require_store(config) {
            Ok(()) => Finding::new("store", store(config).await, Health::Failed),
            Err(fault) => Finding::new("store", Err(fault), Health::Warning),
        });
        findings.push(guidance(host).await);
        findings.extend(servers(config).await);
        let audit = config.fields.audit.as_ref().and_then(|audit| audit.file.as_deref());
        let audit = audit.map(|file| super::audit::describe(&tenon_host::audit::health(file)));
        findings.extend(audit.map(|state| Finding::new("audit", state, Health::Failed)));
        findings.extend(plugins(config));
    }
    findings.push(Finding::new("git", git().await, Health::Warning));
    findings.push(sandbox(loaded.as_ref().ok().map(|(_, host)| host)).await);
    let ok = findings.iter().all(|finding| finding.status != Health::Failed);
    let table = out::table(findings.iter().flat_map(|Finding { name, status, message, hint }| {
        let remedy = hint.iter().map(|hint| [String::new(), String::new(), hint.clone()]);
        [[out::name(status), (*name).into(), message.clone()]].into_iter().chain(remedy)
    }));
    let mut value = json!({"ok": ok, "items": findings, "nextCursor": null});
    let mut words = table;
    if args.report {
        let path = report::write(config.as_ref().ok(), &words)?;
        value["report"] = path.to_string_lossy().into();
        words = format!("{}\n\nWrote {}. Read it before you send it.", words.trim_end(), path.display());
    }
    format.print(&value, |_| words.clone())?;
    Ok(if ok { Exit::Success } else { Exit::Failed })
}

fn model(config: &Config, http: PlainHttp) -> Result<String, Fault> {
    let link = config.chain(http)?.primary;
    Ok(format!("{} (key: {}); no request was made", link.name, link.credential.reference()))
}

/// Those that are installed, and those that the configuration names. None is started.
fn agents(config: &Config, roles: Result<Vec<Role>, Fault>) -> Vec<Finding> {
    let roles = match roles {
        Ok(roles) => roles,
        Err(fault) => return vec![Finding::new("agent", Err(fault), Health::Failed)],
    };
    let is_configured =
        |name: &str| config.fields.agents.iter().flatten().any(|(own, _)| own.to_lowercase() == name);
    let look = |name: String| {
        let found = config.locate(&config.outside_agent(&name).ok()??);
        let has_role = roles.iter().any(|role| role.agent == name);
        let found = Some(found).filter(|found| found.is_ok() || has_role || is_configured(&name))?;
        let outcome = found.map(|path| format!("{name} is {}; its login was not tried", path.display()));
        Some(Finding::new("agent", outcome, if has_role { Health::Failed } else { Health::Warning }))
    };
    config.agent_names().into_iter().filter_map(look).collect()
}

async fn store(config: &Config) -> Result<String, Fault> {
    Store::open(config.state_dir()).await?.check().await?;
    Ok(format!("{} is intact", Store::file(config.state_dir()).display()))
}

async fn guidance(host: &LocalHost) -> Finding {
    let materials = match host.materials().await {
        Ok(materials) => materials,
        Err(fault) => return Finding::new("guidance", Err(fault), Health::Failed),
    };
    let sources = materials.changed.into_iter().map(|material| material.source);
    let sources: Vec<_> = sources.filter(|source| source != tenon_host::OVERVIEW).collect();
    let outcome = match (materials.warnings.is_empty(), sources.is_empty()) {
        (false, _) => Err(Fault::new(Code::INVALID_INPUT, materials.warnings.join("; "))
            .hint("Mend or remove those files.")),
        (true, true) => Ok("no AGENTS.md, skills or memory here".into()),
        (true, false) => Ok(sources.join(", ")),
    };
    Finding::new("guidance", outcome, Health::Warning)
}

/// Only if there are any.
fn plugins(config: &Config) -> Option<Finding> {
    let registry = tenon_agent::plugins::Registry::in_home(&config.home);
    let outcome = registry.list().and_then(|all| {
        let enabled = all.iter().filter(|plugin| plugin.enabled);
        let check = |plugin: &tenon_agent::plugins::Installed| {
            let checked = plugin.manifest.check(&registry.folder_of(plugin));
            checked.map(|()| plugin.manifest.id.clone()).map_err(|fault| fault.hint("Install it again."))
        };
        Ok(enabled.map(check).collect::<Result<Vec<_>, _>>()?.join(", "))
    });
    (outcome.as_deref() != Ok("")).then(|| Finding::new("plugins", outcome, Health::Warning))
}

/// It starts them all at once, and ends them.
async fn servers(config: &Config) -> Vec<Finding> {
    let Ok(place) = config.place() else { return Vec::new() };
    let servers = config.servers(&place, &config.secrets_in(&place).into());
    let enabled = servers.all().iter().filter(|server| !server.definition.fields.disabled).cloned();
    let check = async |server: Arc<Server>| {
        let McpDefinition { name, fields, .. } = &server.definition;
        let outcome = server.connect().await.map_err(Fault::from);
        server.close().await;
        let outcome =
            outcome.map(|_| format!("{name} has {}", out::count(server.tools().len() as u64, "tool")));
        Finding::new("mcp", outcome, if fields.required { Health::Failed } else { Health::Warning })
    };
    let mut findings = Vec::new();
    for check in enabled.map(check).map(tokio::spawn).collect::<Vec<_>>() {
        findings.extend(check.await);
    }
    let left_out =
        |notice| Finding::new("mcp", Err(Fault::new(Code::PERMISSION_DENIED, notice)), Health::Warning);
    findings.extend(servers.notices().iter().map(left_out));
    findings
}

async fn git() -> Result<String, Fault> {
    match tokio::process::Command::new("git").arg("--version").output().await {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
        _ => {
            Err(Fault::new(Code::new("git_missing"), "Git does not run")
                .hint("Install it, and put it on PATH."))
        }
    }
}

/// With a host, it also runs a command in the project, as a run would.
async fn sandbox(host: Option<&LocalHost>) -> Finding {
    let problem =
        |message: String, hint: &str| Err(Fault::new(Code::SANDBOX_UNAVAILABLE, message).hint(hint));
    let container =
        "Commands need Linux with Landlock. Inside a container that you trust, pass --no-sandbox.";
    let report = match tenon_sandbox::probe(&tenon_sandbox::default_helper()).await {
        Ok(report) => report,
        Err(error) => return Finding::new("sandbox", problem(error.to_string(), container), Health::Failed),
    };
    if let Some(host) = host {
        let tried = host.check("true", &CancellationToken::new()).await;
        host.close().await;
        if let Some(fault) = tried.error {
            return Finding::new("sandbox", Err(fault), Health::Failed);
        }
    }
    let outcome = match report.level {
        Level::Full => Ok("level full".into()),
        level => problem(
            format!("level {}: {}", out::name(&level), report.reason.unwrap_or_default()),
            "Commands are confined, but have no loopback without --allow-network. Allow user namespaces for level full.",
        ),
    };
    Finding::new("sandbox", outcome, Health::Warning)
}
