//! Images for the model. One that a provider rejects would fail every later request, so its size and
//! structure are checked first. Its pixels are decoded only to scale or convert it.

use std::io::Cursor;

use base64::Engine as _;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, ImageResult, Limits, Rgb, RgbImage};
use tenon_types::{Fault, Image, ToolResult};

use super::{DECODE_ERROR, DOCUMENT_LIMIT, FILE_TOO_LARGE};

/// The tightest limits among the providers: 5 MB once in base64, and 2,000 pixels a side in a request with many.
const BYTE_LIMIT: usize = 3_750_000;
const SIDE_LIMIT: u32 = 2000;
/// The most that an image's pixels may take once decoded.
const MEMORY_LIMIT: u64 = 256 << 20;
const JPEG_QUALITY: u8 = 85;

const PNG_MAGIC: &[u8] = b"\x89PNG\r\n\x1a\n";

#[derive(Clone, Copy)]
pub(super) enum ImageKind {
    Png,
    Jpeg,
    Webp,
    /// Not every provider takes one, so its first frame is converted.
    Gif,
}

impl ImageKind {
    /// By content, because providers reject an image whose stated type is wrong.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Webp),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(Self::Gif),
            _ => bytes.starts_with(PNG_MAGIC).then_some(Self::Png),
        }
    }

    /// The image in a file of `size` bytes, and a line about it.
    pub fn attach(self, bytes: &[u8], size: u64, shown: &str) -> Result<(Image, String), Fault> {
        let too_large = |what: String| {
            Fault::new(FILE_TOO_LARGE, format!("The image {shown} has {what}"))
                .hint("Make a smaller copy with a command, and read that.")
        };
        if size > DOCUMENT_LIMIT as u64 {
            return Err(too_large(format!("{size} bytes, and the limit is {DOCUMENT_LIMIT}")));
        }
        let damaged = || {
            Fault::new(DECODE_ERROR, format!("The image {shown} is damaged, incomplete or animated"))
                .hint("Make it again, or convert it to a plain PNG.")
        };
        let mut sound = Vec::new();
        let (media_type, sides, bytes) = match self {
            Self::Png => ("image/png", png(bytes, &mut sound), &sound[..]),
            Self::Jpeg => ("image/jpeg", jpeg(bytes), bytes),
            Self::Webp => ("image/webp", webp(bytes), bytes),
            Self::Gif => ("image/gif", little_endian(bytes, 6, 2).zip(little_endian(bytes, 8, 2)), bytes),
        };
        let (width, height) = sides.filter(|&(width, height)| width > 0 && height > 0).ok_or_else(damaged)?;
        let mut text = format!("{shown}: {media_type}, {width}x{height} pixels");
        if width.max(height) <= SIDE_LIMIT as usize && bytes.len() <= BYTE_LIMIT && !matches!(self, Self::Gif)
        {
            return Ok((encoded(media_type, bytes), text));
        }
        let fitted = decode(bytes).and_then(|pixels| fit(pixels, matches!(self, Self::Jpeg)));
        let (image, (new_width, new_height)) = fitted.map_err(|error| match error {
            ImageError::Limits(_) => {
                too_large(format!("{width}x{height} pixels, which is too many to scale down"))
            }
            _ => damaged(),
        })?;
        if (new_width as usize, new_height as usize) != (width, height) {
            text += &format!(", shown at {new_width}x{new_height}");
        }
        if matches!(self, Self::Gif) {
            text += ", its first frame";
        }
        Ok((image, text))
    }
}

fn encoded(media_type: &str, bytes: &[u8]) -> Image {
    Image { media_type: media_type.into(), base64: base64::engine::general_purpose::STANDARD.encode(bytes) }
}

/// The pixels, no larger than the limit, and turned as the camera noted, since that note is not kept.
fn decode(bytes: &[u8]) -> ImageResult<DynamicImage> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MEMORY_LIMIT);
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut pixels = DynamicImage::from_decoder(decoder)?;
    if pixels.width().max(pixels.height()) > SIDE_LIMIT {
        pixels = pixels.thumbnail(SIDE_LIMIT, SIDE_LIMIT);
    }
    pixels.apply_orientation(orientation);
    Ok(pixels)
}

/// As a PNG if that fits, which keeps small print sharp, or else as a JPEG that does. Also gives its sides.
fn fit(mut pixels: DynamicImage, is_photo: bool) -> ImageResult<(Image, (u32, u32))> {
    let mut bytes = Vec::new();
    if !is_photo {
        pixels.write_with_encoder(PngEncoder::new(&mut bytes))?;
        if bytes.len() <= BYTE_LIMIT {
            return Ok((encoded("image/png", &bytes), (pixels.width(), pixels.height())));
        }
    }
    loop {
        bytes.clear();
        on_white(&pixels).write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
        if bytes.len() <= BYTE_LIMIT {
            return Ok((encoded("image/jpeg", &bytes), (pixels.width(), pixels.height())));
        }
        pixels = pixels.thumbnail(pixels.width() * 3 / 4, pixels.height() * 3 / 4);
    }
}

fn on_white(pixels: &DynamicImage) -> RgbImage {
    let pixels = pixels.to_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|value| (255 - (255 - value) * alpha / 255) as u8))
    })
}

/// An image that comes in base64, if a provider will take it.
pub fn encoded_image(base64: &str, shown: &str) -> Result<ToolResult, Fault> {
    let compact: Vec<_> =
        base64.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    let bytes = base64::engine::general_purpose::STANDARD_NO_PAD.decode(compact).unwrap_or_default();
    let kind = ImageKind::of(&bytes)
        .ok_or_else(|| Fault::new(DECODE_ERROR, "It is no PNG, JPEG, GIF or WebP image"))?;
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
