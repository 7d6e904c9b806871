//! The host's tools, on real files.

#![cfg(test)]

mod files;
