//! The demo's only route out of the stack's network: an HTTP proxy on a Unix socket. It connects only to the hosts and
//! ports of the URLs on its command line.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};

#[derive(Parser)]
struct Options {
    socket: PathBuf,
    urls: Vec<Url>,
}

fn host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let (listener, allowed) =
        (UnixListener::bind(options.socket)?, options.urls.iter().map(host_and_port).collect::<Arc<[_]>>());
    loop {
        let (client, allowed) = (listener.accept().await?.0, allowed.clone());
        tokio::spawn(async move { relay(client, &allowed).await.inspect_err(|error| println!("{error:#}")) });
    }
}

/// Relays one client's CONNECT tunnel or plain HTTP request, or answers 403 if the target is not allowed.
async fn relay(client: UnixStream, allowed: &[String]) -> anyhow::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        anyhow::ensure!(client.read_line(&mut head).await? > 0, "a request broke off");
    }
    let (target, is_tunnel) =
        (head.split(' ').nth(1).context("a request has no target")?, head.starts_with("CONNECT "));
    let wanted = if is_tunnel { target.to_owned() } else { host_and_port(&target.parse()?) };
    if !allowed.contains(&wanted) {
        client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n").await?;
        anyhow::bail!("refused {wanted}");
    }
    println!("connecting to {wanted}");
    let mut server = TcpStream::connect(&wanted).await?;
    if is_tunnel {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
