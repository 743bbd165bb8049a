use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::advertisement::{RefReader, narrow_capabilities};
use super::commands::{BadCommands, MAX_REFS};
use super::properties::*;
use super::report::{KEEP_ALIVE, RefStatus, ReportReader};

const ZERO: &str = "0000000000000000000000000000000000000000";
const ID: &str = "abcdef0123456789abcdef0123456789abcdef01";

fn packet(payload: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{:04x}", payload.as_ref().len() + 4).as_bytes(), payload.as_ref()].concat()
}

fn section<T: AsRef<[u8]>>(lines: impl IntoIterator<Item = T>) -> Vec<u8> {
    lines.into_iter().flat_map(packet).chain(*b"0000").collect()
}

fn create(rest: &str) -> String {
    format!("{ZERO} {ID} refs/heads/{rest}")
}

#[test]
fn what_is_forwarded_is_rebuilt_and_the_pack_is_found_by_framing() {
    let sent = [
        format!("shallow {ID}\n"),
        create("PACK\0 report-status-v2 side-band-64k agent=git/2 new=1"),
        create("b\n"),
    ];
    let (commands, rest) = read_commands(&[section(sent), b"PACK...".to_vec()].concat(), 5);
    assert_eq!(rest.unwrap(), b"PACK...");
    let forwarded = [format!("shallow {ID}\n"), create("PACK\0 report-status side-band-64k"), create("b")];
    assert_eq!(commands.encode(), section(forwarded));
}

#[test]
fn each_leniency_of_a_forge_is_refused() {
    let first = create("a\0report-status");
    let many = (0..MAX_REFS).map(|number| create(&number.to_string()));
    for (input, error) in [
        (section([create("a")]), BadCommands::NoReport),
        (section([&first, &create("a")]), BadCommands::Duplicate),
        (section([&first, &create("b\0atomic")]), BadCommands::Line),
        (section([&first, &format!("shallow {ID}")]), BadCommands::Line),
        (section(["push-cert\0report-status", &create("a")]), BadCommands::Signed),
        (section([create("a\0report-status push-options=1")]), BadCommands::Options),
        (section([first.replace("abcdef", "ABCDEF")]), BadCommands::ObjectId),
        (section([create("a\0report-status object-format=sha256")]), BadCommands::ObjectId),
        (section([create("a\0report-status object-format=md5")]), BadCommands::ObjectFormat),
        (section([create(&format!("{}\0report-status", "a".repeat(1024)))]), BadCommands::TooLong),
        (section(vec![format!("shallow {ID}"); 90_000]), BadCommands::TooLong),
        (section([first.clone()].into_iter().chain(many)), BadCommands::TooManyRefs),
        ([packet(&first), b"0001".to_vec()].concat(), BadCommands::Framing(super::packet::BadFraming)),
        (packet(&first), BadCommands::Truncated),
    ] {
        assert_eq!(read_commands(&input, 4096).1, Err(error));
    }
}

#[test]
fn a_report_is_joined_across_packets_and_messages_pass_at_once() {
    let lines = section(["unpack ok\n", "ok a\n", "ng b hook declined\n", "ng a late\n", "ok unasked\n"]);
    let mut reader = ReportReader::new(&creations_of(&["a", "b", "c"]), true);
    assert_eq!(reader.read(b"0005\x010004").unwrap(), [KEEP_ALIVE, KEEP_ALIVE].concat());
    assert_eq!(reader.read(&packet("\x03fatal")).unwrap(), packet("\x02fatal"));
    for piece in lines.chunks(3) {
        assert!(reader.read(&packet([b"\x01", piece].concat())).unwrap().is_empty());
    }
    let expected =
        [(b"a".to_vec(), RefStatus::Accepted), (b"b".to_vec(), RefStatus::Rejected("hook declined".into()))];
    assert_eq!(reader.report.refs, expected.into());
}

#[test]
fn an_unreadable_report_decides_nothing() {
    let (report, is_well_framed) = read_report(&creations_of(&["a"]), true, b"<html>Bad Gateway", 4);
    assert!(!is_well_framed && report.refs.is_empty());
}

#[test]
fn an_advertisement_loses_its_dangerous_capabilities_and_keeps_its_refs() {
    let service = section(["# service=git-receive-pack\n"]);
    let first = format!(
        "{ID} refs/heads/a\0report-status report-status-v2 push-cert=1 push-options object-format=sha1\n"
    );
    let input = [service.clone(), section([first, format!("{ID} refs/heads/b\n")])].concat();
    let (mut unread, mut head) = (BytesMut::from(&input[..]), Vec::new());
    assert!(narrow_capabilities(&mut unread, &mut head).unwrap());
    assert_eq!(
        head,
        [service, packet(format!("{ID} refs/heads/a\0report-status object-format=sha1 no-thin"))].concat()
    );

    let (mut reader, mut names) = (RefReader::default(), Vec::new());
    let (most, last) = input.split_at(input.len() - 1);
    assert!(!reader.read(most, |name, _| names.push(name.to_vec())).unwrap());
    assert!(reader.read(last, |_, _| panic!("no ref is left")).unwrap());
    assert_eq!(names, [b"refs/heads/a", b"refs/heads/b"]);
}

#[test]
fn the_fuzzers_fixtures_pass() {
    for (name, check) in [("commands", check_commands as fn(&[u8])), ("report", check_report)] {
        let fixtures = std::fs::read_to_string(format!("fuzz/fixtures/{name}.hex")).unwrap();
        assert!(!fixtures.is_empty());
        fixtures.lines().for_each(|line| check(&hex::decode(line).unwrap()));
    }
}

/// Overwrites up to two bytes of a valid input. Nearly valid input reaches more of a parser than random bytes do.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (valid, prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3)).prop_map(
        |(mut bytes, damage)| {
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            bytes
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_commands(input in damaged((
        "(shallow [0a]{40}\n?)?",
        "[0a]{40} [0a]{40} refs/[a-c/]{1,3}\0( report-status| side-band-64k| atomic| object-format=sha1| x=y){0,6}",
        prop::collection::vec("[0a]{40} [0a]{40} refs/[a-c/é\r]{1,3}\n?", 0..4),
    ).prop_map(|(shallow, first, rest)| section([shallow, first].into_iter().chain(rest).filter(|line| !line.is_empty()))))) {
        check_commands(&input);
    }

    #[test]
    fn any_report(input in damaged((
        prop::collection::vec("(unpack|ok|ng|option) (ok|a|refs/heads/b|c)( .{0,5})?\n?", 0..5),
        0..9usize,
    ).prop_map(|(lines, split)| match split {
        0 => section(lines),
        _ => section(section(lines).chunks(split).map(|piece| [b"\x01", piece].concat())),
    }))) {
        check_report(&input);
    }
}
