//! A secrets file as commands see it: each secret replaced by a stand-in of the same shape.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::files::FileName;
use super::find::{self, FoundSecret};
use super::shapes::{SHORTEST, finder_of, is_distinctive, issued_tokens, vendor_prefix};
use super::{FileKind, Secrets};

/// A file with stand-ins for its secrets, and the way back.
pub struct StandIns {
    /// The file to show. All but its secrets is as it was.
    pub bytes: Vec<u8>,
    /// The real values, to mask.
    pub secrets: Secrets,
    path: PathBuf,
    original: Vec<u8>,
    /// By stand-in.
    real: HashMap<Vec<u8>, Vec<u8>>,
}

/// A stand-in has its secret's length, kinds of character and vendor's prefix. The rest of it follows from
/// `path` and the setting's name alone, so it is the same each time and tells nothing about the value.
/// Equal secrets in a file get equal stand-ins, and different ones different stand-ins.
pub fn stand_ins(path: &Path, bytes: &[u8]) -> StandIns {
    let (content, encoding) = Encoding::decode(bytes);
    let text = as_text(&content);
    let mut secrets = Secrets::default();
    let mut real = HashMap::new();
    let mut made = HashMap::<&[u8], Vec<u8>>::new();
    let mut uses = HashMap::<&str, u64>::new();
    let found = find::in_file(path, &text);
    secrets.add_found(&text, &found);
    let mut shown = content.to_vec();
    for FoundSecret { range, name, .. } in &found {
        let secret = &content[range.clone()];
        let stand_in = made.entry(secret).or_insert_with(|| {
            let attempt = uses.entry(name).or_default();
            let mut stand_in = Vec::new();
            // A secret of a character or two has few stand-ins, which may all be taken.
            for _ in 0..32 {
                *attempt += 1;
                stand_in = imitate(&text[range.clone()], &format!("{}\0{name}\0{attempt}", path.display()));
                if stand_in != secret && !real.contains_key(&stand_in) {
                    break;
                }
            }
            real.insert(stand_in.clone(), secret.to_vec());
            stand_in
        });
        shown[range.clone()].copy_from_slice(stand_in);
    }
    // A secret may be repeated under a name that says nothing.
    made.retain(|secret, _| is_distinctive(&as_text(secret)));
    replace(&mut shown, made.iter().map(|(secret, stand_in)| (*secret, &stand_in[..])));
    secrets.harmless = issued_tokens(&shown).map(String::from).collect();
    let shown = if real.is_empty() { bytes.into() } else { encoding.encode(shown) };
    StandIns { bytes: shown, secrets, path: path.into(), original: bytes.into(), real }
}

impl StandIns {
    /// Whether the file has no secret, and can be shown as it is.
    pub fn is_empty(&self) -> bool {
        self.real.is_empty()
    }

    /// Whether a path is that of its file, or of a backup of that.
    pub fn is_of(&self, path: &Path) -> bool {
        self.path.parent() == path.parent() && FileName::of(&self.path).name == FileName::of(path).name
    }

    /// The secrets that it hides.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.real.values().map(Vec::as_slice)
    }

    /// Puts the real values back into an edited copy of [`Self::bytes`], wherever their stand-ins now are.
    pub fn restore(&self, edited: &[u8]) -> Vec<u8> {
        let (content, encoding) = Encoding::decode(edited);
        // A short stand-in can turn up by chance, so it counts only on its own line or in a secret's place.
        let shown = Encoding::decode(&self.bytes).0;
        let original = Encoding::decode(&self.original).0;
        let is_end = |byte: &u8| *byte == b'\n';
        let lines: HashMap<_, _> = shown.split(is_end).zip(original.split(is_end)).collect();
        let restored = content.split(is_end).map(|line| lines.get(line).copied().unwrap_or(line));
        let mut restored = restored.collect::<Vec<_>>().join(&b'\n');
        for FoundSecret { range, .. } in find::in_file(&self.path, &as_text(&content)) {
            let real = self.real.get(&content[range.clone()]);
            let stand_in = &content[range.clone()];
            if let Some(real) = real.filter(|_| restored[range.clone()] == *stand_in) {
                restored[range].copy_from_slice(real);
            }
        }
        let long = self.real.iter().filter(|(stand_in, _)| stand_in.len() >= SHORTEST);
        replace(&mut restored, long.map(|(stand_in, real)| (&stand_in[..], &real[..])));
        if restored == *content { edited.into() } else { encoding.encode(restored) }
    }
}

impl Secrets {
    /// Learns the secrets of a secrets file or a private key.
    pub fn add_file(&mut self, path: &Path, bytes: &[u8]) {
        let content = Encoding::decode(bytes).0;
        let file = file_name(path);
        let text = as_text(&content);
        let found = match FileKind::of(path) {
            Some(FileKind::Secrets) => find::in_file(path, &text),
            kind => find::in_key(&file, &text, kind == Some(FileKind::PrivateKey)),
        };
        self.add_found(&text, &found);
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Replaces each first of a pair by the second, which is as long.
fn replace<'a>(bytes: &mut [u8], pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
    let (old, new): (Vec<_>, Vec<_>) = pairs.unzip();
    if let Some(finder) = finder_of(old.iter()) {
        let places: Vec<_> = finder.find_iter(&*bytes).collect();
        places.iter().for_each(|place| bytes[place.range()].copy_from_slice(new[place.pattern().as_usize()]));
    }
}

/// With a `?` for each byte that is not UTF-8, so that places in it are places in `bytes`.
fn as_text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect()
}

/// Text with the layout of `secret`, drawn from the kinds of character that it uses.
fn imitate(secret: &str, seed: &str) -> Vec<u8> {
    let prefix = vendor_prefix(secret).unwrap_or_default();
    let mut body = secret.as_bytes()[prefix.len()..].to_vec();
    let is_hex = body.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let is_layout = |at: usize| {
        b" \t\r\n.,:=\"'`[]\\".contains(&body[at])
            || is_hex && body[at] == b'-'
            || body[..at].ends_with(b"\\") && b"nrt".contains(&body[at])
    };
    let free: Vec<_> = (0..body.len()).filter(|&at| !is_layout(at)).collect();
    // The letters of Base64 are all that a stand-in for it needs, and the digits of Base32 suit both.
    type Class = (fn(&u8) -> bool, &'static [u8]);
    let classes: [Class; 4] = [
        (u8::is_ascii_lowercase, if is_hex { b"abcdef" } else { b"abcdefghijklmnopqrstuvwxyz" }),
        (u8::is_ascii_uppercase, if is_hex { b"ABCDEF" } else { b"ABCDEFGHIJKLMNOPQRSTUVWXYZ" }),
        (u8::is_ascii_digit, if is_hex { b"1234567890" } else { b"234567" }),
        (|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte), b"_"),
    ];
    let used = classes.iter().filter(|(is_of, _)| free.iter().any(|&at| is_of(&body[at])));
    let used: Vec<_> = used.map(|(_, letters)| *letters).collect();
    let all = if used.is_empty() { b"x".to_vec() } else { used.concat() };
    let seed = Sha256::new_with_prefix(seed);
    let numbers = (0u64..).flat_map(|block| seed.clone().chain_update(block.to_le_bytes()).finalize());
    for ((index, &at), number) in free.iter().enumerate().zip(numbers) {
        let letters = used.get(index).copied().unwrap_or(&all);
        body[at] = letters[usize::from(number) % letters.len()];
    }
    // Strict readers of Base64 want the bits before its padding to be zero.
    if let Some(&last) = free.last().filter(|_| body.ends_with(b"=")) {
        body[last] = b'A';
    }
    [prefix.as_bytes(), &body].concat()
}

/// PowerShell saves files as UTF-16.
#[derive(Clone, Copy)]
enum Encoding {
    Bytes,
    Utf16(fn(u16) -> [u8; 2]),
}

impl Encoding {
    /// A byte order mark stays in the content.
    fn decode(bytes: &[u8]) -> (Cow<'_, [u8]>, Self) {
        let (read, encoding): (fn([u8; 2]) -> u16, _) = match bytes {
            [0xff, 0xfe, ..] => (u16::from_le_bytes, Self::Utf16(u16::to_le_bytes)),
            [0xfe, 0xff, ..] => (u16::from_be_bytes, Self::Utf16(u16::to_be_bytes)),
            _ => return (bytes.into(), Self::Bytes),
        };
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(read).collect();
        (String::from_utf16_lossy(&units).into_bytes().into(), encoding)
    }

    fn encode(self, content: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Bytes => content,
            Self::Utf16(write) => String::from_utf8_lossy(&content).encode_utf16().flat_map(write).collect(),
        }
    }
}
