//! `tenon plugins`.

use std::path::PathBuf;

use serde_json::{Value, json};
use tenon_agent::plugins::{Installed, Manifest, Registry};
use tenon_agent::{Environment, read_plugin};

use crate::commands::Consent;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Check a plugin's folder, without installing or running it
    Validate {
        /// The folder with plugin.json
        folder: PathBuf,
    },
    /// Print the JSON Schema of plugin.json
    Schema,
    /// Copy a plugin's folder into Tenon's home, or update the copy; it runs nothing
    Install {
        /// The folder with plugin.json
        folder: PathBuf,
    },
    /// Remove a plugin and Tenon's copy of it; your folder stays
    Uninstall {
        /// The plugin's id
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give new sessions a plugin again
    Enable {
        /// The plugin's id
        id: String,
    },
    /// Keep a plugin from new sessions
    Disable {
        /// The plugin's id
        id: String,
    },
    /// Show or change the labels to list a plugin by
    Tags {
        /// The plugin's id
        id: String,
        /// Add these (repeatable, or with commas)
        #[arg(long, value_name = "TAG", value_delimiter = ',')]
        add: Vec<String>,
        /// Remove these
        #[arg(long, value_name = "TAG", value_delimiter = ',')]
        remove: Vec<String>,
        /// Remove all, before any is added
        #[arg(long)]
        clear: bool,
    },
    /// List the installed plugins
    List {
        /// Only those with this label
        #[arg(long)]
        tag: Option<String>,
    },
    /// Show a plugin's tools, and what it may do
    Inspect {
        /// The plugin's id
        id: String,
    },
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let home = Environment::of_process().and_then(|it| it.tenon_home()).map_err(Failure::misuse)?;
    let registry = Registry::in_home(&home);
    let show = |plugin: &Installed, words: String| format.print(&record(&registry, plugin), |_| words);
    match args.verb {
        Verb::Schema => format.print(&Manifest::json_schema(), |schema| format!("{schema:#}"))?,
        Verb::Validate { folder } => {
            let (folder, manifest) = read_plugin(&folder)?;
            manifest.warnings().iter().for_each(|warning| out::warning(warning));
            registry.validate(&folder, &manifest)?;
            let report = json!({"valid": true, "folder": folder, "manifest": manifest});
            format.print(&report, |_| format!("The plugin is valid.\n{}", out::table(facts(&manifest))))?;
        }
        Verb::Install { folder } => {
            let (folder, manifest) = read_plugin(&folder)?;
            manifest.warnings().iter().for_each(|warning| out::warning(warning));
            let plugin = registry.install(&folder, manifest)?;
            let next = if plugin.enabled { "New sessions get it." } else { "It stays disabled." };
            show(&plugin, format!("Installed. {next}\n{}", out::table(facts(&plugin.manifest))))?;
        }
        Verb::Uninstall { id, consent } => {
            let plugin = registry.find(&id)?;
            let id = &plugin.manifest.id;
            let source = plugin.source.display();
            let (is_removed, plan) = match plugin.source.exists() {
                true => (!consent.dry_run, format!("Remove {id}; your folder {source} stays")),
                false => {
                    let plan = format!("Remove {id}, whose only copy is Tenon's, since {source} is gone");
                    (consent.given(format, &plan).await?, plan)
                }
            };
            if is_removed {
                registry.uninstall(id)?;
            }
            format.print(&json!({"id": id, "uninstalled": is_removed}), |_| match is_removed {
                true => format!("Uninstalled {id}."),
                false => format!("{plan}. Nothing was changed."),
            })?;
        }
        Verb::Enable { id } => show(&registry.set_enabled(&id, true)?, format!("New sessions get {id}."))?,
        Verb::Disable { id } => {
            show(&registry.set_enabled(&id, false)?, format!("New sessions do not get {id}."))?
        }
        Verb::Tags { id, add, remove, clear } => {
            let is_removed = |tag: &str| clear || remove.iter().any(|it| it.eq_ignore_ascii_case(tag));
            let plugin = match clear || !add.is_empty() || !remove.is_empty() {
                true => registry.retag(&id, is_removed, &add)?,
                false => registry.find(&id)?,
            };
            show(&plugin, listed(&plugin.tags, "No tags."))?;
        }
        Verb::List { tag } => {
            let mut all = registry.list()?;
            all.retain(|plugin| tag.as_ref().is_none_or(|tag| plugin.tags.contains(&tag.to_lowercase())));
            let items: Vec<_> = all.iter().map(|plugin| record(&registry, plugin)).collect();
            format.print(&json!({"items": items, "nextCursor": null}), |_| list(&all))?;
        }
        Verb::Inspect { id } => {
            let plugin = registry.find(&id)?;
            let own = [
                ("State", state(&plugin).into()),
                ("Tags", listed(&plugin.tags, "none")),
                ("From", plugin.source.display().to_string()),
                ("Copy", registry.folder_of(&plugin).display().to_string()),
            ];
            let rows =
                facts(&plugin.manifest).into_iter().chain(own.map(|(name, value)| [name.into(), value]));
            show(&plugin, out::table(rows))?;
        }
    }
    Ok(Exit::Success)
}

fn record(registry: &Registry, plugin: &Installed) -> Value {
    let mut record = json!(plugin.manifest);
    record["enabled"] = plugin.enabled.into();
    record["tags"] = json!(plugin.tags);
    record["source"] = json!(plugin.source);
    record["copy"] = json!(registry.folder_of(plugin).to_string_lossy());
    record
}

fn state(plugin: &Installed) -> &'static str {
    if plugin.enabled { "enabled" } else { "disabled" }
}

fn listed(words: impl IntoIterator<Item = impl AsRef<str>>, none: &str) -> String {
    let words: Vec<_> = words.into_iter().map(|word| word.as_ref().to_owned()).collect();
    if words.is_empty() { none.into() } else { words.join(", ") }
}

fn list(all: &[Installed]) -> String {
    if all.is_empty() {
        return "No plugins. `tenon plugins install FOLDER` adds one.".into();
    }
    let rows = all.iter().map(|plugin| {
        let Manifest { id, version, tools, .. } = &plugin.manifest;
        let tools = listed(tools.iter().map(|tool| &tool.name), "-");
        [id.clone(), version.clone(), state(plugin).into(), tools, listed(&plugin.tags, "")]
    });
    out::listing(["ID", "VERSION", "STATE", "TOOLS", "TAGS"], rows)
}

/// What the user trusts a plugin with.
fn facts(manifest: &Manifest) -> Vec<[String; 2]> {
    let Manifest { id, name, version, tools, runtime, prompt_fragments, .. } = manifest;
    let mut rows = vec![("Plugin", format!("{id} {version} ({name})"))];
    rows.extend(tools.iter().map(|tool| ("Tool", format!("{}: {}", tool.name, tool.description))));
    if let Some(runtime) = runtime {
        let kind = out::name(&runtime.kind);
        let entry = runtime.entry.display();
        rows.push(("Runs", format!("{entry} ({kind}), for up to {} ms", runtime.timeout_ms)));
        rows.push((
            "Needs",
            listed(manifest.grants().iter().map(|grant| grant.flag()), "no grant: it only reads"),
        ));
        rows.push(("Variables", listed(&runtime.env_keys, "none")));
    }
    rows.extend(prompt_fragments.iter().map(|words| ("Tells the model", words.clone())));
    rows.into_iter().map(|(name, value)| [name.into(), value]).collect()
}
