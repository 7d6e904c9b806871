//! `Read`: a page of a text file, PDF or notebook, or an image.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{CancellationToken, Digest, Fault, FileState, ToolResult, text};

use super::encoding::{CHUNK, Cancellable, Masked, TextForm};
use super::place::read_whole;
use super::view::{count, line_breaks, numbered, without_ending};
use super::{
    Access, DOCUMENT_LIMIT, FILE_LIMIT, FILE_TOO_LARGE, Files, NON_TEXT_FILE, READ_FAILED, TEXT_BUDGET,
    go_on, guard, image, invalid, notebook, pdf,
};

const DEFAULT_LINES: u64 = 2000;
const LINE_LIMIT: usize = 2000;
/// How much of a file over the limit decides whether it is text.
const SAMPLE: u64 = 8 << 10;

#[derive(Deserialize)]
pub(super) struct Input {
    path: String,
    offset: Option<u64>,
    limit: Option<u64>,
    pages: Option<String>,
}

#[derive(Default)]
struct TextPage {
    numbered: String,
    content: String,
    /// The number of the last line that was shown or passed over.
    last: u64,
    has_more: bool,
    has_cut: bool,
}

impl Files {
    pub(super) fn read(&self, input: &Input, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let path = self.resolve(&input.path, Access::Read)?;
        let failed = |error| go_on(cancel).err().unwrap_or_else(|| self.explain(&path, &error, READ_FAILED));
        let (file, metadata) = self.place(&path).and_then(|place| place.file()).map_err(failed)?;
        let is_whole = metadata.len() <= FILE_LIMIT as u64;
        let bytes = if is_whole { read_whole(&file, &metadata, FILE_LIMIT) } else { sample(&file) };
        let mut bytes = bytes.map_err(failed)?;
        let is_document = pdf::is_pdf(&bytes) || notebook::is_notebook(&path) && !bytes.is_empty();
        if is_document && metadata.len() > DOCUMENT_LIMIT as u64 {
            let message = format!(
                "{} has {} bytes, and the limit is {DOCUMENT_LIMIT}",
                self.show(&path),
                metadata.len()
            );
            return Err(Fault::new(FILE_TOO_LARGE, message).hint("Use a command that knows its format."));
        }
        if !is_whole
            && metadata.len() <= DOCUMENT_LIMIT as u64
            && (is_document || image::ImageKind::of(&bytes).is_some())
        {
            (&file).rewind().map_err(failed)?;
            bytes = read_whole(&file, &metadata, DOCUMENT_LIMIT).map_err(failed)?;
        }
        if guard::is_private_key(&bytes) {
            return Err(guard::holds_secrets(&self.show(&path)));
        }
        let result = if let Some(kind) = image::ImageKind::of(&bytes) {
            let (image, text) = kind.attach(&bytes, metadata.len(), &self.show(&path))?;
            let output = json!({"path": path.to_string_lossy(), "content": ""});
            ToolResult { images: vec![image], ..ToolResult::ok(text).with_output(output) }
        } else if is_document {
            self.read_document(&path, &bytes, input)?
        } else {
            let (form, body) = TextForm::of(&bytes);
            let start = form.as_utf8(body);
            if memchr::memchr(0, &start).is_some() {
                return Err(self.binary(&path));
            }
            self.scope.secrets.learn_from(&start);
            let page = if is_whole {
                self.page(body, form, input)
            } else {
                (&file).seek(SeekFrom::Start((bytes.len() - body.len()) as u64)).map_err(failed)?;
                self.page(BufReader::with_capacity(CHUNK, Cancellable(&file, cancel)), form, input)
            };
            let total = is_whole.then(|| line_breaks(&start) + usize::from(!start.ends_with(b"\n")));
            self.present(&path, page.map_err(failed)?, input, total)?
        };
        let file = is_whole.then(|| FileState { digest: Digest::of(&bytes), path });
        file.iter().for_each(|file| self.remember(file));
        Ok(ToolResult { file, ..result })
    }

    /// A page of the text that a PDF or a notebook holds.
    fn read_document(&self, path: &Path, bytes: &[u8], input: &Input) -> Result<ToolResult, Fault> {
        let shown = self.show(path);
        let (form, body) = TextForm::of(bytes);
        let (text, more) = match pdf::is_pdf(bytes) {
            true => self.pdf_text(bytes, input.pages.as_deref(), &shown)?,
            false => (notebook::show(&form.as_utf8(body), &shown, &self.scope.secrets)?, String::new()),
        };
        let text = text.replace('\0', "\u{fffd}");
        self.scope.secrets.learn_from(&text);
        let page = self.page(text.as_bytes(), TextForm::of(&[]).0, input);
        let page = page.map_err(|error| self.explain(path, &error, READ_FAILED))?;
        let ends_here = !page.has_more;
        let mut result = self.present(path, page, input, Some(line_breaks(text.as_bytes())))?;
        if ends_here && !more.is_empty() {
            result.text += &more;
            result.output.iter_mut().for_each(|output| drop(output.insert("truncated".into(), true.into())));
        }
        Ok(result)
    }

    pub(super) fn binary(&self, path: &Path) -> Fault {
        Fault::new(NON_TEXT_FILE, format!("{} is a binary file", self.show(path)))
            .hint("Use a command that knows its format.")
    }

    fn page(&self, mut body: impl BufRead, form: TextForm, input: &Input) -> io::Result<TextPage> {
        let first = input.offset.unwrap_or(1).max(1);
        let end = first.saturating_add(input.limit.unwrap_or(DEFAULT_LINES));
        let line_limit = if input.limit == Some(1) { TEXT_BUDGET - 100 } else { LINE_LIMIT };
        let mut page = TextPage::default();
        if form.is_utf8() {
            // Masking starts early enough to see a secret that reaches into the page from above.
            let margin = self.scope.secrets.keeping_lines().map_or(0, |secrets| secrets.longest() as u64);
            page.last = skip_lines(&mut body, (first - 1).saturating_sub(margin))?;
        }
        let mut text = Masked::new(body, form, self.secrets());
        page.last += skip_lines(&mut text, first - 1 - page.last)?;
        let mut bytes = Vec::new();
        while !text.fill_buf()?.is_empty() {
            bytes.clear();
            // The slack holds a line ending, or the character that the limit would split.
            (&mut text).take(line_limit as u64 + 4).read_until(b'\n', &mut bytes)?;
            let read = String::from_utf8_lossy(&bytes);
            let kept = text::head(without_ending(&read), line_limit);
            let is_cut = kept.len() < without_ending(&read).len();
            let cut = is_cut.then(|| format!("{kept}[… line cut]\n"));
            let line = cut.as_deref().unwrap_or(&read);
            let entry = numbered(page.last + 1, without_ending(line));
            if page.last + 1 == end || page.numbered.len() + entry.len() > TEXT_BUDGET {
                page.has_more = true;
                break;
            }
            page.numbered += &entry;
            page.content += line;
            page.last += 1;
            page.has_cut |= is_cut;
            // The end of an enormous line is not looked for until a later line is asked for.
            if is_cut
                && !read.ends_with('\n')
                && (&mut text).take(FILE_LIMIT as u64).skip_until(b'\n')? == FILE_LIMIT
            {
                page.has_more = true;
                break;
            }
        }
        Ok(page)
    }

    fn present(
        &self,
        path: &Path,
        page: TextPage,
        input: &Input,
        total: Option<usize>,
    ) -> Result<ToolResult, Fault> {
        let TextPage { numbered: mut text, content, last, .. } = page;
        if content.contains('\0') {
            return Err(self.binary(path));
        }
        if text.is_empty() && last > 0 {
            let shown = self.show(path);
            let lines = count(last as usize, "line", "lines");
            let offset = input.offset.unwrap_or_default();
            return Err(invalid(format!("`offset` is {offset}, but {shown} has only {lines}")));
        }
        if text.is_empty() {
            text += "[The file is empty.]\n";
        }
        let mut output = json!({"path": path.to_string_lossy(), "content": content});
        if page.has_cut || page.has_more {
            output["truncated"] = true.into();
        }
        if page.has_cut {
            text += "[For more of a cut line, read it with limit=1, or Search for text in it.]\n";
        }
        if page.has_more {
            let total = total.map_or(String::new(), |total| format!(" of {total}"));
            text += &format!("[Stopped after line {last}{total}. Continue with offset={}.]\n", last + 1);
            output["next_offset"] = (last + 1).into();
        }
        text.pop();
        Ok(ToolResult::ok(text).with_output(output))
    }
}

fn sample(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(SAMPLE).read_to_end(&mut bytes).map(|_| bytes)
}

/// Passes over at most `wanted` lines, and gives their number.
fn skip_lines(text: &mut impl BufRead, wanted: u64) -> io::Result<u64> {
    let mut skipped = 0;
    let mut in_line = false;
    while skipped < wanted {
        let chunk = text.fill_buf()?;
        if chunk.is_empty() {
            return Ok(skipped + u64::from(in_line));
        }
        let breaks = (line_breaks(chunk) as u64).min(wanted - skipped);
        skipped += breaks;
        let stop = (skipped == wanted).then(|| memchr::memchr_iter(b'\n', chunk).nth(breaks as usize - 1));
        let length = stop.flatten().map_or(chunk.len(), |at| at + 1);
        in_line = !chunk.ends_with(b"\n");
        text.consume(length);
    }
    Ok(skipped)
}
