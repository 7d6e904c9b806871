//! Finding the variables in a project's `.env` files, so that their secrets can be masked.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use tenon_types::secret::FileKind;
use tenon_types::{Code, Fault, Secrets};

/// The search runs at every start, so it is bounded: it goes breadth first, through this many entries
/// below the folders that it starts from.
const MOST_ENTRIES: usize = 2000;
const DEEPEST: usize = 3;
const SKIPPED: &[&str] = &["node_modules", "target", "vendor", "venv", "build", "dist"];
const LARGEST_FILE: u64 = 1024 * 1024;

/// An error names a file of which it has learnt only the start. It has still gone through the others.
pub(crate) fn learn<'a>(
    secrets: &mut Secrets,
    folders: impl Iterator<Item = &'a PathBuf>,
) -> Result<(), Fault> {
    let mut queue: VecDeque<_> = folders.map(|folder| (folder.clone(), 0)).collect();
    let (mut seen, mut outcome) = (0, Ok(()));
    while let Some((folder, depth)) = queue.pop_front() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            seen += usize::from(depth > 0);
            if seen > MOST_ENTRIES {
                return outcome;
            }
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if depth < DEEPEST && !name.starts_with('.') && !SKIPPED.contains(&&*name) {
                    queue.push_back((entry.path(), depth + 1));
                }
            } else if FileKind::of(&entry.path()).is_some() {
                outcome = outcome.and(read(secrets, &entry.path()));
            }
        }
    }
    outcome
}

fn read(secrets: &mut Secrets, path: &Path) -> Result<(), Fault> {
    let mut bytes = Vec::new();
    // Opening a FIFO would wait for a writer.
    if path.is_file()
        && File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).is_ok()
    {
        secrets.add_file(path, &bytes);
    }
    if bytes.len() as u64 > LARGEST_FILE
        && tenon_host::is_env_file(&path.file_name().unwrap_or_default().to_string_lossy())
    {
        let message = format!("{} is over 1 MiB, so not all of its secrets could be masked", path.display());
        return Err(
            Fault::new(Code::INVALID_INPUT, message).hint("Shorten it, or move it out of the project.")
        );
    }
    Ok(())
}

pub(crate) fn learn_from(secrets: &mut Secrets, file: &[u8]) {
    secrets.add_file(".env".as_ref(), &file[..file.len().min(LARGEST_FILE as usize)]);
}
