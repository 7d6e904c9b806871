//! Reads commits and trees, loose or packed, as `gitformat-pack` describes them.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;

use super::{open, read_start};
use crate::run::lossy;

/// For an object with all the deltas and versions that it is made from.
const SIZE_LIMIT: usize = 16 << 20;
const LONGEST_CHAIN: usize = 500;
const MOST_PACKS: usize = 128;
const MOST_ALTERNATES: usize = 4;

const INDEX_HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const FANOUT_AT: u64 = 8;
const NAMES_AT: u64 = FANOUT_AT + 4 * 256;
const OFFSET_DELTA: u8 = 6;
const REF_DELTA: u8 = 7;

/// By SHA-1 or SHA-256.
#[derive(Clone, PartialEq)]
pub(super) struct ObjectId(pub Vec<u8>);

impl ObjectId {
    pub fn parse(hex: &str) -> Option<Self> {
        let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let bytes: Option<_> =
            matches!(hex.len(), 40 | 64).then(|| (0..hex.len()).step_by(2).map(byte).collect())?;
        bytes.map(Self)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

pub(super) struct Objects {
    folders: Vec<PathBuf>,
    packs: OnceCell<Vec<Pack>>,
}

struct Pack {
    index: File,
    path: PathBuf,
}

impl Objects {
    pub fn of(git_dir: &Path) -> Self {
        let own = git_dir.join("objects");
        let alternates = lossy(read_start(&own.join("info/alternates"), 16 << 10).unwrap_or_default());
        let alternates = alternates.lines().take(MOST_ALTERNATES).map(|line| own.join(line));
        Self { folders: [own.clone()].into_iter().chain(alternates).collect(), packs: OnceCell::new() }
    }

    /// An object's content, if it is here, whole and not too large.
    pub fn read(&self, id: &ObjectId) -> Option<Vec<u8>> {
        let hex = id.to_string();
        let (folder, name) = hex.split_at_checked(2)?;
        let Some(loose) = self.folders.iter().find_map(|top| open(&top.join(folder).join(name))) else {
            return self.packs().iter().find_map(|pack| pack.read(id));
        };
        let mut bytes = inflate(BufReader::new(loose), SIZE_LIMIT)?;
        Some(bytes.split_off(bytes.iter().position(|&byte| byte == 0)? + 1))
    }

    fn packs(&self) -> &[Pack] {
        self.packs.get_or_init(|| {
            let entries = self.folders.iter().flat_map(|top| top.join("pack").read_dir()).flatten().flatten();
            let indexes =
                entries.map(|it| it.path()).filter(|it| it.extension().is_some_and(|end| end == "idx"));
            let pack = |path: PathBuf| Some(Pack { index: open(&path)?, path: path.with_extension("pack") });
            indexes.take(MOST_PACKS).filter_map(pack).collect()
        })
    }
}

impl Pack {
    fn bytes<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.index.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    }

    fn number(&self, at: u64) -> Option<u64> {
        self.bytes(at).map(|bytes| u32::from_be_bytes(bytes).into())
    }

    fn offset_of(&self, ObjectId(id): &ObjectId) -> Option<u64> {
        const IS_LARGE: u64 = 1 << 31;
        self.bytes(0).filter(|header| header == INDEX_HEADER)?;
        let up_to = |byte: u8| self.number(FANOUT_AT + 4 * u64::from(byte));
        let first = *id.first()?;
        let mut low = first.checked_sub(1).map_or(Some(0), up_to)?;
        let mut high = up_to(first)?;
        let width = id.len() as u64;
        let mut name = vec![0; id.len()];
        while low < high {
            let middle = low.midpoint(high);
            self.index.read_exact_at(&mut name, NAMES_AT + middle * width).ok()?;
            match name.cmp(id) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => {
                    // After the names come checksums, offsets, and those offsets that take eight bytes.
                    let count = up_to(u8::MAX)?;
                    let offsets = NAMES_AT + count * (width + 4);
                    let offset = self.number(offsets + 4 * middle)?;
                    let large =
                        |place: u64| self.bytes(offsets + 4 * count + 8 * place).map(u64::from_be_bytes);
                    return offset.checked_sub(IS_LARGE).map_or(Some(offset), large);
                }
            }
        }
        None
    }

    fn read(&self, id: &ObjectId) -> Option<Vec<u8>> {
        let mut offset = self.offset_of(id)?;
        let mut data = BufReader::new(open(&self.path)?);
        let mut left = SIZE_LIMIT;
        let mut deltas: Vec<Vec<u8>> = Vec::new();
        while deltas.len() < LONGEST_CHAIN {
            data.seek(SeekFrom::Start(offset)).ok()?;
            let first = next_byte(&mut data)?;
            if first & 0x80 != 0 {
                size(&mut data)?;
            }
            let base = match first >> 4 & 7 {
                OFFSET_DELTA => Some(offset.checked_sub(distance(&mut data)?)?),
                REF_DELTA => {
                    let mut base = id.clone();
                    data.read_exact(&mut base.0).ok()?;
                    Some(self.offset_of(&base)?)
                }
                _ => None,
            };
            let content = inflate(&mut data, left)?;
            left -= content.len();
            let Some(base) = base else {
                return deltas.iter().rev().try_fold(content, |base, delta| apply(&base, delta, &mut left));
            };
            offset = base;
            deltas.push(content);
        }
        None
    }
}

fn inflate(compressed: impl BufRead, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ZlibDecoder::new(compressed).take(limit as u64 + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() <= limit).then_some(bytes)
}

fn next_byte(source: &mut impl Read) -> Option<u8> {
    let mut byte = [0];
    source.read_exact(&mut byte).ok().map(|()| byte[0])
}

/// Seven bits to a byte, the lowest first.
fn size(source: &mut impl Read) -> Option<usize> {
    let mut size = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = next_byte(source)?;
        size |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(size);
        }
    }
    None
}

/// Seven bits to a byte, the highest first, and each further byte adds one.
fn distance(source: &mut impl Read) -> Option<u64> {
    let mut byte = next_byte(source)?;
    let mut distance = u64::from(byte & 0x7f);
    while byte >= 0x80 {
        byte = next_byte(source)?;
        distance = distance.checked_add(1)?.checked_mul(0x80)? | u64::from(byte & 0x7f);
    }
    Some(distance)
}

/// The object that a delta makes of its base. Its size is taken from `left`.
fn apply(base: &[u8], mut delta: &[u8], left: &mut usize) -> Option<Vec<u8>> {
    let _base_size = size(&mut delta)?;
    let length = size(&mut delta)?;
    *left = left.checked_sub(length)?;
    let mut result = Vec::with_capacity(length);
    while result.len() < length {
        let instruction = next_byte(&mut delta)?;
        if instruction < 0x80 {
            result.extend(delta.split_off(..usize::from(instruction))?);
            continue;
        }
        // Its bits say which bytes of an offset and of a size follow.
        let mut field = |bits: std::ops::Range<u8>| {
            let mut present = bits.enumerate().filter(|(_, bit)| instruction >> bit & 1 == 1);
            present
                .try_fold(0, |value, (at, _)| Some(value | usize::from(next_byte(&mut delta)?) << (8 * at)))
        };
        let offset = field(0..4)?;
        let count = Some(field(4..7)?).filter(|&count| count > 0).unwrap_or(0x10000);
        result.extend(base.get(offset..)?.get(..count)?);
    }
    (result.len() == length).then_some(result)
}
