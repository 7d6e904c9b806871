//! `tenon man`.

use std::path::Path;
use std::{fs, io};

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use serde_json::json;

use crate::args::Cli;
use crate::exit::{Exit, Failure};
use crate::out::Format;

pub fn execute(folder: &Path, format: Format) -> Result<Exit, Failure> {
    let mut tenon = Cli::command().disable_help_subcommand(true);
    tenon.build();
    fs::create_dir_all(folder).and_then(|()| write(&tenon, folder)).map_err(|error| {
        Failure::usage(format!("Cannot write to {}: {error}", folder.display()), "Name another folder.")
    })?;
    let words = format!("Wrote the pages to {}\n", folder.display());
    format.print(&json!({"folder": folder.to_string_lossy()}), |_| words)?;
    Ok(Exit::Success)
}

/// The page of a command, and those of all below it.
fn write(command: &Command, folder: &Path) -> io::Result<()> {
    // A flag that `-h` leaves out would be listed without its help.
    let own = command.clone().mut_args(|flag| flag.hide_short_help(false)).after_help(None).version(None);
    // An empty date would be left out, and the source would take its place.
    let man =
        Man::new(own).date(" ").source(concat!("Tenon ", env!("CARGO_PKG_VERSION"))).manual("Tenon Manual");
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(help) = command.get_after_help() {
        closing(&help.to_string()).to_writer(&mut page)?;
    }
    fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write(inner, folder))
}

/// The sections for what `--help` says after the flags.
fn closing(help: &str) -> Roff {
    let (notes, examples) = help.split_once("Examples:\n").unwrap_or((help, ""));
    let mut roff = Roff::new();
    if !notes.is_empty() {
        roff.control("SH", ["NOTES"]).text([roman(notes.trim_end())]);
    }
    if !examples.is_empty() {
        let lines: Vec<_> = examples.lines().map(str::trim).collect();
        roff.control("SH", ["EXAMPLES"]).control("nf", []).text([roman(lines.join("\n"))]).control("fi", []);
    }
    roff
}
