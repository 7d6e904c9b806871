//! The filter that Git starts for LFS files: Tenon's own binary, which speaks the protocol of a "long running
//! filter process" in gitattributes(5). It reads no configuration, and has only Git's bytes and one folder.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use sha2::{Digest as _, Sha256};
use tenon_types::Digest;

use super::pointer::{Pointer, SIZE_LIMIT, stands_for_itself};
use super::{keep_draft, new_draft};
use crate::run::FILTER_FLAG;

/// The most that one packet carries.
const PACKET_LIMIT: usize = 65516;
const FLUSH: &[u8] = b"0000";

/// Serves Git if this process was started as its filter, and then gives the exit code.
pub fn run_if_lfs_filter() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|flag| flag == FILTER_FLAG)?;
    let storage = arguments.next()?;
    let served = serve(storage.as_ref(), &mut io::stdin().lock(), &mut BufWriter::new(io::stdout().lock()));
    let Err(error) = served else { return Some(ExitCode::SUCCESS) };
    // Git has the same standard error, and fails too.
    let _ = writeln!(io::stderr(), "The LFS objects in {storage:?} cannot be used: {error}");
    Some(ExitCode::FAILURE)
}

fn serve(storage: &Path, input: &mut impl BufRead, output: &mut impl Write) -> io::Result<()> {
    for answer in [["git-filter-server", "version=2"], ["capability=clean", "capability=smudge"]] {
        read_lines(input)?;
        write_lines(output, &answer)?;
    }
    while !input.fill_buf()?.is_empty() {
        let is_clean = read_lines(input)?.iter().any(|line| line == b"command=clean\n");
        let mut content = if is_clean { clean(storage, input)? } else { smudge(storage, input)? };
        write_lines(output, &["status=success"])?;
        let mut packet = Vec::new();
        while content.by_ref().take(PACKET_LIMIT as u64).read_to_end(&mut packet)? > 0 {
            write_packet(output, &packet)?;
            packet.clear();
        }
        output.write_all(FLUSH)?;
        // The status stays as it was.
        write_lines(output, &[])?;
    }
    Ok(())
}

/// Stores a file's content, and gives what a commit has of it.
fn clean(storage: &Path, input: &mut impl BufRead) -> io::Result<Box<dyn Read>> {
    let mut draft = new_draft(storage)?;
    let mut start = Vec::new();
    let mut hasher = Sha256::new();
    let mut size = 0;
    while let Some(packet) = read_packet(input)? {
        if start.len() < SIZE_LIMIT {
            start.extend(&packet);
        }
        hasher.update(&packet);
        size += packet.len() as u64;
        draft.write_all(&packet)?;
    }
    if stands_for_itself(&start) {
        return Ok(Box::new(io::Cursor::new(start)));
    }
    let pointer = Pointer { oid: Digest::from(hasher).to_string(), size };
    if pointer.find_in(storage).is_none() {
        keep_draft(draft, &pointer.path_in(storage))?;
    }
    Ok(Box::new(io::Cursor::new(pointer.to_string())))
}

/// Gives the content for what a commit has. A pointer whose content is not stored stays a pointer.
fn smudge(storage: &Path, input: &mut impl BufRead) -> io::Result<Box<dyn Read>> {
    let mut blob = Vec::new();
    while let Some(packet) = read_packet(input)? {
        blob.extend(packet);
    }
    let pointer = if blob.len() < SIZE_LIMIT { Pointer::parse(&blob) } else { None };
    match pointer.and_then(|pointer| pointer.find_in(storage)) {
        Some(path) => Ok(Box::new(File::open(path)?)),
        None => Ok(Box::new(io::Cursor::new(blob))),
    }
}

/// `None` is the flush that ends a list.
fn read_packet(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut header = [0; 4];
    input.read_exact(&mut header)?;
    if header == FLUSH {
        return Ok(None);
    }
    let length = usize::from_str_radix(&String::from_utf8_lossy(&header), 16).ok();
    let length = length.and_then(|it| it.checked_sub(header.len())).ok_or(io::ErrorKind::InvalidData)?;
    let mut packet = vec![0; length];
    input.read_exact(&mut packet)?;
    Ok(Some(packet))
}

fn read_lines(input: &mut impl BufRead) -> io::Result<Vec<Vec<u8>>> {
    std::iter::from_fn(|| read_packet(input).transpose()).collect()
}

fn write_packet(output: &mut impl Write, packet: &[u8]) -> io::Result<()> {
    write!(output, "{:04x}", packet.len() + 4)?;
    output.write_all(packet)
}

fn write_lines(output: &mut impl Write, lines: &[&str]) -> io::Result<()> {
    for line in lines {
        write_packet(output, format!("{line}\n").as_bytes())?;
    }
    output.write_all(FLUSH)?;
    output.flush()
}
