//! Assembling a model's reply from its bytes.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tenon_models::fuzz::stream(input));
