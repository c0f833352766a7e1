use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use redis_protocol::resp2::types::OwnedFrame;

use super::request::ProtocolError;
use super::*;

const LIMITS: RequestLimits = RequestLimits { bulk: 1 << 20, request: 1 << 21 };

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// Where frames end when `input` arrives `step` bytes at a time.
fn boundaries(input: &[u8], step: usize) -> Vec<usize> {
    let (mut scanner, mut ends, mut at) = (Scanner::default(), Vec::new(), 0);
    for mut piece in input.chunks(step) {
        while !piece.is_empty() {
            let scanned = scanner.scan(piece, 1);
            at += scanned.bytes;
            piece = &piece[scanned.bytes..];
            ends.extend((scanned.frames == 1).then_some(at));
        }
    }
    ends
}

type Args = Vec<Vec<u8>>;

/// The requests read when `input` arrives `step` bytes at a time, and the error that ended it.
fn requests(input: &[u8], step: usize) -> (Vec<Args>, Option<ProtocolError>) {
    let (mut parser, mut found, mut start) = (RequestParser::default(), Vec::new(), 0);
    for end in (step..input.len()).step_by(step).chain([input.len()]) {
        loop {
            start += match parser.parse(&input[start..end], LIMITS) {
                Ok(Parsed::Request(request)) => {
                    found.push(request.args().map(<[u8]>::to_vec).collect());
                    request.consumed
                }
                Ok(Parsed::Nothing(length)) => length,
                Ok(Parsed::Incomplete) => break,
                Err(error) => return (found, Some(error)),
            };
            parser.reset();
        }
    }
    (found, None)
}

fn resp2() -> impl Strategy<Value = OwnedFrame> {
    let leaf = prop_oneof![
        Just(OwnedFrame::Null),
        any::<i64>().prop_map(OwnedFrame::Integer),
        "[ -~]{0,9}".prop_map(OwnedFrame::Error),
        "[ -~]{0,9}".prop_map(|text| OwnedFrame::SimpleString(text.into_bytes())),
        "[$*>0-9\r\n]{0,120}".prop_map(|text| OwnedFrame::BulkString(text.into_bytes())),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| prop::collection::vec(inner, 0..5).prop_map(OwnedFrame::Array))
}

fn resp3() -> impl Strategy<Value = String> {
    let leaves = [
        "_\r\n",
        "#t\r\n",
        ",-1.5e3\r\n",
        "(123456789012345678901234567890\r\n",
        "=7\r\ntxt:a\r\n\r\n",
        "!1\r\nE\r\n",
        "*-1\r\n",
    ];
    let value =
        prop::sample::select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(4, 40, 5, |inner| {
            (prop::collection::vec(inner, 0..4), 0..4).prop_map(|(items, kind)| {
                match (kind, items.concat()) {
                    (0, all) => format!("~{}\r\n{all}", items.len()),
                    (1, all) => format!("*{}\r\n{all}", items.len()),
                    (2, all) => format!("%{}\r\n{all}{all}", items.len()),
                    (_, all) => format!("|{}\r\n{all}{all}:1\r\n", items.len()),
                }
            })
        });
    // A push is a frame of its own, never an element.
    (value, any::<bool>()).prop_map(|(value, push)| if push { format!(">1\r\n{value}") } else { value })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn resp2_frames_end_where_an_independent_encoder_ended_them(
        frames in prop::collection::vec(resp2(), 1..6), step in 1..40usize,
    ) {
        let (mut input, mut ends) = (Vec::new(), Vec::new());
        for frame in &frames {
            let mut buffer = vec![0; 1 << 16];
            let length = redis_protocol::resp2::encode::encode(&mut buffer, frame, false).unwrap();
            input.extend_from_slice(&buffer[..length]);
            ends.push(input.len());
        }
        prop_assert_eq!(boundaries(&input, step), ends);
    }

    #[test]
    fn resp3_frames_end_where_they_were_written(frames in prop::collection::vec(resp3(), 1..6), step in 1..40usize) {
        let ends: Vec<usize> = (1..=frames.len()).map(|count| frames[..count].concat().len()).collect();
        prop_assert_eq!(boundaries(frames.concat().as_bytes(), step), ends);
    }

    #[test]
    fn any_split_of_any_input_reads_alike(input in "([$*%|>+:\"' a-]|[0-9]{1,2}|\r\n|\r|\n|\\\\|\0){0,60}", step in 1..9usize) {
        let input = input.as_bytes();
        prop_assert_eq!(boundaries(input, step), boundaries(input, 1000));
        prop_assert_eq!(requests(input, step), requests(input, 1000));
    }

    #[test]
    fn requests_keep_their_arguments(
        commands in prop::collection::vec(prop::collection::vec(prop::collection::vec(any::<u8>(), 0..130), 1..12), 1..5),
        step in 1..50usize,
    ) {
        let mut input = Vec::new();
        for args in &commands {
            encode::command(&mut input, &args.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        prop_assert_eq!(requests(&input, step), (commands, None));
    }
}

#[test]
fn nesting_needs_no_stack() {
    let input = [b"*1\r\n".repeat(1_000_000), b":1\r\n".to_vec()].concat();
    assert_eq!(boundaries(&input, 16 * 1024), [input.len()]);
}

#[test]
fn a_run_of_replies_stops_before_a_push() {
    let scanned = Scanner::default().scan(b"+OK\r\n:1\r\n>1\r\n:2\r\n", 9);
    assert_eq!((scanned.bytes, scanned.frames), (9, 2));
}

#[test]
fn inline_quoting() {
    let (found, error) = requests(b"\r\nSET  a\"b c\\x41\\n\" 'it\\'s' \"\"\nGET \"a\"b\r\n", 3);
    assert_eq!(found, [[&b"SET"[..], b"ab cA\n", b"it's", b""]]);
    assert_eq!(error, Some(ProtocolError::UnbalancedQuotes));
}

#[test]
fn limits_refuse_on_the_declared_length() {
    assert_eq!(requests(b"*1\r\n$1048577\r\n", 99).1, Some(ProtocolError::InvalidLength));
    assert_eq!(requests(b"*2147483648\r\n", 99).1, Some(ProtocolError::InvalidCount));
    assert_eq!(requests(b"*2147483647\r\n$1048576\r\n", 99), (vec![], None));
    let two = [&b"*2\r\n$1048576\r\n"[..], &[b'x'; 1 << 20], b"\r\n$1048576\r\n"].concat();
    assert_eq!(requests(&two, 1 << 16).1, Some(ProtocolError::RequestTooBig));
}

#[test]
fn an_error_is_one_line() {
    assert_eq!(encode::error("ERR a\r\n+OK"), b"-ERR a  +OK\r\n");
    assert_eq!(
        ProtocolError::ExpectedBulk(0xff).reply(),
        b"-ERR Protocol error: expected '$', got '\xff'\r\n"
    );
}
