//! Fetching the peers and the model, once.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, workspace};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Each has an environment of its own: Ollama's runner crashes on llama.cpp's libraries.
const PACKAGES: [(&str, &str); 3] =
    [("llama", "llama.cpp=*=cpu*"), ("ollama", "ollama=*=cpu*"), ("hub", "huggingface_hub")];

pub fn cache() -> PathBuf {
    workspace().join("target/interop")
}

pub fn models(cache: &Path) -> Result {
    PACKAGES.iter().try_for_each(|(name, package)| conda(&cache.join(name), package))?;
    once(&cache.join("model"), MODEL, |folder| {
        let mut command = Command::new(cache.join("hub/bin/hf"));
        command.args(["download", MODEL, "--include", "*.json", "--include", "*.safetensors"]);
        command.arg("--local-dir").arg(folder);
        Ok(command)
    })
}

pub fn conda(folder: &Path, package: &str) -> Result {
    once(folder, package, |folder| {
        require("micromamba", "micromamba")?;
        let mut command = Command::new("micromamba");
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
        command.arg("--prefix").arg(folder).arg(package);
        Ok(command)
    })
}

/// Installs npm packages, each as `NAME@VERSION`, so that their programs are in `NAME/node_modules/.bin`
/// of the cache. They get a Node of their own, which is first on the rig's `PATH`.
pub fn npm(cache: &Path, name: &str, packages: &[&str]) -> Result {
    conda(&cache.join("node"), "nodejs=22")?;
    once(&cache.join(name), &packages.join(" "), |folder| {
        let mut command = Command::new(cache.join("node/bin/npm"));
        command.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]);
        command.arg(folder).args(packages).env("PATH", path(cache));
        Ok(command)
    })
}

/// `PATH`, with the installed programs first.
pub fn path(cache: &Path) -> OsString {
    let mut path = OsString::new();
    for folder in ["node/bin", "ollama/bin", "gh/bin", "git-lfs/bin", "ripgrep/bin"] {
        path.extend([cache.join(folder).into(), OsString::from(":")]);
    }
    path.extend(std::env::var_os("PATH"));
    path
}

pub fn require(program: &str, package: &str) -> Result {
    let path = std::env::var_os("PATH").unwrap_or_default();
    match std::env::split_paths(&path).any(|folder| folder.join(program).is_file()) {
        true => Ok(()),
        false => Err(format!("`{program}` is not on PATH. Install {package}, and try again").into()),
    }
}

/// Fills a folder, unless an earlier run finished that.
fn once(folder: &Path, what: &str, command: impl FnOnce(&Path) -> Result<Command>) -> Result {
    let receipt = folder.join(".installed");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == what) {
        return Ok(());
    }
    let mut command = command(folder)?;
    eprintln!("Installing {what} in {}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    if !command.stdout(std::io::stderr()).status()?.success() {
        return Err(format!("{what} could not be installed. Check the network, and try again").into());
    }
    Ok(fs::write(receipt, what)?)
}
