//! Conversations to files, and from them.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::json;
use tenon_agent::config::Flag;
use tenon_host::tool::blocking;
use tenon_store::{Damage, Imported, Novelty, Store, Transcripts};
use tenon_types::log::OrWarn;
use tenon_types::{Code, Fault, Secrets};

use super::{Id, conversation};
use crate::commands::Consent;
use crate::exit::Failure;
use crate::flags::StoreFlags;
use crate::out::{self, Format};

/// Of the damaged lines of a file, this many are named in text.
const WARNINGS: usize = 20;

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    session: Id,
    /// [default: by the name of --output, else markdown]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<ExportFormat>,
    /// Write to this file instead of stdout; .md, .jsonl and .gz choose the format
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Compress it
    #[arg(long)]
    gzip: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum ExportFormat {
    #[value(alias = "md")]
    Markdown,
    Jsonl,
}

impl Export {
    pub async fn execute(self, store: &Store, format: Format) -> Result<(), Failure> {
        let id = store.resolve(&self.session.id).await?;
        let output = self.output.filter(|path| path != Path::new("-"));
        let name = output.as_ref().map(|path| path.to_string_lossy().to_lowercase()).unwrap_or_default();
        let (name, gzip) = name.strip_suffix(".gz").map_or((name.as_str(), self.gzip), |name| (name, true));
        let is_jsonl = [".jsonl", ".ndjson", ".json"].iter().any(|ending| name.ends_with(ending));
        let export_format =
            self.format.unwrap_or(if is_jsonl { ExportFormat::Jsonl } else { ExportFormat::Markdown });
        let transcript = store.transcript(&id).await?;
        let content = match export_format {
            ExportFormat::Markdown => conversation::markdown(&store.session(&id).await?, &transcript),
            ExportFormat::Jsonl => {
                transcript.records().map(|record| out::json_line(&record)).collect::<Result<_, _>>()?
            }
        };
        let Some(path) = output else {
            return match (gzip, format) {
                (false, Format::Json) => {
                    Ok(out::json(&json!({"id": id, "format": export_format, "content": content}))?)
                }
                (false, Format::Text) => Ok(out::data(&content)?),
                (true, Format::Text) if !io::stdout().is_terminal() => {
                    Ok(write(io::stdout(), &content, true)?)
                }
                (true, _) => Err(Failure::usage("--gzip gives no text", "Name a file with --output.")),
            };
        };
        let written = match path.is_file() {
            true => self.consent.given(format, &format!("Replace {}", path.display())).await?,
            false => !self.consent.dry_run,
        };
        if written {
            save(&path, &content, gzip).map_err(|error| {
                Fault::new(Code::IO_ERROR, format!("{} cannot be written: {}", path.display(), error.kind()))
                    .hint("Name a file in a folder that exists and is writable.")
            })?;
        }
        let report = json!({"id": id, "format": export_format, "path": path.to_string_lossy(), "gzip": gzip, "written": written});
        let verb = if written { "Wrote" } else { "Would write" };
        Ok(format.print(&report, |_| format!("{verb} session {id} to {}.", path.display()))?)
    }
}

/// A file is replaced whole or not at all, and only its owner may read it.
fn save(path: &Path, content: &str, gzip: bool) -> io::Result<()> {
    if path.exists() && !path.is_file() {
        return write(File::options().write(true).open(path)?, content, gzip);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    write(file.as_file(), content, gzip)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

fn write(mut file: impl Write, content: &str, gzip: bool) -> io::Result<()> {
    if !gzip {
        return file.write_all(content.as_bytes());
    }
    let mut packer = GzEncoder::new(file, Compression::default());
    packer.write_all(content.as_bytes())?;
    packer.finish()?.flush()
}

#[derive(clap::Args)]
pub struct Import {
    /// Transcripts in JSON Lines, gzipped or not; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The project in which the sessions go on, whatever a file says [default: here]
    #[arg(long, value_name = "DIR")]
    root: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ImportReport {
    items: Vec<Imported>,
    next_cursor: (),
    damaged: Vec<DamagedLine>,
    damaged_lines: usize,
    /// The files, or sessions in them, of which nothing could be kept.
    failed: Vec<Fault>,
}

#[derive(Serialize)]
struct DamagedLine {
    file: String,
    #[serde(flatten)]
    damage: Damage,
}

impl Import {
    pub async fn execute(self, store: &Store, mut flags: StoreFlags, format: Format) -> Result<(), Failure> {
        flags.fields.extend(self.root.map(|text| Flag { field: "root", name: "--root".into(), text }));
        let config = flags.load()?;
        let place = config.place().map_err(Failure::misuse)?;
        let secrets = Arc::new(config.secrets_in(&place));
        let mut report = ImportReport::default();
        for path in self.files {
            let file = path.display().to_string();
            let secrets = Arc::clone(&secrets);
            let failure = |problem: String| {
                Fault::new(Code::new("nothing_imported"), format!("{file} {problem}")).hint(
                    "Name a transcript in JSON Lines, as `tenon sessions export --format jsonl` writes it.",
                )
            };
            let Transcripts { sessions, damaged, damaged_lines } =
                match blocking(move || read(&path, &secrets)).await? {
                    Ok(found) => found,
                    Err(error) => {
                        report.failed.push(failure(format!("cannot be read: {error}")));
                        continue;
                    }
                };
            let before = report.items.len() + report.failed.len();
            for transcript in sessions {
                match store.import(transcript, place.clone()).await {
                    Ok(imported) => report.items.extend(imported),
                    Err(fault) => report.failed.push(fault),
                }
            }
            if report.items.len() + report.failed.len() == before {
                let first =
                    damaged.first().map(|Damage { line, problem }| format!(" (line {line}: {problem})"));
                report.failed.push(failure(format!("holds no conversation{}", first.unwrap_or_default())));
            } else if format == Format::Text {
                warn(&file, &damaged, damaged_lines);
            }
            report
                .damaged
                .extend(damaged.into_iter().map(|damage| DamagedLine { file: file.clone(), damage }));
            report.damaged_lines += damaged_lines;
        }
        let fatal = report.failed.pop_if(|_| report.items.is_empty());
        if format == Format::Text || fatal.is_some() {
            report.failed.iter().for_each(|fault| out::warning(&fault.to_string()));
        }
        if let Some(fault) = fatal {
            return Err(fault.into());
        }
        format.print(&report, |report| report.items.iter().map(describe).collect())?;
        // Search finds them without it, only more slowly.
        store.index().await.or_warn("index the imported sessions");
        store.checkpoint().await;
        Ok(())
    }
}

fn read(path: &Path, secrets: &Secrets) -> io::Result<Transcripts> {
    match path == Path::new("-") {
        true => Transcripts::read(io::stdin().lock(), secrets),
        false => Transcripts::read(BufReader::new(File::open(path)?), secrets),
    }
}

fn warn(file: &str, damaged: &[Damage], count: usize) {
    // The last may say that the rest of the file was not read.
    let named: Vec<_> =
        damaged.iter().take(WARNINGS - 1).chain(damaged.iter().skip(WARNINGS - 1).last()).collect();
    for Damage { line, problem } in &named {
        out::warning(&format!("{file}, line {line} is left out: {problem}"));
    }
    if count > named.len() {
        out::warning(&format!(
            "{file} has {} more; --json names them",
            out::count((count - named.len()) as u64, "damaged line")
        ));
    }
}

fn describe(Imported { session, outcome }: &Imported) -> String {
    let told = match outcome {
        Novelty::Created => "Imported",
        Novelty::Updated => "Updated",
        Novelty::Unchanged => "Already have",
    };
    let turns = out::count(session.turns.into(), "turn");
    let root = session.place.root.display();
    format!("{told} session {}: {turns}, in {root}\n", session.id)
}
