//! Finding the variables in a project's `.env` files, so that their secrets can be masked.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use tenon_host::is_env_file;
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
            } else if is_env_file(&name) {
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
        learn_from(secrets, &bytes);
    }
    if bytes.len() as u64 > LARGEST_FILE {
        let message = format!("{} is over 1 MiB, so not all of its secrets could be masked", path.display());
        return Err(
            Fault::new(Code::INVALID_INPUT, message).hint("Shorten it, or move it out of the project.")
        );
    }
    Ok(())
}

pub(crate) fn learn_from(secrets: &mut Secrets, file: &[u8]) {
    let text = encoding_rs::UTF_8.decode(&file[..file.len().min(LARGEST_FILE as usize)]).0;
    assignments(&text).for_each(|(name, value)| {
        // Line by line, since tools number lines and change their endings.
        value.lines().flat_map(|line| line.split("\\n")).for_each(|part| secrets.add_variable(name, part));
    });
}

/// Every `NAME=value`, also in a comment, where old keys are often kept.
fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut offset = 0;
    text.split_inclusive('\n').filter_map(move |line| {
        let start = offset;
        offset += line.len();
        let (left, right) = line.split_once(['=', ':'])?;
        let name = left.split_whitespace().next_back()?.trim_start_matches('#');
        let rest = text[start + left.len() + 1..].trim_start_matches([' ', '\t']);
        let quoted = rest.chars().next().filter(|quote| "\"'`".contains(*quote)).and_then(|quote| {
            let inner = &rest[1..];
            let end = inner.match_indices(quote).find(|(at, _)| !inner[..*at].ends_with('\\'))?;
            Some(&inner[..end.0])
        });
        Some((name, quoted.unwrap_or_else(|| right.split(" #").next().unwrap_or(right).trim())))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn assignments_as_people_write_them() {
        let text = "A=1\r\n\r\nexport B = two words # note\r\n#C='old # key'\nD=\"x\\\"\ny\" # note\nE: e=e\nF=\"open\n";
        let found: Vec<_> = super::assignments(text).collect();
        let wanted = [
            ("A", "1"),
            ("B", "two words"),
            ("C", "old # key"),
            ("D", "x\\\"\ny"),
            ("E", "e=e"),
            ("F", "\"open"),
        ];
        assert_eq!(found, wanted);
    }
}
