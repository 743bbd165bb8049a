//! Invariants of the parsers that must hold for any input. The property tests and the fuzzers share these checks.

use bytes::BytesMut;
use gix_hash::{Kind, ObjectId};

use super::commands::{BadCommands, Command, CommandReader, Commands};
use super::report::{RefStatus, Report, ReportReader};

/// Parses `input` in chunks. Returns the commands, and either the bytes that follow them or the parse error.
pub fn read_commands(input: &[u8], chunk_size: usize) -> (Commands, Result<Vec<u8>, BadCommands>) {
    let (mut reader, mut buffer) = (CommandReader::default(), BytesMut::new());
    let mut chunks = input.chunks(chunk_size);
    let rest = loop {
        match (reader.read(&mut buffer), chunks.next()) {
            (Ok(true), next) => {
                break Ok(buffer.iter().chain(next.into_iter().chain(chunks).flatten()).copied().collect());
            }
            (Ok(false), Some(chunk)) => buffer.extend_from_slice(chunk),
            (Ok(false), None) => break Err(BadCommands::Truncated),
            (Err(error), _) => break Err(error),
        }
    };
    (reader.commands, rest)
}

/// Parses `input` in chunks. Returns the report, and whether its framing was valid.
pub fn read_report(asked: &[Command], side_band: bool, input: &[u8], chunk_size: usize) -> (Report, bool) {
    let mut reader = ReportReader::new(asked, side_band);
    let is_well_framed = input.chunks(chunk_size).all(|chunk| reader.read(chunk).is_ok());
    (reader.report, is_well_framed)
}

pub fn creations_of(names: &[&str]) -> Vec<Command> {
    let (old, new) = (ObjectId::null(Kind::Sha1), ObjectId::empty_tree(Kind::Sha1));
    names.iter().map(|name| Command { old, new, name: name.as_bytes().to_vec() }).collect()
}

pub fn check_commands(input: &[u8]) {
    let (commands, rest) = read_commands(input, usize::MAX);
    assert_eq!(
        read_commands(input, 1 + input.len() % 7),
        (commands.clone(), rest.clone()),
        "chunking matters"
    );
    if rest.is_ok() && !commands.list.is_empty() {
        assert!(commands.capabilities.report, "a push passed that asks for no report");
        let forwarded = read_commands(&commands.encode(), usize::MAX);
        assert_eq!(forwarded, (commands.clone(), Ok(Vec::new())), "the forge would read something else");
    }
    let refusal = Report::refusing(&commands.list, std::iter::repeat("no".into()));
    let side_band = commands.capabilities.side_band;
    let told = read_report(&commands.list, side_band, &refusal.encode(&commands.list, side_band), usize::MAX);
    assert_eq!(told, (refusal, true), "git would not read the refusal");
}

pub fn check_report(input: &[u8]) {
    let asked = creations_of(&["a", "refs/heads/b"]);
    for side_band in [false, true] {
        let (report, is_well_framed) = read_report(&asked, side_band, input, usize::MAX);
        assert_eq!(
            read_report(&asked, side_band, input, 1 + input.len() % 7),
            (report.clone(), is_well_framed),
            "chunking matters"
        );
        assert!(report.refs.keys().all(|name| asked.iter().any(|command| command.name == *name)));

        let (told, is_well_framed) =
            read_report(&asked, side_band, &report.encode(&asked, side_band), usize::MAX);
        assert!(is_well_framed && told.refs.len() == asked.len(), "git would miss a ref");
        for Command { name, .. } in &asked {
            let accepted = |report: &Report| report.refs.get(name) == Some(&RefStatus::Accepted);
            assert_eq!(accepted(&told), accepted(&report), "git would be told something else");
        }
    }
}
