//! Reads the paths in Git's index, as `gitformat-index` describes it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use sha1::Sha1;
use sha2::{Digest, Sha256};

const LARGEST_INDEX: u64 = 512 << 20;
const SUBMODULE: u32 = 0o160_000;

/// A tracked file as Git last saw it.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    pub mode: u32,
    pub size: u32,
    /// In seconds.
    pub modified: u32,
    pub modified_nanos: u32,
    /// Git does not look at the file, as outside a sparse checkout.
    pub is_assumed_unchanged: bool,
    /// The id of its content.
    object: Vec<u8>,
}

impl Entry {
    pub fn object_id(&self) -> String {
        let digits = self.object.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
    }

    /// Whether this is its content, with either kind of line end.
    pub fn holds(&self, content: &[u8]) -> bool {
        let is_named = |content: &[u8]| {
            let blob = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
            self.object == Sha1::digest(&blob)[..] || self.object == Sha256::digest(&blob)[..]
        };
        is_named(content)
            || str::from_utf8(content).is_ok_and(|text| is_named(text.replace("\r\n", "\n").as_bytes()))
    }
}

/// An entry as it lies in the index.
struct Record<'a> {
    name: &'a [u8],
    mode: u32,
    size: u32,
    modified: u32,
    modified_nanos: u32,
    is_assumed_unchanged: bool,
    object: &'a [u8],
}

impl Record<'_> {
    fn is_submodule(&self) -> bool {
        self.mode & 0o170_000 == SUBMODULE
    }

    /// `None` if its name leads out of the work tree.
    fn entry(&self, top: &Path) -> Option<Entry> {
        let Self { mode, size, modified, modified_nanos, is_assumed_unchanged, .. } = *self;
        let name = Path::new(OsStr::from_bytes(self.name));
        let stays_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        stays_inside.then(|| Entry {
            path: top.join(name),
            mode,
            size,
            modified,
            modified_nanos,
            is_assumed_unchanged,
            object: self.object.into(),
        })
    }
}

type Pick<'a, T> = &'a dyn Fn(Record) -> Option<T>;

/// The tracked files of the work tree at `top` whose names are wanted.
pub fn files(store: &Path, top: &Path, is_wanted: &dyn Fn(&[u8]) -> bool) -> Vec<Entry> {
    picked(store, &|record| (!record.is_submodule() && is_wanted(record.name)).then(|| record.entry(top))?)
}

/// The `.git` of each repository that `git status` would enter.
pub fn submodules(store: &Path, top: &Path) -> Vec<PathBuf> {
    picked(store, &|record| Some(record.is_submodule().then(|| record.entry(top))??.path.join(".git")))
}

pub fn names(store: &Path) -> Vec<Box<[u8]>> {
    picked(store, &|record| Some(record.name.into()))
}

/// All that an index lists, with paths from the top. An id has `hash` bytes. `None` if only Git can tell, as
/// for a split or a sparse index, whose extensions a reader must understand.
pub fn entries(index: &[u8], hash: usize) -> Option<Vec<Entry>> {
    let (entries, mut at) = parse(index, hash, &|record| record.entry(Path::new("")))?;
    while at + hash != index.len() {
        index.get(at).filter(|letter| letter.is_ascii_uppercase())?;
        at += 8 + number(index, at + 4)? as usize;
    }
    (index.starts_with(b"DIRC") && number(index, 8)? as usize == entries.len()).then_some(entries)
}

fn picked<T>(store: &Path, pick: Pick<T>) -> Vec<T> {
    // A split index keeps most of its entries in a second file.
    let is_index = |name: &OsStr| name == "index" || name.as_bytes().starts_with(b"sharedindex.");
    let indexes =
        store.read_dir().into_iter().flatten().flatten().filter(|entry| is_index(&entry.file_name()));
    let picked = indexes.filter_map(|entry| {
        let index = crate::files::read(&entry.path(), LARGEST_INDEX)?;
        // The lengths of SHA-1 and SHA-256. With the wrong one, a name's stated length does not fit.
        parse(&index, 20, pick).or_else(|| parse(&index, 32, pick))
    });
    picked.flat_map(|(picked, _)| picked).collect()
}

fn number(index: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?))
}

/// Also gives where the entries end.
fn parse<T>(index: &[u8], hash: usize, pick: Pick<T>) -> Option<(Vec<T>, usize)> {
    const ASSUME_VALID: u16 = 0x8000;
    const EXTENDED: u16 = 0x4000;
    /// In the first byte of the extended flags.
    const SKIP_WORKTREE: u8 = 0x40;
    const NAME_LENGTH: u16 = 0xfff;
    let number = |at| number(index, at);
    let is_compressed = number(4)? == 4;
    let mut entry = 12;
    let mut picked = Vec::new();
    let mut name = Vec::new();
    for _ in 0..number(8)? {
        let flags = u16::from_be_bytes(*index.get(entry + 40 + hash..)?.first_chunk()?);
        let mut at = entry + 42 + hash + if flags & EXTENDED == 0 { 0 } else { 2 };
        // Version 4 says how much to drop from the previous name.
        let dropped = if is_compressed { variable_number(index, &mut at)? } else { name.len() };
        let rest = std::ffi::CStr::from_bytes_until_nul(index.get(at..)?).ok()?.to_bytes();
        name.truncate(name.len().saturating_sub(dropped));
        name.extend(rest);
        if name.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
            return None;
        }
        if (1..libc::PATH_MAX as usize).contains(&name.len()) {
            let mode = number(entry + 24)?;
            let size = number(entry + 36)?;
            let modified = number(entry + 8)?;
            let object = index.get(entry + 40..entry + 40 + hash)?;
            let modified_nanos = number(entry + 12)?;
            let is_skipped = flags & EXTENDED != 0 && index.get(entry + 42 + hash)? & SKIP_WORKTREE != 0;
            let is_assumed_unchanged = is_skipped || flags & ASSUME_VALID != 0;
            let name = &name;
            picked.extend(pick(Record {
                name,
                mode,
                size,
                modified,
                modified_nanos,
                is_assumed_unchanged,
                object,
            }));
        }
        let size = at + rest.len() + 1 - entry;
        entry += if is_compressed { size } else { size.next_multiple_of(8) };
    }
    Some((picked, entry))
}

fn variable_number(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        (*at, value) = (*at + 1, value | usize::from(byte & 0x7f));
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
