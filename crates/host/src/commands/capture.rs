//! Keeps the start and the end of a command's output, in bounded memory, and saves the whole if it is cut.

use std::sync::Arc;

use tenon_sandbox::Stream;
use tenon_types::{Secrets, text};

use super::cleaner::Cleaner;
use crate::saved_outputs::{OutputFile, SavedOutputs};

/// Raw bytes kept at each end of a stream. Colour codes can take most of them.
const KEPT: usize = 2 * text::RESULT_LIMIT;
/// What a result needs for its error and notes.
const RESERVED: usize = 2048;
/// For output that is not saved.
const ADVICE: &str = "To see it, filter the output, or send it to a file in $TMPDIR and search that.";

pub struct Capture {
    secrets: Arc<Secrets>,
    saved: Option<Arc<SavedOutputs>>,
    stdout: Ends,
    stderr: Ends,
}

/// Plain, masked and cut.
#[derive(Debug, Default)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn text(&self) -> String {
        match (self.stdout.as_str(), self.stderr.as_str()) {
            (only, "") | ("", only) => only.into(),
            (stdout, stderr) => {
                format!("{}\n[stderr]\n{stderr}", stdout.strip_suffix('\n').unwrap_or(stdout))
            }
        }
    }
}

impl Capture {
    pub fn new(secrets: Arc<Secrets>, saved: Option<Arc<SavedOutputs>>) -> Self {
        Self { secrets, saved, stdout: Ends::default(), stderr: Ends::default() }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        let ends = if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
        ends.push(bytes);
        ends.drop_middle(&self.secrets, self.saved.as_ref());
    }

    /// The output since the last call, in at most `limit` bytes. Unless it is the `last`, an end that
    /// may be half a secret or half a character waits for the next.
    pub fn take(&mut self, limit: usize, last: bool) -> Output {
        let limit = limit.min(text::RESULT_LIMIT - RESERVED);
        let stdout = self.stdout.take(&self.secrets, last);
        let stderr = self.stderr.take(&self.secrets, last);
        // Each stream gets half, and whatever the other does not need.
        let stderr = stderr.fit(limit - stdout.size().min(limit / 2), self.saved.as_ref());
        Output { stdout: stdout.fit(limit - stderr.len(), self.saved.as_ref()), stderr }
    }

    /// Both streams as one text, in which a progress bar's new state starts a line of its own.
    pub fn take_for_display(&mut self, limit: usize) -> String {
        let is_redrawn = |ends: &Ends| ends.redraws > 1 && ends.line == 0 && !ends.end.is_empty();
        let start = if is_redrawn(&self.stdout) || is_redrawn(&self.stderr) { "\n" } else { "" };
        let Output { stdout, stderr } = self.take(limit, false);
        [start, &stdout, &stderr].concat()
    }
}

/// One stream, without its middle.
#[derive(Default)]
struct Ends {
    /// Empty until something is dropped.
    start: Vec<u8>,
    dropped: u64,
    end: Vec<u8>,
    /// Where the current line starts in `end`.
    line: usize,
    /// How often the current line was begun again, and whether that is about to happen.
    redraws: usize,
    after_return: bool,
    cleaner: Cleaner,
    /// Has all that has left `end`.
    overflow: Option<Overflow>,
}

struct Overflow {
    cleaner: Cleaner,
    file: OutputFile,
}

impl Overflow {
    fn write(&mut self, secrets: &Secrets, bytes: &[u8], last: bool) {
        if self.file.has_room() {
            self.file.write(&self.cleaner.clean_bulk(secrets, bytes, last));
        }
    }
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        let mut from = 0;
        for at in memchr::memchr_iter(b'\r', bytes) {
            self.append(&bytes[from..at]);
            from = at + 1;
            self.after_return = true;
        }
        self.append(&bytes[from..]);
    }

    fn drop_middle(&mut self, secrets: &Secrets, saved: Option<&Arc<SavedOutputs>>) {
        let kept = KEPT + secrets.longest();
        if self.end.len() <= 3 * kept {
            return;
        }
        let mut excess = self.end.len() - kept;
        // No character is split, or the file would have neither half.
        excess += self.end[excess..].iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        if self.start.is_empty() {
            self.start.extend(&self.end[..kept]);
            self.dropped = (excess - kept) as u64;
            self.overflow =
                saved.map(|saved| Overflow { cleaner: self.cleaner.clone(), file: saved.create() });
        } else {
            self.dropped += excess as u64;
        }
        if let Some(overflow) = &mut self.overflow {
            overflow.write(secrets, &self.end[..excess], false);
        }
        self.end.drain(..excess);
        self.line = self.line.saturating_sub(excess);
    }

    /// Adds bytes that hold no carriage return.
    fn append(&mut self, bytes: &[u8]) {
        let Some(&first) = bytes.first() else { return };
        if std::mem::take(&mut self.after_return) && first != b'\n' {
            self.redraws += 1;
            // A single return is more often a stray one from a CRLF file than a progress bar.
            if self.redraws > 1 {
                self.end.truncate(self.line);
            }
        }
        if let Some(at) = memchr::memrchr(b'\n', bytes) {
            self.line = self.end.len() + at + 1;
            self.redraws = 0;
        }
        self.end.extend(bytes);
    }

    fn take(&mut self, secrets: &Secrets, last: bool) -> Cleaned {
        let start = std::mem::take(&mut self.start);
        let mut end = std::mem::take(&mut self.end);
        if !last {
            let unfinished = end.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            self.end = end.split_off(end.len() - unfinished);
        }
        self.line = 0;
        let file = self.overflow.take().map(|mut overflow| {
            overflow.write(secrets, &end, last);
            overflow.file
        });
        let start = (!start.is_empty()).then(|| {
            let start = self.cleaner.clean(secrets, &start, false);
            self.dropped += self.cleaner.restart() as u64;
            start
        });
        let end = self.cleaner.clean(secrets, &end, last);
        let Some(start) = start else { return Cleaned::Whole(end) };
        let total = (start.len() + end.len()) as u64 + std::mem::take(&mut self.dropped);
        // The rest of a secret that the gap has cut may follow it.
        let end = text::tail(&end, end.len().saturating_sub(secrets.longest())).into();
        Cleaned::Gapped { start, end, total, advice: file.and_then(OutputFile::finish) }
    }
}

enum Cleaned {
    Whole(String),
    Gapped { start: String, end: String, total: u64, advice: Option<String> },
}

impl Cleaned {
    fn size(&self) -> usize {
        match self {
            Self::Whole(text) => text.len(),
            Self::Gapped { .. } => usize::MAX,
        }
    }

    fn fit(self, limit: usize, saved: Option<&Arc<SavedOutputs>>) -> String {
        let fitted = match self {
            Self::Whole(whole) if whole.len() <= limit => return whole,
            Self::Whole(whole) => {
                let advice = saved.and_then(|saved| saved.save(&whole));
                text::clip(&whole, limit, advice.as_deref().unwrap_or(ADVICE)).into_owned()
            }
            Self::Gapped { start, end, total, advice } => {
                text::splice(&start, &end, total, limit, advice.as_deref().unwrap_or(ADVICE))
            }
        };
        text::head(&fitted, limit).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-QWERTYUIOP0123456789";

    fn capture() -> Capture {
        Capture::new(super::super::test_scope(".".as_ref()).secrets, None)
    }

    fn stdout(bytes: &[u8], piece: usize) -> String {
        let mut capture = capture();
        bytes.chunks(piece).for_each(|piece| capture.push(Stream::Stdout, piece));
        capture.take(usize::MAX, true).stdout
    }

    #[test]
    fn output_is_cleaned_wherever_it_is_split() {
        let bar: String = (0..=80_000).map(|step| format!("\r\x1b[K{step}/80000")).collect();
        for (bytes, wanted) in [
            (format!("before\n{bar}\r\nafter\n").as_bytes(), "before\n80000/80000\nafter\n"),
            (b"one\r\ntwo\r;\r\n", "one\ntwo;\n"),
            (b"a\xff\xfeb \xe4\xbf\xae", "a\u{fffd}\u{fffd}b 修"),
            (b"sk-QWERTY\x1b[31mUIOP\x1b[0m0123456789 sk-QW", "[masked:MODEL] sk-QW"),
        ] {
            for piece in [1, 7, 65536] {
                assert_eq!(stdout(bytes, piece), wanted);
            }
        }
    }

    #[test]
    fn endless_output_keeps_both_ends_in_bounded_memory() {
        let mut capture = capture();
        for stream in [Stream::Stdout, Stream::Stderr] {
            capture.push(stream, b"first\n");
            let lines = b"y\n".repeat(30_000);
            (0..300).for_each(|_| capture.push(stream, &lines));
            capture.push(stream, b"last\n");
        }
        assert!(capture.stdout.start.capacity() + capture.stdout.end.capacity() < 10 * KEPT);
        let output = capture.take(usize::MAX, true);
        assert!(output.text().len() < text::RESULT_LIMIT - 1000);
        for text in [output.stdout, output.stderr] {
            assert!(text.starts_with("first\n") && text.ends_with("y\nlast\n") && text.len() > 15_000);
            assert!(text.contains("of 18000011 bytes cut here. To see it"));
        }
    }

    #[test]
    fn no_part_of_a_secret_survives_a_cut() {
        // Colour codes shrink the kept ends so far that their inner edges are shown.
        let unit = format!("{KEY}{}", "\x1b[0m".repeat(12));
        for shift in 0..unit.len() {
            let pad = ".".repeat(shift);
            let text = stdout(format!("{pad}{}{pad}", unit.repeat(3000)).as_bytes(), 1 << 20);
            let (before, rest) = text.split_once("[…").unwrap();
            let shown = [before, rest.split_once("…]").unwrap().1].concat();
            assert!(!shown.contains("sk-") && !shown.contains('9'), "{text}");
        }
    }

    #[test]
    fn output_that_is_cut_is_saved_whole_and_masked() {
        let token = "ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q";
        for (lines, piece) in [(1500, 65536), (9000, 4099), (9000, 65521)] {
            let text = |key: &str, token: &str| -> String {
                (0..lines).map(|line| format!("{line} 修好了 {key} {token}\n")).collect()
            };
            let mut capture = Capture { saved: Some(Arc::default()), ..capture() };
            let printed = text(&format!("\x1b[1m{KEY}"), token);
            printed.as_bytes().chunks(piece).for_each(|piece| capture.push(Stream::Stdout, piece));
            let shown = capture.take(usize::MAX, true).stdout;
            let path = shown.split_once("Read or Search ").unwrap().1.split_once(" …]").unwrap().0;
            assert!(std::fs::read_to_string(path).unwrap() == text("[masked:MODEL]", "[masked:TOKEN]"));
        }
    }

    #[test]
    fn a_secret_or_character_is_not_split_between_two_reads() {
        let whole = format!("é {KEY} ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q é");
        for at in 0..whole.len() {
            let mut capture = capture();
            capture.push(Stream::Stderr, &whole.as_bytes()[..at]);
            let first = capture.take(1000, false).stderr;
            capture.push(Stream::Stderr, &whole.as_bytes()[at..]);
            assert_eq!(first + &capture.take(1000, true).stderr, "é [masked:MODEL] [masked:TOKEN] é");
        }
    }
}
