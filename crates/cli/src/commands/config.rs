//! `tenon config`.

use serde_json::json;
use tenon_agent::config::NO_MODEL;
use tenon_agent::config::file::{self, Edit};
use tenon_agent::{Authority, Chain, Config};

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the effective values and where each comes from; uses no network and no store
    Check(ConfigFlags<{ group::ALL }>),
    /// Print the file's JSON Schema
    Schema,
    /// Change one field in the file, and keep its comments
    Set {
        /// Such as model, or retry.maxRetries
        field: String,
        /// Text, a number, a list with commas, or JSON
        #[arg(required_unless_present = "unset", allow_negative_numbers = true)]
        value: Option<String>,
        /// Remove the field instead
        #[arg(long, conflicts_with = "value")]
        unset: bool,
        /// Only check the change
        #[arg(long)]
        dry_run: bool,
        /// Accepted as by other commands; naming the value is the confirmation
        #[arg(long, short, hide = true)]
        yes: bool,
        #[command(flatten)]
        config: ConfigFlags<{ group::NONE }>,
    },
}

pub fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    match &args.verb {
        Verb::Check(flags) => check(flags, format)?,
        Verb::Schema => format.print(&Config::schema(), |schema| format!("{schema:#}"))?,
        Verb::Set { field, value, dry_run, config, .. } => {
            let edit = value.as_deref().map_or(Edit::Unset { field }, |text| Edit::Set { field, text });
            let path = config.path()?;
            let text = file::edited(&path, &[edit]).map_err(Failure::misuse)?;
            if !dry_run {
                file::save(&path, &text)?;
            }
            let verb = match (dry_run, value) {
                (true, _) => "Would change",
                (false, Some(_)) => "Set",
                (false, None) => "Unset",
            };
            let report = json!({"file": path.to_string_lossy(), "field": field, "saved": !dry_run});
            format.print(&report, |_| format!("{verb} {field} in {}", path.display()))?;
        }
    }
    Ok(Exit::Success)
}

fn check(flags: &ConfigFlags<{ group::ALL }>, format: Format) -> Result<(), Failure> {
    let config = flags.load()?;
    let checked = config.roles().and_then(|roles| {
        let is_for_outsiders = roles.iter().all(|role| role.program.is_some());
        let chain = match config.chain(flags.http) {
            Err(fault) if fault.code == NO_MODEL && is_for_outsiders => None,
            chain => Some(chain?),
        };
        chain.iter().try_for_each(|chain| config.check_reserve(chain))?;
        let place = config.place()?;
        config.host(chain.as_ref(), &place, &Authority::default())?;
        let mut report = config.report(chain.as_ref().unwrap_or(&Chain::fake()), &place);
        if chain.is_none() {
            report.configuration.shift_remove("adapter");
            report.sources.remove("adapter");
        }
        Ok(report)
    });
    let report = checked.map_err(Failure::misuse)?;
    let file = config.file.exists().then(|| config.file.to_string_lossy());
    let value = json!({"file": file, "configuration": report.configuration, "sources": report.sources});
    Ok(format.print(&value, |_| {
        let rows =
            report.configuration.iter().zip(report.sources.values()).map(|((field, value), source)| {
                let shown =
                    if value.is_null() { "from the server, else 128000".into() } else { out::name(value) };
                [field.clone(), out::name(source), tenon_types::text::line(&shown, 200)]
            });
        let table = out::listing(["FIELD", "SOURCE", "VALUE"], rows);
        format!("{table}\nFile: {}", file.as_deref().unwrap_or("none"))
    })?)
}
