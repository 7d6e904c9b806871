//! A proxy that poses as the vendors' token servers, whose addresses their programs do not let one change.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::Result;

const HOSTS: [&str; 3] = ["platform.claude.com", "api.anthropic.com", "auth.x.ai"];

/// Passes every request on to `server`. Gives its URL, and the PEM of the CA that vouches for it.
pub fn start(server: SocketAddr) -> Result<(String, String)> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Interop");
    let (authority, key) =
        (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
    let chain = vec![CertificateParams::new(HOSTS.map(String::from))?.signed_by(&key, &authority)?.into()];
    let key = PrivateKeyDer::try_from(key.serialize_der())?;
    #[expect(deprecated, reason = "ring is the one provider that is built")]
    let config = Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let config = config.clone();
            thread::spawn(move || tunnel(client, config, server));
        }
    });
    Ok((url, authority.pem()))
}

fn tunnel(mut client: TcpStream, config: Arc<ServerConfig>, server: SocketAddr) -> io::Result<()> {
    read_request(&client)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut client = StreamOwned::new(ServerConnection::new(config).map_err(io::Error::other)?, client);
    let request = read_request(&mut client)?;
    let mut server = TcpStream::connect(server)?;
    server.write_all(&request)?;
    io::copy(&mut server, &mut client)?;
    client.conn.send_close_notify();
    client.flush()
}

fn read_request(stream: impl Read) -> io::Result<Vec<u8>> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > "\r\n".len() {}
    let length =
        head.to_lowercase().lines().find_map(|it| it.strip_prefix("content-length:")?.trim().parse().ok());
    let mut request = head.into_bytes();
    stream.take(length.unwrap_or(0)).read_to_end(&mut request).map(|_| request)
}
