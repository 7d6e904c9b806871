//! `Search`: the lines of a tree that match a pattern.
//!
//! Threads take files from one walk in its order, and finish what they took. So when the walk stops because
//! enough has been found, no earlier file is missing, and the result is the same in every run.

mod input;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use serde_json::json;
use tenon_types::{CancellationToken, Code, Fault, ToolResult};

use self::input::{FileFilter, Input, Interpretation, OutputMode};
use super::place::open_file;
use super::scan::{FileScan, Scanner, SkipReason};
use super::view::{count, numbered};
use super::walk::{LITERAL_BRACKETS, Walk, WalkEntry};
use super::{Files, TEXT_BUDGET, go_on, guard, lock};

const SEARCH_FAILED: Code = Code::new("search_failed");

/// A search that ends sooner is not worth starting threads for.
const ALONE_FOR: Duration = Duration::from_millis(1);
const THREAD_LIMIT: usize = 8;
/// The most files that a thread takes at once.
const BATCH: usize = 32;

#[derive(Default)]
struct FileMatches {
    files: Vec<(PathBuf, FileScan)>,
    missed: Vec<PathBuf>,
    ignored: usize,
}

impl FileMatches {
    fn has_any(&self) -> bool {
        self.files.iter().any(|(_, scan)| scan.matches > 0)
    }
}

/// What the threads of a search share.
struct SearchQueue<'a> {
    walk: Walk<'a>,
    filter: FileFilter<'a>,
    input: &'a Input,
    taken: usize,
    /// The counts so far, which end the walk once they pass what a result can hold.
    matches: usize,
    bytes: usize,
    found: FileMatches,
}

impl SearchQueue<'_> {
    /// The next files to search. Batches start small, so that a few large files are still shared out.
    fn take(&mut self) -> Vec<WalkEntry> {
        if self.matches > self.input.offset + self.input.max_matches()
            || self.bytes > self.input.scan_rules().max_bytes
        {
            return Vec::new();
        }
        let is_wanted = |entry: &WalkEntry| entry.kind.is_file() && self.filter.admits(&entry.path);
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
        if scan.skipped == Some(SkipReason::Unread) || scan.matches > 0 {
            let mut queue = lock(queue);
            queue.matches += if queue.input.output_mode == OutputMode::Content {
                scan.matches
            } else {
                scan.matches.min(1)
            };
            queue.bytes += scan.bytes;
            queue.found.files.push((path, scan));
        }
    }
    had_work
}

impl Files {
    pub(super) fn search(&self, input: &Input, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let mut meant = input.as_given();
        let path = self.start(input.path.as_deref())?;
        let mut found = self.search_as(meant, &path, input, cancel);
        for other in input.other_interpretations() {
            if cancel.is_cancelled() || found.as_ref().is_ok_and(FileMatches::has_any) {
                break;
            }
            if let Some(matches) =
                self.search_as(other, &path, input, cancel).ok().filter(FileMatches::has_any)
            {
                meant = other;
                found = Ok(matches);
            }
        }
        go_on(cancel)?;
        let mut result = match input.output_mode {
            OutputMode::Content => self.report(&path, input, found?),
            OutputMode::FilesWithMatches | OutputMode::Count => self.report_files(&path, input, found?),
        };
        if meant.is_regex != input.as_given().is_regex {
            result.text +=
                "\n[Nothing matched the pattern literally, so it was taken as a regular expression.]";
            result.output.iter_mut().for_each(|output| drop(output.insert("regex".into(), true.into())));
        }
        if meant.has_literal_brackets {
            result.text += &format!("\n{}", LITERAL_BRACKETS.trim_end());
        }
        Ok(result)
    }

    fn search_as(
        &self,
        meant: Interpretation,
        path: &Path,
        input: &Input,
        cancel: &CancellationToken,
    ) -> Result<FileMatches, Fault> {
        let matcher = input.matcher(meant)?;
        let filter = input.filter(meant, path, &self.scope.cwd)?;
        let scanner = || Scanner::new(self, matcher.clone(), input.scan_rules(), cancel);
        match Walk::new(self, path, input.recursive.unwrap_or(true), cancel) {
            Ok(walk) => {
                let found = FileMatches::default();
                Ok(search_tree(
                    SearchQueue { walk, filter, input, taken: 0, matches: 0, bytes: 0, found },
                    scanner,
                ))
            }
            Err(error) if error.kind() == ErrorKind::NotADirectory => self.search_file(path, scanner()),
            Err(error) => Err(self.explain(path, &error, SEARCH_FAILED)),
        }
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
        let mut skipped = 0;
        let rules = input.scan_rules();
        let has_context = rules.before + rules.after > 0;
        'files: for (path, scan) in found.files {
            let mut previous = None;
            let mut last_match = None;
            for line in scan.lines {
                if skipped < input.offset {
                    skipped += usize::from(line.is_match);
                    continue;
                }
                let is_full = matches.len() == input.max_matches();
                if is_full && line.is_match {
                    stop = Some((path, "Narrow the search, or raise max_matches."));
                    break 'files;
                }
                if is_full && last_match.is_none_or(|last| line.number > last + rules.after as u64) {
                    continue;
                }
                let lead = match previous.replace(line.number) {
                    None => format!("{}\n", self.show(&path)),
                    Some(previous) if has_context && previous + 1 < line.number => "--\n".to_owned(),
                    Some(_) => String::new(),
                };
                let mark = if line.is_match && has_context { ">" } else { "" };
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
            if scan.bytes > rules.max_bytes {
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

    /// Each file that has a match, with the number of its matching lines if that is wanted.
    fn report_files(&self, start: &Path, input: &Input, mut found: FileMatches) -> ToolResult {
        found.files.sort_by(|a, b| a.0.cmp(&b.0));
        let unread = found.files.iter().filter(|(_, scan)| scan.skipped == Some(SkipReason::Unread));
        found.missed.extend(unread.map(|(path, _)| path.clone()));
        let mut text = String::new();
        let mut paths = Vec::new();
        let mut is_truncated = false;
        for (path, scan) in found.files.iter().filter(|(_, scan)| scan.matches > 0).skip(input.offset) {
            let number = if input.output_mode == OutputMode::Count {
                format!(":{}", scan.matches)
            } else {
                String::new()
            };
            let line = format!("{}{number}\n", self.show(path));
            if paths.len() == input.max_matches() || text.len() + line.len() > TEXT_BUDGET {
                is_truncated = true;
                break;
            }
            text += &line;
            paths.push(path.to_string_lossy());
        }
        if is_truncated {
            text +=
                &format!("[Truncated after {}. Narrow the search.]\n", count(paths.len(), "file", "files"));
        } else if paths.is_empty() {
            text += &no_matches(input, found.ignored);
        }
        text += &self.note_missed(&found.missed);
        text.pop();
        let output = json!({"path": start.to_string_lossy(), "pattern": input.pattern, "paths": paths, "truncated": is_truncated});
        ToolResult::ok(text).with_output(output)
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
    if input.regex == Some(false) && input.may_be_regex() {
        text += " The pattern was taken literally: set `regex` if it is a regular expression.";
    }
    if ignored > 0 {
        text += " Ignored files and folders are searched only when `path` names them.";
    }
    text + "\n"
}
