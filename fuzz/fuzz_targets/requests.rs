//! The request parser reads the same however a stream is cut, and what it forwards means what it read.
#![no_main]

use herdgate_fuzz::resp::{Parsed, RequestLimits, RequestParser, encode};

/// Small enough for the fuzzer to pass them.
const LIMITS: RequestLimits = RequestLimits { bulk: 150, request: 400 };

#[derive(Debug, PartialEq)]
enum Event {
    Request { args: Vec<Vec<u8>>, forwarded: Vec<u8>, regular: bool, end: usize },
    Error(Vec<u8>),
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((stream, cuts)) = herdgate_fuzz::cut(input) else { return };
    let events = read(stream, &[stream.len()]);
    assert_eq!(read(stream, &cuts), events);

    for event in events {
        match event {
            Event::Request { args, forwarded, regular, .. } => {
                let mut canonical = Vec::new();
                encode::command(&mut canonical, &args.iter().map(Vec::as_slice).collect::<Vec<_>>());
                // Only the bytes of a terminator may differ, and then the request is marked.
                assert_eq!(forwarded.len(), canonical.len());
                assert_eq!(forwarded == canonical, regular);
            }
            Event::Error(reply) => {
                assert_eq!(reply.iter().position(|byte| b"\r\n".contains(byte)), Some(reply.len() - 2));
            }
        }
    }
});

fn read(stream: &[u8], cuts: &[usize]) -> Vec<Event> {
    let (mut parser, mut events, mut start) = (RequestParser::default(), Vec::new(), 0);
    for &cut in cuts {
        loop {
            start += match parser.parse(&stream[start..cut], LIMITS) {
                Ok(Parsed::Request(request)) => {
                    events.push(Event::Request {
                        args: request.args().map(<[u8]>::to_vec).collect(),
                        forwarded: request.bytes.to_vec(),
                        regular: request.regular,
                        end: start + request.consumed,
                    });
                    request.consumed
                }
                Ok(Parsed::Nothing(length)) => length,
                Ok(Parsed::Incomplete) => break,
                Err(error) => {
                    events.push(Event::Error(error.reply()));
                    return events;
                }
            };
            parser.reset();
        }
    }
    events
}
