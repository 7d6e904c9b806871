//! Taking a command line apart for its approval.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tenon_host::fuzz::shell(input));
