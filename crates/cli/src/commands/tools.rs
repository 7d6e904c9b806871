//! `tenon tools`.

use serde_json::{Value, json};
use tenon_host::{CatalogEntry, SessionHost};
use tenon_types::{Code, Fault, Grant, text};

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, GrantFlags, group};
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    grants: GrantFlags,
    #[command(flatten)]
    config: ConfigFlags<{ group::CATALOG }>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the tools, each with the grant that it needs
    List,
    /// Show a tool's description and schema, as a model gets them
    Inspect {
        /// The tool's name
        name: String,
    },
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let host = config.place().and_then(|place| config.host_to_list(&place, &args.grants.authority()));
    let (_, host) = host.map_err(Failure::misuse)?;
    let is_built_in =
        |name: &str| host.catalog().iter().any(|entry| entry.spec.name.eq_ignore_ascii_case(name));
    if !matches!(&args.verb, Verb::Inspect { name } if is_built_in(name)) {
        host.load_extensions().await.iter().for_each(|warning| out::warning(warning));
    }
    let catalog = host.catalog();
    host.close().await;
    let flag = |entry: &CatalogEntry| {
        entry.needs.map(Grant::flag).or(entry.needs_approval.then_some("--allow-tool"))
    };
    let describe = |entry: &CatalogEntry| {
        let mut tool = json!(entry.spec);
        tool["needs"] = json!(flag(entry));
        tool["offered"] = host.is_usable(entry).into();
        tool
    };
    let needs = |entry: &CatalogEntry| flag(entry).unwrap_or("no grant").to_owned();
    match args.verb {
        Verb::List => {
            let items: Vec<Value> = catalog.iter().map(|entry| describe(entry)).collect();
            format.print(&json!({"items": items, "nextCursor": null}), |_| {
                let rows = catalog.iter().map(|entry| {
                    let gist =
                        entry.spec.description.split(". ").next().unwrap_or_default().trim_end_matches('.');
                    [entry.spec.name.clone(), needs(entry), text::line(gist, 120)]
                });
                out::listing(["TOOL", "NEEDS", "DOES"], rows)
            })?;
        }
        Verb::Inspect { name } => {
            let entry = catalog.iter().find(|entry| entry.spec.name.eq_ignore_ascii_case(&name));
            let entry = entry.ok_or_else(|| {
                Fault::new(Code::UNKNOWN_TOOL, format!("There is no tool {name}"))
                    .hint("`tenon tools list` names them.")
            })?;
            let spec = &entry.spec;
            format.print(&describe(entry), |_| {
                format!(
                    "{} (needs {})\n\n{}\n\n{:#}",
                    spec.name,
                    needs(entry),
                    spec.description,
                    spec.input_schema
                )
            })?;
        }
    }
    Ok(Exit::Success)
}
