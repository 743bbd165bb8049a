//! A loopback relay for Claude Code's model requests, which can hold back the answers. A CLI runs no tool until it has
//! an answer, so it can be given its prompt before the checkout is known to be up to date.

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use url::Url;

use super::loopback;

const BUFFER_BYTES: usize = 16 * 1024;

pub struct AnswerGate {
    /// The address that stands in for the gateway's.
    pub url: Url,
    is_open: watch::Sender<bool>,
}

impl AnswerGate {
    /// Starts the relay, with the gate open. `gateway` is an address that takes plain HTTP.
    pub async fn start(gateway: &Url) -> anyhow::Result<Self> {
        let address = loopback::address_of(gateway).context("the gateway has no host")?;
        let (is_open, gate) = watch::channel(true);
        let url = loopback::serve(move |cli| relay(cli, address.clone(), gate.clone())).await?;
        Ok(Self { url, is_open })
    }

    pub fn close(&self) {
        self.is_open.send_replace(false);
    }

    pub fn open(&self) {
        self.is_open.send_replace(true);
    }
}

async fn relay(
    mut cli: TcpStream,
    address: (String, u16),
    mut gate: watch::Receiver<bool>,
) -> anyhow::Result<()> {
    let mut gateway = loopback::connect(&cli, &address).await?;
    let ((mut from_cli, mut to_cli), (mut from_gateway, mut to_gateway)) = (cli.split(), gateway.split());
    let answers = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = from_gateway.read(&mut buffer).await? {
            gate.wait_for(|is_open| *is_open).await?;
            to_cli.write_all(&buffer[..length]).await?;
        }
        anyhow::Ok(())
    };
    let requests = async {
        // The gateway may refuse a request before it has read all of it, and that answer must still arrive.
        tokio::io::copy(&mut from_cli, &mut to_gateway).await.ok();
        tokio::io::copy(&mut from_cli, &mut tokio::io::sink()).await.ok();
    };
    // Ending with the CLI's side tells the gateway at once that no one waits for the answer.
    tokio::select! {
        _ = answers => {}
        () = requests => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::net::TcpListener;
    use tokio::time::timeout;

    use super::*;

    /// Returns a gate, and the CLI's and the gateway's ends of a connection through it.
    async fn connected() -> (AnswerGate, TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let gate = AnswerGate::start(&url).await.unwrap();
        let cli = TcpStream::connect(loopback::address_of(&gate.url).unwrap()).await.unwrap();
        (gate, cli, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_closed_gate_lets_a_request_through_and_keeps_its_answer_until_it_opens() {
        let (gate, mut cli, mut gateway) = connected().await;
        gate.close();
        cli.write_u8(1).await.unwrap();
        assert_eq!(gateway.read_u8().await.unwrap(), 1);
        gateway.write_all(b"answer").await.unwrap();
        drop(gateway);
        assert!(timeout(Duration::from_millis(200), cli.read_u8()).await.is_err());

        gate.open();
        let mut answer = String::new();
        cli.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, "answer");
    }

    #[tokio::test]
    async fn the_gateway_learns_at_once_that_the_cli_is_gone_while_its_answer_is_held() {
        let (gate, cli, mut gateway) = connected().await;
        gate.close();
        gateway.write_all(b"answer").await.unwrap();
        drop(cli);
        assert!(timeout(Duration::from_secs(5), gateway.read_u8()).await.unwrap().is_err());
    }
}
