//! `Search`: the lines of a tree that match a pattern.
//!
//! Threads take files from one walk in its order, and finish what they took. So when the walk stops because
//! enough has been found, no earlier file is missing, and the result is the same in every run.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use rustix::fs::OFlags;
use serde::Deserialize;
use serde_json::json;
use tenon_types::{CancellationToken, Code, Fault, ToolResult};

use super::place::open_file;
use super::scan::{FileScan, Scanner, SkipReason};
use super::view::{count, numbered};
use super::walk::{Glob, Walk, WalkEntry};
use super::{Files, TEXT_BUDGET, go_on, guard, invalid, lock};

const SEARCH_FAILED: Code = Code::new("search_failed");

const DEFAULT_MATCHES: usize = 100;
const PATTERN_LIMIT: usize = 8 << 10;
const REGEX_MEMORY: usize = 10 << 20;
/// A search that ends sooner is not worth starting threads for.
const ALONE_FOR: Duration = Duration::from_millis(1);
const THREAD_LIMIT: usize = 8;
/// The most files that a thread takes at once.
const BATCH: usize = 32;

#[derive(Deserialize)]
pub(super) struct Input {
    path: Option<String>,
    pattern: String,
    #[serde(default)]
    regex: bool,
    glob: Option<String>,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    context: usize,
    max_matches: Option<usize>,
    recursive: Option<bool>,
}

#[derive(Default)]
struct FileMatches {
    files: Vec<(PathBuf, FileScan)>,
    missed: Vec<PathBuf>,
    ignored: usize,
}

/// What the threads of a search share.
struct SearchQueue<'a> {
    walk: Walk<'a>,
    glob: Option<Glob<'a>>,
    taken: usize,
    /// The counts so far, which end the walk once they pass what a result can hold.
    matches: usize,
    bytes: usize,
    max_matches: usize,
    found: FileMatches,
}

impl SearchQueue<'_> {
    /// The next files to search. Batches start small, so that a few large files are still shared out.
    fn take(&mut self) -> Vec<WalkEntry> {
        if self.matches > self.max_matches || self.bytes > TEXT_BUDGET {
            return Vec::new();
        }
        let is_wanted = |entry: &WalkEntry| {
            entry.kind.is_file() && self.glob.as_ref().is_none_or(|glob| glob.admits(&entry.path))
        };
        let batch: Vec<_> =
            self.walk.by_ref().filter(is_wanted).take((self.taken / 32).clamp(1, BATCH)).collect();
        self.taken += batch.len();
        batch
    }
}

/// Searches one batch, and says whether there was one.
fn work(queue: &Mutex<SearchQueue<'_>>, scanner: &mut Scanner<'_>) -> bool {
    let batch = lock(queue).take();
    let had_work = !batch.is_empty();
    let files = scanner.files;
    for WalkEntry { dir, path, .. } in
        batch.into_iter().filter(|entry| !files.is_secret(&entry.path, &entry.path))
    {
        let opened = open_file(dir, path.file_name().unwrap_or_default(), OFlags::RDONLY);
        let scan = match opened.and_then(|(file, metadata)| scanner.scan(&file, metadata.len())) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            scan => {
                scan.unwrap_or_else(|_| FileScan { skipped: Some(SkipReason::Unread), ..FileScan::default() })
            }
        };
        if scan.skipped == Some(SkipReason::Unread) || !scan.lines.is_empty() {
            let mut queue = lock(queue);
            queue.matches += scan.matches;
            queue.bytes += scan.bytes;
            queue.found.files.push((path, scan));
        }
    }
    had_work
}

impl Input {
    fn max_matches(&self) -> usize {
        self.max_matches.unwrap_or(DEFAULT_MATCHES)
    }

    fn matcher(&self) -> Result<RegexMatcher, Fault> {
        if self.pattern.is_empty() || self.pattern.len() > PATTERN_LIMIT {
            return Err(invalid(format!("`pattern` must have 1 to {PATTERN_LIMIT} bytes")));
        }
        let one_line = || invalid("`pattern` cannot span lines").hint("Search for one line, with `context`.");
        if self.pattern.contains(['\n', '\r']) {
            return Err(one_line());
        }
        let mut builder = RegexMatcherBuilder::new();
        builder.fixed_strings(!self.regex).case_insensitive(self.ignore_case).multi_line(true).crlf(true);
        let built = builder.size_limit(REGEX_MEMORY).dfa_size_limit(REGEX_MEMORY).build(&self.pattern);
        built.map_err(|error| match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => one_line(),
            _ => invalid(format!("Bad `pattern`: {error}"))
                .hint("Correct it, or leave out `regex` to find it literally."),
        })
    }
}

impl Files {
    pub(super) fn search(&self, input: &Input, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let matcher = input.matcher()?;
        let path = self.start(input.path.as_deref())?;
        let glob = input.glob.as_deref().filter(|glob| !glob.is_empty());
        let glob = glob.map(|glob| Glob::new(glob, &path, &self.scope.cwd)).transpose()?;
        let max_matches = input.max_matches();
        let scanner = || Scanner::new(self, matcher.clone(), input.context, max_matches, cancel);
        let found = match Walk::new(self, &path, input.recursive.unwrap_or(true), cancel) {
            Ok(walk) => {
                let found = FileMatches::default();
                search_tree(
                    SearchQueue { walk, glob, taken: 0, matches: 0, bytes: 0, max_matches, found },
                    scanner,
                )
            }
            Err(error) if error.kind() == ErrorKind::NotADirectory => self.search_file(&path, scanner())?,
            Err(error) => return Err(self.explain(&path, &error, SEARCH_FAILED)),
        };
        go_on(cancel)?;
        Ok(self.report(&path, input, found))
    }

    fn search_file(&self, path: &Path, mut scanner: Scanner<'_>) -> Result<FileMatches, Fault> {
        let opened = self.place(path).and_then(|place| place.file());
        let scan = opened.and_then(|(file, metadata)| scanner.scan(&file, metadata.len()));
        let scan = scan.map_err(|error| self.explain(path, &error, SEARCH_FAILED))?;
        match scan.skipped {
            Some(SkipReason::Binary) => Err(self.binary(path)),
            Some(SkipReason::PrivateKey) => Err(guard::holds_secrets(&self.show(path))),
            _ => Ok(FileMatches { files: vec![(path.to_owned(), scan)], ..FileMatches::default() }),
        }
    }

    fn report(&self, start: &Path, input: &Input, mut found: FileMatches) -> ToolResult {
        found.files.sort_by(|a, b| a.0.cmp(&b.0));
        let mut text = String::new();
        let mut matches = Vec::new();
        let mut stop = None;
        'files: for (path, scan) in found.files {
            let mut previous = None;
            let mut last_match = None;
            for line in scan.lines {
                let is_full = matches.len() == input.max_matches();
                if is_full && line.is_match {
                    stop = Some((path, "Narrow the search, or raise max_matches."));
                    break 'files;
                }
                if is_full && last_match.is_none_or(|last| line.number > last + input.context as u64) {
                    continue;
                }
                let lead = match previous.replace(line.number) {
                    None => format!("{}\n", self.show(&path)),
                    Some(previous) if input.context > 0 && previous + 1 < line.number => "--\n".to_owned(),
                    Some(_) => String::new(),
                };
                let mark = if line.is_match && input.context > 0 { ">" } else { "" };
                let entry = lead + mark + &numbered(line.number, &line.text);
                if text.len() + entry.len() > TEXT_BUDGET {
                    stop = Some((path, "Narrow the search."));
                    break 'files;
                }
                text += &entry;
                if line.is_match {
                    last_match = Some(line.number);
                    matches.push(json!({"path": path.to_string_lossy(), "line_number": line.number, "line": line.text}));
                }
            }
            // A scan that ran out of room has more, even if all that it kept was shown.
            if scan.bytes > TEXT_BUDGET {
                stop = Some((path, "Narrow the search."));
                break;
            }
            found.missed.extend((scan.skipped == Some(SkipReason::Unread)).then_some(path));
        }
        if let Some((path, advice)) = &stop {
            found.missed.retain(|missed| missed < path);
            text += &format!("[Truncated after {}. {advice}]\n", count(matches.len(), "match", "matches"));
        } else if matches.is_empty() {
            text += &no_matches(input, found.ignored);
        }
        text += &self.note_missed(&found.missed);
        text.pop();
        ToolResult::ok(text).with_output(json!({
            "path": start.to_string_lossy(),
            "pattern": input.pattern,
            "recursive": input.recursive.unwrap_or(true),
            "matches": matches,
            "truncated": stop.is_some(),
        }))
    }
}

fn search_tree<'a>(queue: SearchQueue<'_>, scanner: impl Fn() -> Scanner<'a> + Sync) -> FileMatches {
    let queue = Mutex::new(queue);
    let mut own = scanner();
    let started = Instant::now();
    while work(&queue, &mut own) {
        if started.elapsed() > ALONE_FOR {
            let help = || {
                let mut scanner = scanner();
                while work(&queue, &mut scanner) {}
            };
            thread::scope(|threads| {
                for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(THREAD_LIMIT) {
                    // Without the thread, the others do its share.
                    let _ = thread::Builder::new().spawn_scoped(threads, help);
                }
                while work(&queue, &mut own) {}
            });
        }
    }
    let queue = &mut *lock(&queue);
    let files = std::mem::take(&mut queue.found.files);
    FileMatches { files, missed: std::mem::take(&mut queue.walk.missed), ignored: queue.walk.ignored }
}

fn no_matches(input: &Input, ignored: usize) -> String {
    let mut text = "No matches.".to_owned();
    if !input.regex && ["|", "\\", ".*", ".+", "^", "$", "["].iter().any(|sign| input.pattern.contains(sign))
    {
        text += " The pattern was taken literally: set `regex` if it is a regular expression.";
    }
    if ignored > 0 {
        text += " Ignored files and folders are searched only when `path` names them.";
    }
    text + "\n"
}
