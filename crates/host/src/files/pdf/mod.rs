//! The text of a PDF.
//!
//! A small file can ask its parser for any amount of memory and time. So that runs in a process of its own, the
//! helper, under limits that the kernel enforces.

mod text;

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tenon_types::Fault;

use super::{DECODE_ERROR, FILE_TOO_LARGE, Files, READ_FAILED, TEXT_BUDGET, invalid};

/// The helper's first argument. The first and the last page follow.
const HELPER_FLAG: &str = "--tenon-pdf-helper";
const MOST_PAGES: usize = 20;
const MEMORY_LIMIT: u64 = 1 << 30;
const SECONDS_LIMIT: u64 = 30;

/// What the helper answers.
#[derive(Deserialize, Serialize)]
struct PdfPages {
    total: usize,
    /// Those that were asked for. `None` is one that could not be read.
    texts: Vec<Option<String>>,
}

pub(super) fn is_pdf(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-")
}

pub(super) fn run_if_helper() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|argument| argument != HELPER_FLAG) {
        return;
    }
    let [first, last] =
        [(); 2].map(|()| arguments.next().and_then(|page| page.to_str()?.parse().ok()).unwrap_or(1));
    for (resource, limit) in
        [(Resource::As, MEMORY_LIMIT), (Resource::Cpu, SECONDS_LIMIT), (Resource::Core, 0)]
    {
        // It fails where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let answer = || -> io::Result<()> {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        let mut out = io::stdout().lock();
        serde_json::to_writer(&mut out, &text::pages(&bytes, first, last))?;
        out.flush()
    };
    std::process::exit(i32::from(answer().is_err()));
}

impl Files {
    /// The text of the pages, as `3` or `3-7` names them, and what the model is told of those that follow.
    pub(super) fn pdf_text(
        &self,
        bytes: &[u8],
        pages: Option<&str>,
        shown: &str,
    ) -> Result<(String, String), Fault> {
        let (first, last) = page_range(pages.filter(|pages| !pages.trim().is_empty()).unwrap_or("1-"))?;
        let PdfPages { total, texts } = self.ask_helper(bytes, first, last, shown)?;
        if first > total {
            return Err(invalid(format!("`pages` starts at {first}, but {shown} has only {total}")));
        }
        let mut all = String::new();
        let mut next = first;
        for text in texts {
            let text = match text.as_deref().map(str::trim) {
                None => "[This page is damaged.]",
                Some("") => "[This page has no text. To see it, make an image of it with a command.]",
                Some(text) => text,
            };
            // Each line will get its number.
            if next > first && (all.len() + text.len()) * 5 / 4 > TEXT_BUDGET {
                break;
            }
            all += &format!("[Page {next} of {total}]\n{text}\n");
            next += 1;
        }
        let more = format!("\n[The PDF has {total} pages. Continue with pages=\"{next}-\".]");
        Ok((all, if next <= total { more } else { String::new() }))
    }

    fn ask_helper(&self, bytes: &[u8], first: usize, last: usize, shown: &str) -> Result<PdfPages, Fault> {
        let hint = "Use a command, such as pdftotext.";
        let run = || {
            let helper = &self.shared.session.get().ok_or(io::ErrorKind::NotFound)?.helper;
            let mut command = Command::new(helper);
            command.args([HELPER_FLAG, &first.to_string(), &last.to_string()]).env_clear();
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            // It reads all before it answers. If it has died, the lack of an answer says so.
            let _ = child.stdin.take().map(|mut input| input.write_all(bytes));
            child.wait_with_output()
        };
        let output = run().map_err(|error| {
            Fault::new(READ_FAILED, format!("The helper that reads PDFs could not run: {error}")).hint(hint)
        })?;
        match serde_json::from_slice::<Result<PdfPages, String>>(&output.stdout) {
            Ok(answer) => {
                answer.map_err(|why| Fault::new(DECODE_ERROR, format!("The PDF {shown} {why}")).hint(hint))
            }
            Err(_) if output.status.code().is_some() => {
                Err(Fault::new(DECODE_ERROR, format!("The PDF {shown} is damaged")).hint(hint))
            }
            Err(_) => Err(Fault::new(
                FILE_TOO_LARGE,
                format!("The PDF {shown} takes too much memory or time to read"),
            )
            .hint(hint)),
        }
    }
}

/// From 1, and no more than one call takes.
fn page_range(pages: &str) -> Result<(usize, usize), Fault> {
    let (first, last) = pages.split_once('-').unwrap_or((pages, pages));
    let last = if last.trim().is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
    match (first.trim().parse::<usize>(), last) {
        (Ok(first @ 1..), Ok(last)) if first <= last => {
            Ok((first, last.min(first.saturating_add(MOST_PAGES - 1))))
        }
        _ => Err(invalid("`pages` must be one page or a range, from 1").hint("Write it as 3, 3-7 or 3-.")),
    }
}
