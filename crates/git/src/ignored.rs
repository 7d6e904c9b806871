//! Telling somebody's work from a tool's output among new files that an ignore rule hides.
//!
//! A rule from a template, such as Python's `lib/`, also hides sources that nobody meant it to. But rules hide
//! private files too, so only the plain case is committed, and a doubtful one is kept and named. What a file tool
//! wrote is [kept](crate::written) even if it looks like output.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use crate::disk::{open_file, parents, split};
use crate::files::{Files, Paths};
use crate::generated::{HEADER_BYTES, looks_generated};

/// A folder with more such files was filled by a tool.
const MOST_WRITTEN: usize = 100;

const CODE: &str = "bash c cc cjs clj cpp cs css cts cxx dart erl ex exs fs go h hpp hs java jl js jsx kt lua m \
    mjs ml mm mts nim php pl pm proto py pyi r rb rs scala scss sh sql svelte swift ts tsx vue zig";
/// They count beside code.
const DATA: &str = "cfg html ini json md rst toml txt xml yaml yml";
/// What a compiler makes of a source with the same stem.
const COMPILED: &str = "cjs css js mjs";
const COMPILABLE: &str = "coffee cts jsx less mts sass scss svelte ts tsx vue";

/// Folders that rules hide for the sake of one toolchain, and in which others keep sources.
const SOURCE_FOLDERS: &str = "bin lib lib64 libs models packages parts src";
const TOOL_FOLDERS: &str = "DerivedData Pods __generated__ __pycache__ __pypackages__ _build _site \
    bower_components generated htmlcov node_modules obj site-packages storybook-static temp tmp venv";
/// These are a tool's at the top of a package, and ordinary names further down.
const OUTPUT_FOLDERS: &str = "build coverage deps dist out output public site target vendor";
const PACKAGE_FILES: &str = "CMakeLists.txt Cargo.toml Gemfile Makefile build.gradle build.gradle.kts \
    composer.json conf.py go.mod mix.exs package.json pom.xml pubspec.yaml pyproject.toml setup.py";
/// What tools put at the top of a folder of their own.
const MARKS: &str = ".git CACHEDIR.TAG CMakeCache.txt conda-meta meson-info pyvenv.cfg";

/// New files that rules hide. Each has the length of the ignored folder's path, unless a rule hides the file
/// itself.
pub(crate) type HiddenFiles = BTreeMap<Vec<u8>, Option<usize>>;

#[derive(Default)]
pub(crate) struct HiddenWork {
    pub to_commit: Paths,
    pub to_keep: Paths,
}

fn is_among(words: &str, name: &[u8]) -> bool {
    words.split(' ').any(|word| word.as_bytes() == name)
}

/// Of a file's name, what is before its first dot and what is after its last.
fn stem_and_extension(path: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = split(path).1.split(|&byte| byte == b'.');
    (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default())
}

pub(crate) fn is_mark(name: &[u8]) -> bool {
    is_among(MARKS, name)
}

/// Whether people write files with such a name.
pub(crate) fn is_source(path: &[u8]) -> bool {
    let extension = stem_and_extension(path).1;
    is_among(CODE, extension) || is_among(DATA, extension)
}

pub(crate) fn is_tools_folder(path: &[u8], tracked: &Files) -> bool {
    let name = split(path).1;
    name.starts_with(b".")
        || name.ends_with(b".egg-info")
        || is_among(TOOL_FOLDERS, name)
        || is_among(OUTPUT_FOLDERS, name) && is_at_package_top(path, tracked)
}

fn is_at_package_top(path: &[u8], tracked: &Files) -> bool {
    let above = split(path).0;
    let is_beside = |name: &str| tracked.contains_key(&[above, b"/", name.as_bytes()].concat());
    above.is_empty() || PACKAGE_FILES.split(' ').any(is_beside)
}

/// It is empty for what is no readable file.
fn header(top: &Path, path: &[u8]) -> String {
    let mut bytes = Vec::new();
    let file = open_file(top, path).ok().flatten();
    let read = file.and_then(|file| file.take(HEADER_BYTES as u64).read_to_end(&mut bytes).ok());
    read.map(|_| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default()
}

pub(crate) fn find_work(
    top: &Path,
    hidden: &HiddenFiles,
    tracked: &Files,
    untracked: &Paths,
    aside: &Paths,
) -> HiddenWork {
    let mut by_folder: BTreeMap<Option<&[u8]>, Vec<&Vec<u8>>> = BTreeMap::new();
    for (path, length) in hidden.iter().filter(|(path, _)| !aside.contains(*path)) {
        let mut above = parents(path).filter(|folder| folder.len() >= length.unwrap_or(0));
        if !above.any(|folder| is_tools_folder(folder, tracked)) {
            by_folder.entry(length.map(|length| &path[..length])).or_default().push(path);
        }
    }
    let stems = LazyCell::new(|| {
        let names = tracked.keys().chain(untracked).map(|path| stem_and_extension(path));
        BTreeSet::from_iter(
            names.filter(|(_, extension)| is_among(COMPILABLE, extension)).map(|(stem, _)| stem),
        )
    });
    let has_twin = |path: &[u8]| {
        let (stem, extension) = stem_and_extension(path);
        is_among(COMPILED, extension) && stems.contains(stem)
    };
    let is_code = |path: &[u8]| match stem_and_extension(path).1 {
        b"" => header(top, path).starts_with("#!"),
        extension => is_among(CODE, extension) && !path.ends_with(b".d.ts") && !path.ends_with(b".min.js"),
    };
    let is_generated = |path: &[u8]| looks_generated(&header(top, path));
    let mut work = HiddenWork::default();
    for (folder, files) in by_folder {
        let (code, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|path| is_code(path));
        let Some(folder) = folder else {
            work.to_keep.extend(code.into_iter().filter(|it| !has_twin(it) && !is_generated(it)).cloned());
            continue;
        };
        let twins = code.iter().filter(|path| has_twin(path)).count();
        if code.len() > MOST_WRITTEN || twins * 2 > code.len() && is_at_package_top(folder, tracked) {
            continue;
        }
        let prefix = [folder, b"/"].concat();
        // A file beside the user's copies or the setup's files may be one of them under a new name.
        let has_aside = aside.contains(folder)
            || aside.range(prefix.clone()..).next().is_some_and(|it| it.starts_with(&prefix));
        let is_for_sources = is_among(SOURCE_FOLDERS, split(folder).1) && !has_aside;
        let may_be_built = |path: &[u8]| {
            let extension = stem_and_extension(path).1;
            extension == b"sql" || is_among(COMPILED, extension) && is_at_package_top(folder, tracked)
        };
        let mut inside = tracked.range(prefix.clone()..).take_while(|(path, _)| path.starts_with(&prefix));
        let mut has_code = inside.any(|(path, _)| is_code(path));
        for path in code {
            match (is_for_sources, is_generated(path)) {
                (true, false) if !may_be_built(path) => work.to_commit.insert(path.clone()),
                (true, _) | (false, false) => work.to_keep.insert(path.clone()),
                (false, true) => continue,
            };
            has_code = true;
        }
        let data: Vec<_> = others.into_iter().filter(|path| is_source(path)).cloned().collect();
        if has_code && data.len() <= MOST_WRITTEN {
            work.to_keep.extend(data);
        }
    }
    work
}
