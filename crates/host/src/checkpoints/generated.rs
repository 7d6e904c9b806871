//! Telling the folders that a tool makes again from those that hold somebody's work. Only marks count: an
//! ignore rule says nothing, since people ignore their data too.

use std::ffi::OsStr;
use std::path::Path;

use super::node::Gap;
use crate::files::is_git;

/// Names that only one tool uses, for what nobody misses.
const CACHES: &[&str] = &[
    "__pycache__",
    ".dart_tool",
    ".gradle",
    ".mypy_cache",
    ".parcel-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".sass-cache",
    ".turbo",
    ".zig-cache",
];
/// The same for what takes a while to make again.
const BUILT: &[&str] =
    &["node_modules", "bower_components", "site-packages", ".next", ".nox", ".nuxt", ".svelte-kit", ".tox"];

/// Files that a tool puts at the top of a folder that it owns: any that follows the Cache Directory Tagging
/// Specification, such as Cargo; Python's `venv`; Conda; CMake; Meson.
const MARKS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-info"];
/// With one of these beside a mark, the tool was pointed at a project's own folder.
const SOURCES: &[&str] = &[
    ".git",
    "CMakeLists.txt",
    "meson.build",
    "package.json",
    "pyproject.toml",
    "requirements.txt",
    "setup.py",
];

/// All that an environment of Python's has at its top. People also make one in the folder of their scripts.
const IN_A_VENV: &[&str] = &[
    ".gitignore",
    ".lock",
    "CACHEDIR.TAG",
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "man",
    "pyvenv.cfg",
    "share",
];

/// Common names, each with a path from the folder that shows which tool owns it.
const OWNED: &[(&str, &str)] = &[
    (".build", "../Package.swift"),
    ("Pods", "../Podfile.lock"),
    ("_build", "../dune-project"),
    ("_build", "../mix.exs"),
    ("build", "../build.gradle"),
    ("build", "../build.gradle.kts"),
    ("deps", "../mix.lock"),
    ("obj", "project.assets.json"),
    ("target", "../Cargo.toml"),
    ("target", "../build.sbt"),
    ("target", "../pom.xml"),
    ("vendor", "composer/installed.json"),
    ("vendor", "modules.txt"),
];

pub(super) fn is_mark(name: &OsStr) -> bool {
    MARKS.iter().any(|mark| name == *mark)
}

/// Whether a name inside a tool's folder is that of a cache.
pub(super) fn is_inner_cache(name: &OsStr) -> bool {
    CACHES.iter().chain(&[".cache", ".vite", ".vite-temp"]).any(|cache| name == *cache)
}

/// Why undo treats a folder as a whole, if it does. The folder need not exist yet, nor the mark that is
/// `coming` into it. One in which Git `tracks` a file holds work, whatever it looks like.
pub(super) fn kind(folder: &Path, coming: Option<&OsStr>, tracks: impl FnOnce() -> bool) -> Option<Gap> {
    let name = folder.file_name()?;
    if is_git(name) {
        return Some(Gap::Git);
    }
    let is_among = |names: &[&str]| names.iter().any(|it| name == *it);
    let has = |inner: &&str| match inner.strip_prefix("../") {
        Some(beside) => folder.with_file_name(beside).exists(),
        None => folder.join(inner).exists(),
    };
    let holds_more_than_a_venv = || {
        let mut names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        (coming.is_some_and(|it| it == "pyvenv.cfg") || has(&"pyvenv.cfg"))
            && names.any(|name| IN_A_VENV.iter().all(|it| name != *it))
    };
    let is_marked = || {
        (coming.is_some_and(is_mark) || MARKS.iter().any(has))
            && !SOURCES.iter().any(has)
            && !holds_more_than_a_venv()
    };
    let is_owned = || OWNED.iter().any(|(owned, sign)| name == *owned && has(sign));
    let kind = match () {
        () if is_among(CACHES) => Gap::Cache,
        () if is_among(BUILT) || is_owned() || is_marked() => Gap::Built,
        () => return None,
    };
    (!tracks()).then_some(kind)
}
