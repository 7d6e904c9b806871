//! Tenon as a server on standard input and output.

pub mod engine;
