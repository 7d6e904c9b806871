//! Lets builds work whose dependencies, interpreter or output folder lie outside the project.
//!
//! Files in and above the project may be a stranger's, so nothing is opened only because they name it.

use std::path::{Component, Path, PathBuf};
use std::{env, io};

use super::inputs::Inputs;
use super::paths::Plan;
use super::toolchains::OUTPUT_VARIABLES;
use crate::Access;
use crate::credentials::holds_credential;
use crate::files::{existing, read};

const LARGEST_FILE: u64 = 1 << 20;
const ENVIRONMENTS: &[&str] = &[".env", ".venv", "env", "venv"];
const CARGO_SETTINGS: [&str; 2] = ["config", "config.toml"];

pub fn add(plan: &mut Plan, inputs: &Inputs, home: Option<&Path>) -> io::Result<()> {
    let folders = &inputs.policy.folders;
    let Some(root) = folders.first() else { return Ok(()) };
    for above in folders.iter().flat_map(|folder| folder.ancestors()) {
        show_unlinked(plan, &above.join("node_modules"));
        ENVIRONMENTS.iter().for_each(|name| show_interpreter(plan, &above.join(name)));
        // Cargo stops at a settings file that it can see and cannot read.
        for settings in CARGO_SETTINGS.map(|name| above.join(".cargo").join(name)) {
            if text(&settings).is_some_and(|text| !text.lines().any(holds_credential)) {
                show_unlinked(plan, &settings);
            }
        }
    }
    env::var_os("VIRTUAL_ENV").iter().for_each(|folder| show_interpreter(plan, folder.as_ref()));

    let cargo = Cargo::of(root, home);
    let workspace = cargo_workspace(root);
    workspace.iter().for_each(|top| show_unlinked(plan, &top.join("Cargo.lock")));
    // Its server either cannot be reached, or would run the compiler outside the sandbox.
    let wrapper = ["RUSTC_WRAPPER", "CARGO_BUILD_RUSTC_WRAPPER"].into_iter().find_map(env::var_os);
    if wrapper
        .map(PathBuf::from)
        .or_else(|| cargo.path("rustc-wrapper"))
        .is_some_and(|path| path.ends_with("sccache"))
    {
        plan.env.push(("RUSTC_WRAPPER", "".into()));
    }
    for &variable in OUTPUT_VARIABLES {
        let given = |name| env::var_os(name).map(|value| root.join(value));
        let output = given(variable).or_else(|| match variable {
            "CARGO_TARGET_DIR" => given("CARGO_BUILD_TARGET_DIR")
                .or_else(|| cargo.path("target-dir"))
                .or_else(|| workspace.map(|top| top.join("target"))),
            "CARGO_BUILD_BUILD_DIR" => cargo.path("build-dir"),
            _ => None,
        });
        let is_closed = |path: &PathBuf| !plan.is_in_project(path) && plan.access(path) != Access::Write;
        if output.map(|path| real(&path)).as_ref().is_some_and(is_closed) {
            plan.env.push((variable, inputs.scratch.folder(Path::new("cache").join(variable))?.into()));
        }
    }
    Ok(())
}

fn show_unlinked(plan: &mut Plan, path: &Path) {
    if existing(path).is_some_and(|real| real == path) {
        plan.show(path);
    }
}

/// Shows the Python that a virtual environment was made from, if that is a Python.
fn show_interpreter(plan: &mut Plan, environment: &Path) {
    let Some(settings) = text(&environment.join("pyvenv.cfg")) else { return };
    let Some(programs) = value(&settings, "home").map(Path::new) else { return };
    let pythons = |folder: &Path| {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let names = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
        names.map(|entry| entry.path())
    };
    if plan.access(&real(programs)) >= Access::Read {
        return;
    }
    for program in pythons(programs) {
        let Ok(file) = program.canonicalize() else { continue };
        let Some(top) = file.parent().filter(|above| above.ends_with("bin")).and_then(Path::parent) else {
            continue;
        };
        let is_python = file.is_file() && pythons(&top.join("bin")).any(|other| other == file);
        if is_python && pythons(&top.join("lib")).any(|library| library.join("os.py").is_file()) {
            plan.show(&program);
            ["include", "lib"].iter().for_each(|name| show_unlinked(plan, &top.join(name)));
        }
    }
}

/// The top of the Cargo workspace that a package belongs to.
fn cargo_workspace(package: &Path) -> Option<&Path> {
    let manifest = |folder: &Path| text(&folder.join("Cargo.toml"));
    let is_top = |text: String| text.lines().any(|line| line.trim_start().starts_with("[workspace"));
    package.ancestors().find(|above| manifest(above).is_some_and(is_top))
}

/// Cargo's settings files, the deciding one first, each with the folder that its paths start from.
struct Cargo(Vec<(PathBuf, String)>);

impl Cargo {
    fn of(root: &Path, home: Option<&Path>) -> Self {
        let own = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(home?.join(".cargo")));
        let folders = root.ancestors().map(|above| above.join(".cargo")).chain(own);
        let files = folders.flat_map(|folder| CARGO_SETTINGS.map(|name| folder.join(name)));
        let load = |file: PathBuf| Some((file.parent()?.parent()?.into(), text(&existing(&file)?)?));
        Self(files.filter_map(load).collect())
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.0.iter().find_map(|(base, text)| {
            let given = value(text, key)?.split(['"', '\'']).nth(1)?;
            // A template such as `{cargo-cache-home}/build` is taken to lead outside.
            let given = given.strip_prefix("{workspace-root}/").unwrap_or(given);
            Some(if given.starts_with('{') { Path::new("/").join(given) } else { base.join(given) })
        })
    }
}

/// What follows the first `key =` or `table.key =`.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .filter_map(|line| line.split_once('='));
    pairs.find(|(name, _)| name.trim().rsplit('.').next() == Some(key)).map(|(_, value)| value.trim())
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read(path, LARGEST_FILE)?).into())
}

/// Without `..`, and without links as far as it exists.
fn real(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, part| {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        real.canonicalize().unwrap_or(real)
    })
}
