//! Has the linker put the functions of a usual run side by side. The kernel maps a program in pieces of
//! 64 KiB, so scattered they would cost most of a run's memory. `cargo xtask order` writes the list.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=hot.ld");
    // Not every linker reads scripts, so one that the user has chosen is left alone.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_usual_linker = var("RUSTC_LINKER").is_err() && !flags.contains("link");
    let is = |name, value| var(name).is_ok_and(|it| it == value);
    if let Ok(folder) = var("CARGO_MANIFEST_DIR")
        && is("PROFILE", "release")
        && is("TARGET", "x86_64-unknown-linux-gnu")
        && has_usual_linker
    {
        println!("cargo::rustc-link-arg-bins=-T{folder}/hot.ld");
        // As `-static-libgcc`: one library fewer to load at each launch.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        // Packed, the relocations are a fiftieth of the size to read at each launch.
        if var("HOST") == var("TARGET") && glibc().is_some_and(|version| version >= (2, 36)) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
}

/// This machine's version.
fn glibc() -> Option<(u32, u32)> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&said).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
