//! Searching one file.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use tenon_types::{CancellationToken, Secrets};

use super::encoding::{CHUNK, Cancellable, Masked, TextForm};
use super::view::{window, without_ending};
use super::{FILE_LIMIT, Files, guard};

/// The most that one line and its context may take. A file with a longer one is searched up to there.
const HEAP_LIMIT: usize = 32 << 20;

/// The keys and tokens in a file that has this `start`.
fn unknown_in(known: &Secrets, mut file: &File, start: &[u8], size: u64) -> io::Result<Option<Secrets>> {
    let mut whole = Vec::new();
    if start.len() as u64 != size {
        file.rewind()?;
        file.take(FILE_LIMIT as u64).read_to_end(&mut whole)?;
    }
    let (form, body) = TextForm::of(if whole.is_empty() { start } else { &whole });
    Ok(known.unknown_in(&form.as_utf8(body)))
}

/// A line to show, masked and cut.
pub(super) struct ShownLine {
    pub number: u64,
    pub text: String,
    pub is_match: bool,
}

/// What a file gave.
#[derive(Default)]
pub(super) struct FileScan {
    pub lines: Vec<ShownLine>,
    pub matches: usize,
    /// No more than the lines will take in a result.
    pub bytes: usize,
    pub skipped: Option<SkipReason>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SkipReason {
    Binary,
    PrivateKey,
    /// Reading failed, perhaps after some lines were found.
    Unread,
}

/// What is kept of each file.
#[derive(Clone, Copy)]
pub(super) struct ScanRules {
    /// Lines of context.
    pub before: usize,
    pub after: usize,
    pub spans_lines: bool,
    /// The scan ends just past either of these.
    pub max_matches: usize,
    pub max_bytes: usize,
    /// If not, matches are only counted.
    pub keeps_lines: bool,
}

/// One thread's means of searching.
pub(super) struct Scanner<'a> {
    pub files: &'a Files,
    /// A copy for each thread, which spares them contending for its scratch space.
    matcher: RegexMatcher,
    searcher: Searcher,
    rules: ScanRules,
    start: Vec<u8>,
    /// The keys and tokens that it has come across.
    keys: Secrets,
    cancel: &'a CancellationToken,
}

impl<'a> Scanner<'a> {
    pub fn new(
        files: &'a Files,
        matcher: RegexMatcher,
        rules: ScanRules,
        cancel: &'a CancellationToken,
    ) -> Self {
        let searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .before_context(rules.before)
            .after_context(rules.after)
            .multi_line(rules.spans_lines)
            .heap_limit(Some(HEAP_LIMIT))
            .build();
        Self { files, matcher, searcher, rules, start: vec![0; CHUNK], keys: Secrets::default(), cancel }
    }

    /// Finds at most one match more than the maximum, and little more than a result can hold.
    pub fn scan(&mut self, mut file: &File, size: u64) -> io::Result<FileScan> {
        let length = file.read(&mut self.start)?;
        let start = &self.start[..length];
        if guard::is_private_key(start) {
            return Ok(FileScan { skipped: Some(SkipReason::PrivateKey), ..FileScan::default() });
        }
        let matcher = &self.matcher;
        let secrets = self.files.secrets();
        let rules = self.rules;
        let collector =
            |secrets| Collector { matcher, secrets, rules, saw_secret: false, scan: FileScan::default() };
        let mut found = collector(Some(secrets));
        let mut outcome = if length as u64 == size {
            self.searcher.search_slice(matcher, start, &mut found)
        } else {
            self.searcher.search_reader(matcher, start.chain(Cancellable(file, self.cancel)), &mut found)
        };
        let has_matched = found.saw_secret || found.scan.matches > 0;
        let mut keys =
            if has_matched { unknown_in(&self.files.scope.secrets, file, start, size)? } else { None };
        keys.iter().for_each(|keys| self.keys.extend(keys));
        // Masking is slow, so it is left for the files that need it, which are then searched as masked. A
        // line alone does not show whether it is part of a secret of several.
        if found.saw_secret
            || keys.is_some()
            || self.files.scope.secrets.keeping_lines().is_some() && found.scan.matches > 0
        {
            let (form, body) = TextForm::of(start);
            file.seek(SeekFrom::Start((length - body.len()) as u64))?;
            let body = BufReader::with_capacity(CHUNK, Cancellable(file, self.cancel));
            found = collector(None);
            // In one pass, so that the longer of two secrets wins where one holds the other.
            keys.iter_mut().for_each(|keys| keys.extend(secrets));
            let masked = Masked::new(body, form, keys.as_ref().unwrap_or(secrets));
            outcome = self.searcher.search_reader(matcher, masked, &mut found);
        }
        Ok(FileScan {
            skipped: found.scan.skipped.or(outcome.err().map(|_| SkipReason::Unread)),
            ..found.scan
        })
    }
}

impl Drop for Scanner<'_> {
    /// Once for all its files, since learning copies all that is known.
    fn drop(&mut self) {
        if self.keys.longest() > 0 {
            self.files.scope.secrets.learn(&self.keys);
        }
    }
}

struct Collector<'a> {
    matcher: &'a RegexMatcher,
    /// What to watch for in text that is not masked yet.
    secrets: Option<&'a Secrets>,
    rules: ScanRules,
    saw_secret: bool,
    scan: FileScan,
}

impl Collector<'_> {
    /// Takes a line, and says whether to go on.
    fn take(&mut self, number: Option<u64>, bytes: &[u8], is_match: bool) -> bool {
        let line = String::from_utf8_lossy(bytes);
        if self.secrets.is_some_and(|secrets| secrets.holds_secret(&line)) {
            self.saw_secret = true;
            return false;
        }
        self.scan.matches += usize::from(is_match);
        if !self.rules.keeps_lines {
            return self.scan.matches <= self.rules.max_matches;
        }
        let line = without_ending(&line);
        let at = self.matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
        let text = window(line, at).into_owned();
        self.scan.bytes += text.len() + "1|\n".len();
        self.scan.lines.push(ShownLine { number: number.unwrap_or_default(), text, is_match });
        self.scan.matches <= self.rules.max_matches && self.scan.bytes <= self.rules.max_bytes
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        let mut lines = (line.line_number().unwrap_or_default()..).zip(line.lines());
        Ok(lines.all(|(number, bytes)| self.take(Some(number), bytes, true)))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.take(line.line_number(), line.bytes(), false))
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.scan = FileScan { skipped: Some(SkipReason::Binary), ..FileScan::default() };
        Ok(false)
    }
}
