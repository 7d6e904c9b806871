//! The throw-away world, and what only these tests add to it.

use std::fs;

pub use tenon_testkit::world::*;

pub const PIXEL: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

/// An endpoint that refuses connections for as long as its port is held.
pub fn closed_endpoint() -> (tokio::net::TcpSocket, String) {
    let port = tokio::net::TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}/v1/chat/completions", port.local_addr().unwrap());
    (port, endpoint)
}

/// Asserts that a text holds each of the parts.
#[track_caller]
pub fn holds(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is missing from: {text}"));
}

#[track_caller]
pub fn lacks(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| {
        assert!(!text.contains(part), "{part:?} is in: {}", tenon_types::text::head(&text, 2000))
    });
}

/// Whether any process has the marker in its command line.
pub fn is_running(marker: &str) -> bool {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(marker))
}
