//! Queries a forge about the objects that it has, using version 2 of git's fetch protocol.

use std::collections::HashSet;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use gix_hash::{Kind, ObjectId};

use super::forge::{Forge, UPLOAD_PACK, unreachable};
use super::wire::packet::{self, FLUSH, Packet, chomp};
use crate::refusal::Refusal;

const DELIMITER: &[u8] = b"0001";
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

    /// Fetches a pack of the commits that are reachable from `tips` but not from any of `others`.
    pub async fn history(&self, tips: &[ObjectId], others: &[ObjectId]) -> Result<Bytes, Refusal> {
        self.pack(tips, haves(others).collect(), Some("filter tree:0")).await
    }

    /// Fetches a pack of the commits' trees, without their history.
    pub async fn trees(&self, commits: &[ObjectId]) -> Result<Bytes, Refusal> {
        self.pack(commits, vec!["deepen 1".into()], Some("filter blob:none")).await
    }

    /// Fetches a pack of just these commits and trees, without what they refer to.
    pub async fn only(&self, ids: &[ObjectId]) -> Result<Bytes, Refusal> {
        self.pack(ids, vec!["deepen 1".into()], Some("filter tree:0")).await
    }

    pub async fn blobs(&self, ids: &[ObjectId]) -> Result<Bytes, Refusal> {
        self.pack(ids, Vec::new(), None).await
    }

    /// `filter` only makes the pack smaller. Not every forge supports filters, so a failure is retried without it.
    async fn pack(
        &self,
        wanted: &[ObjectId],
        arguments: Vec<String>,
        filter: Option<&str>,
    ) -> Result<Bytes, Refusal> {
        let hash = wanted.first().ok_or_else(unreadable)?.kind();
        let ask = async |filter: Option<&str>| {
            let options = ["no-progress", "ofs-delta"].into_iter().chain(filter).map(str::to_owned);
            let wants = wanted.iter().map(|id| format!("want {id}"));
            let arguments = options.chain(wants).chain(arguments.clone()).chain(["done".into()]).collect();
            let lines = self.fetch(hash, arguments).await?;
            let start = lines.iter().position(|line| chomp(line) == b"packfile").ok_or_else(unreadable)?;
            Ok(lines[start..]
                .iter()
                .filter_map(|line| line.strip_prefix(b"\x01"))
                .collect::<Vec<_>>()
                .concat()
                .into())
        };
        match ask(filter).await {
            Err(_) if filter.is_some() => ask(None).await,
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
        body.extend(DELIMITER);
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
            loop {
                // This packet separates the sections of a response. A push never has one, so the parser refuses it.
                if unread.starts_with(DELIMITER) {
                    unread.advance(DELIMITER.len());
                }
                match packet::take(&mut unread).map_err(|_| unreadable())? {
                    Some(Packet::Data(line)) => lines.push(line),
                    Some(Packet::Flush) => return Ok(lines),
                    None => break,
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
