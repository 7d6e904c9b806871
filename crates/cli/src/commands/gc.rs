//! `tenon gc`.

use tenon_ops::{Gc, StorageReport, StorageUse};

use super::{Consent, team};
use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    config: StoreFlags,
}

pub async fn execute(Args { consent, config: flags }: Args, format: Format) -> Result<Exit, Failure> {
    let config = flags.load()?;
    flags.require_store(&config)?;
    let client = team::client(&config, &flags)?;
    let found = client.call(&Gc { dry_run: true }, None).await?;
    if consent.dry_run || found.freed.is_empty() {
        format.print(&StorageReport { dry_run: consent.dry_run, ..found }, describe)?;
        return Ok(Exit::Success);
    }
    if format == Format::Text && !consent.yes {
        out::data(&describe(&found))?;
    }
    consent.given(format, &format!("Free {}", total(&found.freed))).await?;
    format.print(&client.call(&Gc { dry_run: false }, None).await?, describe)?;
    Ok(Exit::Success)
}

fn total(uses: &[StorageUse]) -> String {
    out::size(uses.iter().map(|it| it.bytes).sum())
}

fn describe(report: &StorageReport) -> String {
    let section = |title: &str, uses: &[StorageUse]| {
        let entry = |it: &StorageUse| {
            let path = out::one_line(&it.path.to_string_lossy());
            format!("{:>10}  {}\n{:>10}  {path}\n", out::size(it.bytes), out::one_line(&it.reason), "")
        };
        let entries: String = uses.iter().map(entry).collect();
        if uses.is_empty() { entries } else { format!("{title} {}:\n{entries}", total(uses)) }
    };
    let freed = match (&report.freed[..], report.dry_run) {
        ([], _) => "There is nothing to free.".into(),
        (uses, true) => section("Would free", uses),
        (uses, false) => section("Freed", uses),
    };
    team::text::paragraphs([section("Keeps", &report.kept), freed])
}
