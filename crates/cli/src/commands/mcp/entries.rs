//! `tenon mcp add`, `remove` and `list`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenon_agent::Environment;
use tenon_agent::config::file::{self, Edit};
use tenon_agent::mcp::{McpDefinition, McpOrigin, ServerFields};
use tenon_types::Object;

use super::{ConfiguredServers, FileFlag, import, show, unknown_server};
use crate::commands::Consent;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

const EXAMPLES: &str = "\
Examples:
  tenon mcp add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  tenon mcp add issues https://mcp.example/mcp --header 'Authorization: Bearer ${ISSUES_TOKEN}'
  tenon mcp add pasted --entry '{\"command\": \"uvx\", \"args\": [\"mcp-server-time\"]}'
  tenon mcp add --from servers.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Add {
    /// Its tools appear as mcp__NAME__TOOL
    #[arg(required_unless_present_any = ["entry", "from"])]
    name: Option<String>,
    /// A URL, or after `--` a command with its arguments
    #[arg(required_unless_present_any = ["entry", "from"], value_name = "URL | COMMAND")]
    target: Vec<String>,
    /// The entry as JSON, as another client's configuration has it
    #[arg(long, value_name = "JSON", conflicts_with = "target")]
    entry: Option<String>,
    /// Import another client's file: a list of entries with an `id` each, or its `mcpServers`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["target", "entry"])]
    from: Option<PathBuf>,
    /// The default is stdio for a command, and for a URL whichever the server speaks
    #[arg(long, visible_alias = "type", value_parser = ["stdio", "http", "sse"], ignore_case = true)]
    transport: Option<String>,
    /// A variable for the command; write a key as '${VAR}' (repeatable)
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the URL; write a key as '${VAR}' (repeatable)
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The command's folder; '${TENON_ROOT}' is each session's project [default: one of its own]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Make turns wait for it, and fail without it
    #[arg(long)]
    required: bool,
    /// Replace a server of that name
    #[arg(long)]
    replace: bool,
    /// Only check the change
    #[arg(long)]
    dry_run: bool,
    /// Accepted as by other commands; naming the server is the confirmation
    #[arg(long, short, hide = true)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Remove {
    /// The server's name
    pub server: String,
    #[command(flatten)]
    pub consent: Consent,
}

impl Add {
    /// Each server with its name. No error quotes a value, which may be a key.
    fn servers(&self, here: &Path) -> Result<Vec<(String, Object)>, Failure> {
        let (source, text) = match (&self.from, &self.entry) {
            (Some(path), _) => {
                let absent =
                    || Failure::usage(format!("{} does not exist", path.display()), "Correct --from.");
                (
                    path.display().to_string(),
                    file::read_text(path).map_err(Failure::misuse)?.ok_or_else(absent)?,
                )
            }
            (None, Some(text)) => ("--entry".into(), text.clone()),
            (None, None) => {
                return Ok(vec![(self.name.clone().unwrap_or_default(), self.target_entry(here)?)]);
            }
        };
        import::servers(&source, &text, self.name.as_deref(), here)
    }

    fn target_entry(&self, here: &Path) -> Result<Object, Failure> {
        Ok(match &self.target[..] {
            [url] if url.contains("://") => Object::from_iter([("url".into(), json!(url))]),
            [word] if word.contains([' ', ':']) && !here.join(word).exists() => {
                return Err(Failure::usage(
                    "That is neither a URL nor a program",
                    "Start a URL with http:// or https://, and give a command's words apart, after `--`.",
                ));
            }
            words => Object::from_iter([
                ("command".into(), json!(words.first())),
                ("args".into(), json!(words.get(1..))),
            ]),
        })
    }

    /// The entry as it is saved, with what the flags add.
    fn complete(&self, mut entry: Object, here: &Path) -> Result<Object, Failure> {
        // The server will not run here, so what names a file here is saved with its whole path.
        let placed =
            |word: &str| here.join(word).components().as_path().display().to_string().replace("/./", "/");
        ServerFields::tidy(&mut entry);
        let is_apart = self.cwd.is_none() && !entry.contains_key("cwd");
        if let Some(Value::String(program)) =
            entry.get_mut("command").filter(|_| is_apart || !self.target.is_empty())
            && program.contains('/')
            && here.join(&program).is_file()
        {
            *program = placed(program);
        }
        let arguments = entry.get_mut("args").and_then(Value::as_array_mut).filter(|_| is_apart);
        for argument in arguments.into_iter().flatten() {
            let Value::String(word) = argument else { continue };
            let start = word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1);
            let path = &word[start..];
            if matches!(path.split('/').next(), Some("." | ".."))
                || path.contains(['/', '.']) && here.join(path).exists()
            {
                *word = format!("{}{}", &word[..start], placed(path));
            }
        }
        let (unused, flag) =
            if entry.contains_key("url") { (&self.env, "--env") } else { (&self.header, "--header") };
        if !unused.is_empty() {
            let hint = "A command takes --env, and a URL --header.";
            return Err(Failure::usage(format!("{flag} would have no effect on this server"), hint));
        }
        for (field, given, mark, form) in [
            ("env", &self.env, '=', "--env NAME=VALUE"),
            ("headers", &self.header, ':', "--header 'NAME: VALUE'"),
        ] {
            for pair in given {
                let wrong = || {
                    Failure::usage(format!("One of the {field} has no `{mark}`"), format!("Write {form}."))
                };
                let (name, value) = pair.split_once(mark).ok_or_else(wrong)?;
                if let Value::Object(values) = entry.entry(field).or_insert_with(|| json!({})) {
                    values.insert(name.trim().into(), if mark == ':' { value.trim() } else { value }.into());
                }
            }
        }
        let cwd =
            self.cwd.as_ref().map(|cwd| if cwd.starts_with(['$', '~']) { cwd.clone() } else { placed(cwd) });
        entry.extend(cwd.map(|cwd| ("cwd".into(), cwd.into())));
        entry.extend(self.transport.as_ref().map(|kind| ("type".into(), kind.to_lowercase().into())));
        if self.required {
            entry.insert("required".into(), true.into());
        }
        Ok(entry)
    }
}

pub fn add(add: Add, flags: &FileFlag, format: Format) -> Result<Exit, Failure> {
    let environment = Environment::of_process().map_err(Failure::misuse)?;
    let path = flags.path()?;
    let mut names = Vec::new();
    let mut changes = Vec::new();
    for (name, entry) in add.servers(&environment.current_dir)? {
        if name.is_empty() || !name.chars().all(import::is_in_name) {
            return Err(Failure::usage(
                format!("{name:?} cannot name a server"),
                "Use letters, digits, - and _.",
            ));
        }
        let entry = add.complete(entry, &environment.current_dir)?;
        if !add.replace && file::without_server(&path, &name).map_err(Failure::misuse)?.is_some() {
            return Err(Failure::usage(
                format!("There is a server {name} already"),
                "Pass --replace, or choose another name.",
            ));
        }
        changes.push((format!("mcpServers.{name}"), json!(entry).to_string()));
        names.push(name);
    }
    let edits: Vec<_> = changes.iter().map(|(field, text)| Edit::Set { field, text }).collect();
    let text = file::edited(&path, &edits).map_err(Failure::misuse)?;
    if !add.dry_run {
        file::save(&path, &text)?;
    }
    let only = names.first().filter(|_| names.len() == 1);
    let report = json!({"file": path.to_string_lossy(), "name": only, "names": names, "saved": !add.dry_run});
    format.print(&report, |_| {
        let names = names.join(", ");
        let path = path.display();
        let name = only.map_or("NAME", String::as_str);
        match add.dry_run {
            true => format!("Would add {names} to {path}"),
            false => format!("Added {names} to {path}\n`tenon mcp inspect {name}` tries it."),
        }
    })?;
    Ok(Exit::Success)
}

/// It also removes an entry that makes the file invalid.
pub async fn remove(
    Remove { server: name, consent }: Remove,
    flags: &FileFlag,
    format: Format,
) -> Result<Exit, Failure> {
    let path = flags.path()?;
    let without = || {
        let absent = unknown_server(&name).hint(format!("Only those in {} can be removed.", path.display()));
        file::without_server(&path, &name).and_then(|text| text.ok_or(absent)).map_err(Failure::misuse)
    };
    without()?;
    let is_done = consent.given(format, &format!("Remove {name} from {}", path.display())).await?;
    if is_done {
        let before = ConfiguredServers::new(flags, format);
        file::save(&path, &without()?)?;
        if let Ok(here) = before {
            let server = here.server(&name)?;
            let url = &server.definition.fields.url;
            if here.servers.all().iter().filter(|other| other.definition.fields.url == *url).count() == 1 {
                server.logout().await?;
            }
        }
    }
    format.print(&json!({"file": path.to_string_lossy(), "name": name, "removed": is_done}), |_| {
        format!("{} {name} from {}", if is_done { "Removed" } else { "Would remove" }, path.display())
    })?;
    Ok(Exit::Success)
}

pub async fn list(here: &ConfiguredServers) -> Result<Exit, Failure> {
    let mut items = Vec::new();
    for server in here.servers.all() {
        let McpDefinition { name, fields, origin, .. } = &server.definition;
        let status = match server.flaw() {
            _ if fields.disabled => "disabled",
            Some(_) => "invalid",
            None => "enabled",
        };
        let mut item = show::entry(name, fields, *origin, status);
        item["problem"] = json!(server.flaw());
        item["loggedIn"] = server.has_login().await.into();
        items.push(item);
    }
    match here.config.project_servers(&here.place) {
        Ok(project) => {
            let untrusted = project.iter().filter(|it| !it.is_trusted()).flat_map(|it| &it.servers);
            items.extend(untrusted.map(|(name, it)| show::entry(name, it, McpOrigin::Project, "untrusted")));
            here.servers.notices().iter().for_each(|notice| out::warning(notice));
        }
        Err(fault) => out::warning(&here.secrets.mask(&fault.to_string())),
    }
    here.print(json!({"items": items, "nextCursor": null}), show::entries)?;
    Ok(Exit::Success)
}
