//! How a file stores its text, and that text as the model may see it.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE};
use tenon_types::{CancellationToken, Secrets, StreamMask};

pub(super) const CHUNK: usize = 64 << 10;

/// A file's encoding. Only a byte order mark makes it anything but UTF-8.
#[derive(Clone, Copy)]
pub struct TextForm {
    encoding: &'static Encoding,
    has_bom: bool,
}

impl TextForm {
    /// The form of a file that starts with `bytes`, and what follows its byte order mark.
    pub fn of(bytes: &[u8]) -> (Self, &[u8]) {
        let (encoding, bom) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        (Self { encoding, has_bom: bom > 0 }, &bytes[bom..])
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    /// Decodes UTF-16, lossily where it is damaged. Other bytes stay as they are, valid or not.
    pub fn as_utf8(self, body: &[u8]) -> Cow<'_, [u8]> {
        if self.is_utf8() {
            return body.into();
        }
        self.encoding.decode_without_bom_handling(body).0.into_owned().into_bytes().into()
    }

    pub fn is_valid(self, body: &[u8]) -> bool {
        self.encoding.decode_without_bom_handling_and_without_replacement(body).is_some()
    }

    /// The whole file for a text, which undoes [`Self::of`] and [`Self::as_utf8`].
    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let bom = "\u{feff}".as_bytes();
        let text = if self.has_bom { [bom, text].concat() } else { text.to_vec() };
        if self.is_utf8() {
            return text;
        }
        let bytes = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        String::from_utf8_lossy(&text).encode_utf16().flat_map(bytes).collect()
    }
}

/// A source that fails once its call is cancelled.
pub(super) struct Cancellable<'a, R>(pub R, pub &'a CancellationToken);

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other("cancelled")) } else { self.0.read(buffer) }
    }
}

/// A file's text as valid UTF-8 with its secrets masked, a chunk at a time.
pub(super) struct Masked<'a, R> {
    source: R,
    /// `None` once the source has ended.
    decoder: Option<Decoder>,
    secrets: &'a Secrets,
    mask: StreamMask,
    ready: io::Cursor<String>,
}

impl<'a, R: BufRead> Masked<'a, R> {
    /// `body` starts after the byte order mark.
    pub fn new(body: R, form: TextForm, secrets: &'a Secrets) -> Self {
        let decoder = Some(form.encoding.new_decoder_without_bom_handling());
        Self { source: body, decoder, secrets, mask: StreamMask::default(), ready: io::Cursor::default() }
    }
}

impl<R: BufRead> BufRead for Masked<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.ready.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.source.fill_buf()?;
            let is_last = bytes.is_empty();
            let bytes = &bytes[..bytes.len().min(CHUNK)];
            let mut text = String::with_capacity(bytes.len() + 16);
            let (_, taken, _) = decoder.decode_to_string(bytes, &mut text, is_last);
            self.source.consume(taken);
            let mut text = self.mask.push(self.secrets, &text);
            if is_last {
                text += &self.mask.finish(self.secrets);
                self.decoder = None;
            }
            self.ready = io::Cursor::new(text);
        }
        self.ready.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.ready.consume(amount);
    }
}

impl<R: BufRead> Read for Masked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.ready.read(buffer)
    }
}
