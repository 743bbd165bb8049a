//! Parses the commands at the start of a push. Forges parse leniently, in ways that could hide a command from the
//! gateway. So this parser is strict, and the forge receives commands that are re-encoded from the parsed values.

use std::collections::HashSet;

use bytes::BytesMut;
use gix_hash::{Kind, ObjectId};

use super::packet::{self, BadFraming, FLUSH, Packet, chomp, split_once};

pub const MAX_REFS: usize = 2000;
pub const MAX_COMMAND_BYTES: usize = 4 * 1024 * 1024;
const MAX_REF_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub old: ObjectId,
    pub new: ObjectId,
    /// The ref's full name, which is not always valid UTF-8.
    pub name: Vec<u8>,
}

/// The client's capabilities that the gateway understands. No others are forwarded to the forge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capabilities {
    pub report: bool,
    pub side_band: bool,
    pub quiet: bool,
    pub atomic: bool,
    pub object_format: Option<Kind>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commands {
    pub shallow: Vec<ObjectId>,
    pub list: Vec<Command>,
    pub capabilities: Capabilities,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadCommands {
    #[error(transparent)]
    Framing(#[from] BadFraming),
    #[error("one push may change at most {MAX_REFS} refs")]
    TooManyRefs,
    #[error("a push's commands may take at most 4 MiB, and a ref's name 1 KiB")]
    TooLong,
    #[error("a push must ask for report-status")]
    NoReport,
    #[error("signed pushes are not accepted")]
    Signed,
    #[error("push options are not accepted")]
    Options,
    #[error("the object format is neither sha1 nor sha256")]
    ObjectFormat,
    #[error("an object id is not lower-case hex of the object format's width")]
    ObjectId,
    #[error("a line is not of the form OLD NEW REF")]
    Line,
    #[error("one push may name a ref only once")]
    Duplicate,
    #[error("the push ended before its commands did")]
    Truncated,
}

#[derive(Default)]
pub struct CommandReader {
    /// The commands parsed so far. After an error, they are still enough to build a refusal that git can print.
    pub commands: Commands,
    names: HashSet<Vec<u8>>,
    bytes: usize,
}

impl CommandReader {
    /// Consumes whole packets from `buffer`. Returns true once the commands have ended, and `buffer` then holds the
    /// start of the pack.
    pub fn read(&mut self, buffer: &mut BytesMut) -> Result<bool, BadCommands> {
        while let Some(packet) = packet::take(buffer)? {
            let Packet::Data(line) = packet else { return Ok(true) };
            self.bytes += FLUSH.len() + line.len();
            if self.bytes > MAX_COMMAND_BYTES {
                return Err(BadCommands::TooLong);
            }
            self.line(chomp(&line))?;
        }
        Ok(false)
    }

    fn line(&mut self, line: &[u8]) -> Result<(), BadCommands> {
        let first = self.commands.list.is_empty();
        if let Some(id) = line.strip_prefix(b"shallow ").filter(|_| first) {
            self.commands.shallow.push(object_id(id)?);
            return Ok(());
        }
        let (text, capabilities) = split_once(line, 0).filter(|_| first).unwrap_or((line, b""));
        if first {
            self.read_capabilities(capabilities)?;
        }
        if text == b"push-cert" {
            return Err(BadCommands::Signed);
        }
        let command = command(text)?;
        let format = self.commands.capabilities.object_format.unwrap_or(Kind::Sha1);
        let shallow = if first { &self.commands.shallow[..] } else { &[] };
        if [command.old, command.new].iter().chain(shallow).any(|id| id.kind() != format) {
            Err(BadCommands::ObjectId)
        } else if self.commands.list.len() == MAX_REFS {
            Err(BadCommands::TooManyRefs)
        } else if !self.names.insert(command.name.clone()) {
            Err(BadCommands::Duplicate)
        } else {
            self.commands.list.push(command);
            Ok(())
        }
    }

    fn read_capabilities(&mut self, list: &[u8]) -> Result<(), BadCommands> {
        let wanted = &mut self.commands.capabilities;
        let mut unsupported = None;
        for capability in packet::capabilities(list) {
            match capability {
                // The gateway always writes a version 1 report, which is also a valid version 2 report.
                (b"report-status" | b"report-status-v2", _) => wanted.report = true,
                (b"side-band-64k", _) => wanted.side_band = true,
                (b"quiet", _) => wanted.quiet = true,
                (b"atomic", _) => wanted.atomic = true,
                (b"object-format", b"sha1") => wanted.object_format = Some(Kind::Sha1),
                (b"object-format", b"sha256") => wanted.object_format = Some(Kind::Sha256),
                (b"object-format", _) => unsupported = Some(BadCommands::ObjectFormat),
                (b"push-options", _) => unsupported = Some(BadCommands::Options),
                _ => {}
            }
        }
        unsupported.or((!wanted.report).then_some(BadCommands::NoReport)).map_or(Ok(()), Err)
    }
}

fn command(text: &[u8]) -> Result<Command, BadCommands> {
    let (old, rest) = split_once(text, b' ').ok_or(BadCommands::Line)?;
    let (new, name) = split_once(rest, b' ').ok_or(BadCommands::Line)?;
    if name.is_empty() || name.iter().any(|byte| matches!(byte, 0 | b' ' | b'\n')) {
        return Err(BadCommands::Line);
    }
    if name.len() > MAX_REF_BYTES {
        return Err(BadCommands::TooLong);
    }
    Ok(Command { old: object_id(old)?, new: object_id(new)?, name: name.to_vec() })
}

fn object_id(hex: &[u8]) -> Result<ObjectId, BadCommands> {
    ObjectId::from_hex(hex)
        .ok()
        .filter(|_| !hex.iter().any(u8::is_ascii_uppercase))
        .ok_or(BadCommands::ObjectId)
}

impl Commands {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for id in &self.shallow {
            packet::put(&mut out, &[format!("shallow {id}\n").as_bytes()]);
        }
        let mut capabilities = self.capabilities.encode();
        for Command { old, new, name } in &self.list {
            let first_only = std::mem::take(&mut capabilities);
            packet::put(&mut out, &[format!("{old} {new} ").as_bytes(), name, first_only.as_bytes()]);
        }
        out.extend(FLUSH);
        out
    }
}

impl Capabilities {
    fn encode(&self) -> String {
        let optional = [
            (self.side_band, " side-band-64k"),
            (self.quiet, " quiet"),
            (self.atomic, " atomic"),
            (self.object_format == Some(Kind::Sha1), " object-format=sha1"),
            (self.object_format == Some(Kind::Sha256), " object-format=sha256"),
        ];
        let wanted = optional.into_iter().filter_map(|(wanted, word)| wanted.then_some(word));
        std::iter::once("\0 report-status").chain(wanted).collect()
    }
}
