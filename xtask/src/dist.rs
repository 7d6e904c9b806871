//! The archive for users: the binary, completions, man pages, the manual and the licences.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::bench::order;
use crate::{Result, build_tenon, compile_tenon, workspace};

/// A shell, and the name under which it looks for the script.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "tenon.bash"), ("zsh", "_tenon"), ("fish", "tenon.fish")];
const TEXTS: [&str; 7] =
    ["README.md", "ARCHITECTURE.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "NOTICE", "docs"];

pub fn run(_: &[String]) -> Result {
    let name =
        format!("tenon-{}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH, std::env::consts::OS);
    let (stage, out) = (tempfile::tempdir()?, workspace().join("target/dist"));
    let (top, archive) = (stage.path().join(&name), format!("{name}.tar.gz"));
    [&top.join("completions"), &out].into_iter().try_for_each(fs::create_dir_all)?;
    let tenon = top.join("tenon");
    fs::copy(build(&out)?, &tenon)?;
    fs::copy(&tenon, out.join("tenon"))?;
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

/// On Linux for x86-64 it builds twice: to learn what a usual run calls, and with that side by side.
fn build(out: &Path) -> Result<PathBuf> {
    let can_order = cfg!(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"));
    if !can_order || std::env::var_os("TENON_BIN").is_some() {
        return build_tenon("release");
    }
    output(Command::new("valgrind").arg("--version"))
        .map_err(|_| "install Valgrind, which traces a usual run")?;
    let script = out.join("order.ld");
    fs::write(&script, order::script_for(&compile_tenon("release", &["-Cstrip=none".into()])?)?)?;
    // As `-static-libgcc`: one library fewer to load at each launch.
    let mut flags = vec![format!("-Clink-arg=-T{}", script.display()), "-lstatic:-bundle=gcc_eh".into()];
    // Packed, the relocations are a fiftieth of the size to read at each launch.
    flags.extend(
        glibc().is_some_and(|it| it >= (2, 36)).then(|| "-Clink-arg=-Wl,-z,pack-relative-relocs".into()),
    );
    compile_tenon("release", &flags)
}

/// This machine's version.
fn glibc() -> Option<(u32, u32)> {
    let said = output(Command::new("getconf").arg("GNU_LIBC_VERSION")).ok()?;
    let mut numbers = str::from_utf8(&said).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let ended = command.stderr(std::process::Stdio::inherit()).output()?;
    if ended.status.success() { Ok(ended.stdout) } else { Err(format!("{command:?} failed").into()) }
}
