//! The archive for users: the binary, completions, man pages, the manual and the licences.

use std::fs;
use std::process::Command;

use crate::{Result, build_tenon, workspace};

/// A shell, and the name under which it looks for the script.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "tenon.bash"), ("zsh", "_tenon"), ("fish", "tenon.fish")];
const TEXTS: [&str; 6] =
    ["README.md", "ARCHITECTURE.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"];

pub fn run(_: &[String]) -> Result {
    let name =
        format!("tenon-{}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH, std::env::consts::OS);
    let (stage, out) = (tempfile::tempdir()?, workspace().join("target/dist"));
    let (top, archive) = (stage.path().join(&name), format!("{name}.tar.gz"));
    [&top.join("completions"), &out].into_iter().try_for_each(fs::create_dir_all)?;
    let tenon = top.join("tenon");
    fs::copy(build_tenon("release")?, &tenon)?;
    for (shell, file) in COMPLETIONS {
        fs::write(
            top.join("completions").join(file),
            output(Command::new(&tenon).args(["completions", shell]))?,
        )?;
    }
    output(Command::new(&tenon).arg("man").arg(top.join("man/man1")))?;
    output(Command::new("cp").arg("-R").args(TEXTS).arg(&top).current_dir(workspace()))?;
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--gzip",
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mode=u+rw,go=rX",
    ]);
    output(tar.arg("--file").arg(out.join(&archive)).arg(&name).current_dir(stage.path()))?;
    let sum = output(Command::new("sha256sum").arg(&archive).current_dir(&out))?;
    fs::write(out.join(format!("{archive}.sha256")), sum)?;
    println!("{}", out.join(archive).display());
    Ok(())
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let ended = command.stderr(std::process::Stdio::inherit()).output()?;
    if ended.status.success() { Ok(ended.stdout) } else { Err(format!("{command:?} failed").into()) }
}
