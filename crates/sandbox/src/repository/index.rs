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
    /// The id of its content.
    object: Vec<u8>,
}

impl Entry {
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

/// Is given an entry's type and name.
type Choice<'a> = &'a dyn Fn(u32, &[u8]) -> bool;

/// The tracked files of the work tree at `top` whose names are wanted.
pub fn files(store: &Path, top: &Path, is_wanted: &dyn Fn(&[u8]) -> bool) -> Vec<Entry> {
    entries(store, top, &|kind, name| kind != SUBMODULE && is_wanted(name))
}

/// The `.git` of each repository that `git status` would enter.
pub fn submodules(store: &Path, top: &Path) -> impl Iterator<Item = PathBuf> {
    entries(store, top, &|kind, _| kind == SUBMODULE).into_iter().map(|entry| entry.path.join(".git"))
}

fn entries(store: &Path, top: &Path, is_wanted: Choice) -> Vec<Entry> {
    let is_index = |name: &OsStr| name == "index" || name.as_bytes().starts_with(b"sharedindex.");
    let indexes =
        store.read_dir().into_iter().flatten().flatten().filter(|entry| is_index(&entry.file_name()));
    let names = indexes.filter_map(|entry| {
        let index = crate::files::read(&entry.path(), LARGEST_INDEX)?;
        // The lengths of SHA-1 and SHA-256. With the wrong one, a name's stated length does not fit.
        parse(&index, 20, is_wanted).or_else(|| parse(&index, 32, is_wanted))
    });
    let stays_inside =
        |entry: &Entry| entry.path.components().all(|part| matches!(part, Component::Normal(_)));
    names.flatten().filter(stays_inside).map(|entry| Entry { path: top.join(&entry.path), ..entry }).collect()
}

fn parse(index: &[u8], hash: usize, is_wanted: Choice) -> Option<Vec<Entry>> {
    const EXTENDED: u16 = 0x4000;
    const NAME_LENGTH: u16 = 0xfff;
    let number = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    let (is_compressed, mut entry) = (number(4)? == 4, 12);
    let (mut names, mut name) = (Vec::new(), Vec::new());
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
        let mode = number(entry + 24)?;
        if is_wanted(mode & 0o170_000, &name) && (1..libc::PATH_MAX as usize).contains(&name.len()) {
            let (size, modified) = (number(entry + 36)?, number(entry + 8)?);
            let object = index.get(entry + 40..entry + 40 + hash)?.into();
            names.push(Entry { path: OsStr::from_bytes(&name).into(), mode, size, modified, object });
        }
        let size = at + rest.len() + 1 - entry;
        entry += if is_compressed { size } else { size.next_multiple_of(8) };
    }
    Some(names)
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
