//! Images for the model. One that a provider rejects would fail every later request, so its size and
//! structure are checked first. The pixels themselves are not decoded.

use base64::Engine as _;
use tenon_types::{Fault, Image, ToolResult};

use super::{DECODE_ERROR, FILE_TOO_LARGE};

/// The tightest limits among the providers: 5 MB once in base64, and 8,000 pixels a side.
const BYTE_LIMIT: u64 = 3_750_000;
const SIDE_LIMIT: usize = 8000;

const PNG_MAGIC: &[u8] = b"\x89PNG\r\n\x1a\n";

#[derive(Clone, Copy)]
pub(super) enum ImageKind {
    Png,
    Jpeg,
    Webp,
}

impl ImageKind {
    /// By content, because providers reject an image whose stated type is wrong.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Webp),
            _ => bytes.starts_with(PNG_MAGIC).then_some(Self::Png),
        }
    }

    /// The image in a file of `size` bytes, and a line about it.
    pub fn attach(self, bytes: &[u8], size: u64, shown: &str) -> Result<(Image, String), Fault> {
        let too_large = |what: String| {
            Fault::new(FILE_TOO_LARGE, format!("The image {shown} has {what}"))
                .hint("Make a smaller copy with a command, and read that.")
        };
        if size > BYTE_LIMIT {
            return Err(too_large(format!("{size} bytes, and the limit is {BYTE_LIMIT}")));
        }
        let mut sound = Vec::new();
        let (media_type, sides, bytes) = match self {
            Self::Png => ("image/png", png(bytes, &mut sound), &sound[..]),
            Self::Jpeg => ("image/jpeg", jpeg(bytes), bytes),
            Self::Webp => ("image/webp", webp(bytes), bytes),
        };
        let (width, height) = sides.filter(|&(width, height)| width > 0 && height > 0).ok_or_else(|| {
            Fault::new(DECODE_ERROR, format!("The image {shown} is damaged, incomplete or animated"))
                .hint("Make it again, or convert it to a plain PNG.")
        })?;
        if width.max(height) > SIDE_LIMIT {
            return Err(too_large(format!("{width}x{height} pixels, and the limit is {SIDE_LIMIT} a side")));
        }
        let base64 = base64::engine::general_purpose::STANDARD.encode(bytes);
        let text = format!("{shown}: {media_type}, {width}x{height} pixels");
        Ok((Image { media_type: media_type.to_owned(), base64 }, text))
    }
}

/// An image that comes in base64, if a provider will take it.
pub fn encoded_image(base64: &str, shown: &str) -> Result<ToolResult, Fault> {
    let compact: Vec<_> =
        base64.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    let bytes = base64::engine::general_purpose::STANDARD_NO_PAD.decode(compact).unwrap_or_default();
    let kind =
        ImageKind::of(&bytes).ok_or_else(|| Fault::new(DECODE_ERROR, "It is no PNG, JPEG or WebP image"))?;
    let (image, text) = kind.attach(&bytes, bytes.len() as u64, shown)?;
    Ok(ToolResult { images: vec![image], ..ToolResult::ok(text) })
}

fn big_endian(bytes: &[u8], at: usize, length: usize) -> Option<usize> {
    Some(bytes.get(at..at + length)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

fn little_endian(bytes: &[u8], at: usize, length: usize) -> Option<usize> {
    Some(bytes.get(at..at + length)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Chunks of length, type, data and checksum, from `IHDR` by way of `IDAT` to `IEND`. They are copied to
/// `sound`, but for a damaged one that the picture does not need: viewers skip it, and some decoders fail.
fn png(bytes: &[u8], sound: &mut Vec<u8>) -> Option<(usize, usize)> {
    let mut rest = bytes.strip_prefix(PNG_MAGIC)?;
    let header = rest.strip_prefix(b"\0\0\0\x0dIHDR")?;
    let mut has_pixels = false;
    sound.extend(PNG_MAGIC);
    loop {
        let (chunk, after) = rest.get(4..)?.split_at_checked(big_endian(rest, 0, 4)?.checked_add(4)?)?;
        if big_endian(after, 0, 4)? == crc32fast::hash(chunk) as usize {
            sound.extend(rest.get(..chunk.len() + 8)?);
        } else if !chunk.first()?.is_ascii_lowercase() {
            return None;
        }
        has_pixels |= chunk.starts_with(b"IDAT");
        if chunk == b"IEND" {
            return has_pixels.then_some((big_endian(header, 0, 4)?, big_endian(header, 4, 4)?));
        }
        rest = after.get(4..)?;
    }
}

/// Segments of marker and length, with a frame header among them; then the scan, and the end marker.
fn jpeg(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut rest = bytes.get(2..)?;
    let mut sides = None;
    loop {
        match rest {
            [0xff, 0xff, ..] => {
                rest = &rest[1..];
                continue;
            }
            [0xff, 0xda, ..] => return memchr::memmem::rfind(rest, &[0xff, 0xd9]).and(sides),
            [0xff, 0xc0..=0xc2, ..] => sides = Some((big_endian(rest, 7, 2)?, big_endian(rest, 5, 2)?)),
            [0xff, ..] => {}
            _ => return None,
        }
        rest = rest.get(2 + big_endian(rest, 2, 2)?..)?;
    }
}

/// Chunks of type, length and padded data. An animation has no picture among them.
fn webp(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut rest = bytes.get(12..little_endian(bytes, 4, 4)?.checked_add(8)?)?;
    loop {
        let length = little_endian(rest, 4, 4)?;
        let data = rest.get(8..)?.get(..length)?;
        match (rest.get(..4)?, data) {
            (b"VP8 ", [_, _, _, 0x9d, 0x01, 0x2a, ..]) => {
                return Some((little_endian(data, 6, 2)? & 0x3fff, little_endian(data, 8, 2)? & 0x3fff));
            }
            (b"VP8L", [0x2f, ..]) => {
                let bits = little_endian(data, 1, 4)?;
                return Some(((bits & 0x3fff) + 1, (bits >> 14 & 0x3fff) + 1));
            }
            _ => rest = rest.get(8 + length.next_multiple_of(2)..)?,
        }
    }
}
