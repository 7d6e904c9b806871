//! All output: data to stdout and progress to stderr, never with a control sequence but Tenon's own.

use std::fmt::Write as _;
use std::io::{self, BufRead, ErrorKind, IsTerminal, Write};

use jiff::Timestamp;
use serde::Serialize;
use tenon_types::{Fault, text};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a value as one JSON object, or as the text that `describe` makes of it.
    pub fn print<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> String) -> io::Result<()> {
        match self {
            Self::Json => json(value),
            Self::Text => data(&format!("{}\n", describe(value).trim_end())),
        }
    }
}

/// Writes to stdout. A reader that has left is no error.
pub fn data(words: &str) -> io::Result<()> {
    data_if_read(words).map(drop)
}

/// [`data`], which says whether the reader is still there.
pub fn data_if_read(words: &str) -> io::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text::plain(words).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    data(&json_line(value)?)
}

/// One line of JSON. What a terminal might act on is escaped, so it reads back unchanged.
pub fn json_line(value: &impl Serialize) -> io::Result<String> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars().chain(['\n']) {
        match text::is_control(character) {
            true => drop(write!(line, "\\u{:04x}", u32::from(character))),
            false => line.push(character),
        }
    }
    Ok(line)
}

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Good,
    Warning,
    Bad,
}

/// One line on stderr, in styled parts.
pub fn note(parts: &[(Style, &str)]) {
    let _ = io::stderr().write_all((styled(parts) + "\n").as_bytes());
}

/// Lines on stderr.
pub fn notes(words: &str) {
    words.lines().for_each(|line| note(&[(Style::Plain, line)]));
}

/// Whether the terminal takes no control sequences.
pub fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

/// One line for stderr, without its end.
pub fn styled(parts: &[(Style, impl AsRef<str>)]) -> String {
    let colour = io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && !is_dumb();
    let mut line = String::new();
    for (style, words) in parts {
        let words = one_line(words.as_ref());
        let code = match style {
            _ if !colour => None,
            Style::Plain => None,
            Style::Bold => Some("1"),
            Style::Dim => Some("2"),
            Style::Good => Some("32"),
            Style::Warning => Some("33"),
            Style::Bad => Some("31"),
        };
        line += &code.map_or_else(|| words.clone(), |code| format!("\x1b[{code}m{words}\x1b[0m"));
    }
    line
}

pub fn error(fault: &Fault) {
    note(&[(Style::Bad, "error: "), (Style::Plain, &fault.to_string())]);
}

pub fn warning(words: &str) {
    log::warn!("{words}");
    note(&[(Style::Warning, "warning: "), (Style::Plain, words)]);
}

/// Tells someone who has started a server by hand why nothing happens.
pub fn note_for_a_person(client: &str) {
    if io::stdin().is_terminal() {
        notes(&format!("This command is for {client} to start. It waits on standard input; Ctrl-D ends it."));
    }
}

/// All of standard input as text, or `None` if it is over `limit` bytes.
pub fn read_input(limit: u64) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    let length = io::Read::read_to_end(&mut io::Read::take(io::stdin(), limit + 1), &mut bytes)?;
    Ok((length as u64 <= limit).then(|| encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

/// Whether there is a person to ask.
pub fn can_ask(format: Format) -> bool {
    format == Format::Text && io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks on the terminal. `None` is the end of input.
pub async fn ask(question: &str) -> io::Result<Option<String>> {
    io::stderr().write_all(format!("{} ", text::plain(question)).as_bytes())?;
    tokio::task::spawn_blocking(|| io::stdin().lock().lines().next().transpose()).await?
}

/// Rows in aligned columns, each cell on one line.
pub fn table(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    let rows: Vec<Vec<_>> =
        rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(&cell)).collect()).collect();
    let widest = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.width())).max();
    let widths: Vec<_> = (0..).map_while(widest).map(|width| width.min(200)).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| pad(cell, width)).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// A table under a row of headings.
pub fn listing<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    table([headings.map(String::from)].into_iter().chain(rows))
}

/// Inert, and without line breaks or tabs.
pub fn one_line(words: &str) -> String {
    text::plain(words).replace(['\n', '\t'], " ")
}

/// With spaces after it, up to a width on the screen.
pub fn pad(words: &str, width: usize) -> String {
    format!("{words}{}", " ".repeat(width.saturating_sub(words.width())))
}

/// A value's name in JSON, such as `needs_recovery`.
pub fn name(value: &impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        serde_json::Value::String(name) => name,
        other => other.to_string(),
    }
}

/// The `status` of a record, as JSON names it.
pub fn status(record: &impl Serialize) -> String {
    name(&serde_json::to_value(record).unwrap_or_default()["status"])
}

/// `12,345`.
pub fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 step`, `2 steps`.
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// `4.7 GB`, in decimal units.
pub fn size(bytes: u64) -> String {
    let unit = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|(unit, _)| bytes as f64 >= *unit);
    unit.map_or_else(|| format!("{bytes} B"), |(unit, name)| format!("{:.1} {name}", bytes as f64 / unit))
}

pub fn usage(usage: &tenon_types::Usage) -> String {
    let cached = usage.cache_read_tokens.filter(|&tokens| tokens > 0);
    let cached = cached.map(|tokens| format!(" ({} cached)", number(tokens))).unwrap_or_default();
    let parts = [
        usage.prompt_tokens().map(|tokens| format!("{} in{cached}", count(tokens, "token"))),
        usage.output_tokens.map(|tokens| format!("{} out", number(tokens))),
        usage.cost.map(|cost| format!("cost {cost:.4}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { "tokens not reported".into() } else { parts.join(", ") }
}

pub fn age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "just now".into(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}
