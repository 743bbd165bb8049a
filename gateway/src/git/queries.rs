//! Queries a forge about the objects that it has, using version 2 of git's fetch protocol.

use std::collections::HashSet;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gix_hash::{Kind, ObjectId};

use super::forge::{Forge, UPLOAD_PACK, unreachable};
use super::wire::packet::{self, FLUSH, Packet, chomp};
use crate::refusal::Refusal;

const MAX_ANSWER_BYTES: usize = 32 * 1024 * 1024;
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);

impl Forge {
    /// Returns those of `ids` that the forge acknowledges having.
    pub async fn known_objects(&self, ids: &[ObjectId]) -> Result<HashSet<ObjectId>, Refusal> {
        let Some(first) = ids.first() else { return Ok(HashSet::new()) };
        let lines = self
            .fetch(first.kind(), ["wait-for-done".into()].into_iter().chain(haves(ids)).collect())
            .await?;
        if lines.first().is_none_or(|line| chomp(line) != b"acknowledgments") {
            return Err(unreadable());
        }
        Ok(lines
            .iter()
            .filter_map(|line| ObjectId::from_hex(chomp(line).strip_prefix(b"ACK ")?).ok())
            .collect())
    }

    /// Fetches a pack of the commits that are reachable from `tip` but not from any of `others`.
    pub async fn history(&self, tip: ObjectId, others: &[ObjectId]) -> Result<Bytes, Refusal> {
        let ask = async |filter: Option<&str>| {
            let options = ["no-progress", "ofs-delta"].into_iter().chain(filter).map(str::to_owned);
            let arguments =
                options.chain([format!("want {tip}")]).chain(haves(others)).chain(["done".into()]).collect();
            let lines = self.fetch(tip.kind(), arguments).await?;
            lines.first().filter(|line| chomp(line) == b"packfile").ok_or_else(unreadable)?;
            Ok(lines.iter().filter_map(|line| line.strip_prefix(b"\x01")).collect::<Vec<_>>().concat().into())
        };
        // Only the commits are needed, but not every forge supports filters, so retry without one.
        match ask(Some("filter tree:0")).await {
            Err(_) => ask(None).await,
            pack => pack,
        }
    }

    /// Sends a `fetch` command, and returns the response's packet lines up to the first flush.
    async fn fetch(&self, hash: Kind, arguments: Vec<String>) -> Result<Vec<Bytes>, Refusal> {
        let mut body = Vec::new();
        packet::put(&mut body, &[b"command=fetch\n"]);
        if hash == Kind::Sha256 {
            packet::put(&mut body, &[b"object-format=sha256\n"]);
        }
        body.extend(b"0001");
        arguments.iter().for_each(|line| packet::put(&mut body, &[line.as_bytes(), b"\n"]));
        body.extend(FLUSH);
        let mut response = self
            .send(
                self.call(UPLOAD_PACK).header("git-protocol", "version=2").timeout(QUERY_TIMEOUT).body(body),
            )
            .await?;
        let (mut unread, mut lines, mut received) = (BytesMut::new(), Vec::new(), 0);
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            received += chunk.len();
            if received > MAX_ANSWER_BYTES {
                return Err(Refusal::bad_gateway("the forge's answer is past the limit of 32 MiB"));
            }
            unread.extend_from_slice(&chunk);
            while let Some(packet) = packet::take(&mut unread).map_err(|_| unreadable())? {
                match packet {
                    Packet::Data(line) => lines.push(line),
                    Packet::Flush => return Ok(lines),
                }
            }
        }
        Err(unreadable())
    }
}

fn haves(ids: &[ObjectId]) -> impl Iterator<Item = String> {
    ids.iter().map(|id| format!("have {id}"))
}

fn unreadable() -> Refusal {
    Refusal::bad_gateway("the forge lacks that commit, or does not speak version 2 of git's protocol")
}
