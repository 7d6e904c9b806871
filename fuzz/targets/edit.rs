//! The matching of `Edit`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tenon_host::fuzz::edit(input));
