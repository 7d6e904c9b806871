//! Has the linker put the functions of a usual run side by side. The kernel maps a program in pieces of
//! 64 KiB, so scattered they would cost most of a run's memory. `cargo xtask order` writes the list.

use std::env::var;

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
    }
}
