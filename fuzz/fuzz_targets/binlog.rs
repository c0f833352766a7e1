//! No sequence of binary log events panics its decoders or keeps them running, and every number read is a number.
#![no_main]

use herdgate_fuzz::decode::binlog::{Body, Decoder, Event, Unpacker};
use herdgate_fuzz::decode::binlog_rows::{Cell, RowChange};
use herdgate_fuzz::decode::binlog_value::{Encoding, Layout};
use herdgate_fuzz::decode::statement::Statement;

const FORMAT_DESCRIPTION: u8 = 15;

// The input is a run of events, each as its type, the length of its body, and that body.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Decoder::default().decode(input);
    let (mut decoder, mut layouts, mut rest) = (Decoder::default(), Vec::new(), input);
    decoder.decode(&with_header(FORMAT_DESCRIPTION, &[0; 5])).unwrap();
    while let [kind, length, more @ ..] = rest {
        let body;
        (body, rest) = more.split_at(more.len().min(usize::from(*length)));
        if let Ok(event) = decoder.decode(&with_header(*kind, body)) {
            read(event, &mut layouts);
        }
    }
    // Random bytes are hardly ever valid zstd, so the input is also given as a frame of one uncompressed block.
    let block_header = ((input.len() as u32) << 3 | 1).to_le_bytes();
    unpack(&[&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x58], &block_header[..3], input].concat(), &mut layouts);
});

fn with_header(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[0; 4][..], &[kind], &[0; 14], body].concat()
}

fn read(event: Event<'_>, layouts: &mut Vec<Layout>) {
    match event.body {
        Ok(Body::TableMap(map)) => *layouts = map.layouts.unwrap_or_default(),
        Ok(Body::Rows(mut rows)) => {
            while let Ok(Some(RowChange { old, new })) = rows.next_row(layouts) {
                old.into_iter().chain(new).for_each(|row| spell(&row, layouts));
            }
        }
        Ok(Body::Query { database, text, is_utf8 }) => {
            let statement = Statement::new(text, is_utf8);
            let _ = (statement.kind(), statement.mentions(&database));
        }
        Ok(Body::Compressed(events)) => unpack(events, layouts),
        _ => {}
    }
}

fn unpack(compressed: &[u8], layouts: &mut Vec<Layout>) {
    let Ok(mut events) = Unpacker::new(compressed) else { return };
    while let Ok(Some(event)) = events.next_event() {
        read(event, layouts);
    }
}

fn spell(row: &[Cell<'_>], layouts: &[Layout]) {
    use Encoding::{Ascii, Labels, Latin1, Signed, Unsigned, Utf8, Uuid};
    assert_eq!(row.len(), layouts.len());
    for (cell, layout) in row.iter().zip(layouts) {
        let Cell::Bytes(bytes) = cell else { continue };
        for encoding in [Signed, Unsigned, Utf8, Latin1, Ascii, Uuid, Labels(vec!["a".into()])] {
            match (layout, layout.text(&encoding, bytes)) {
                (Layout::Integer { width }, Some(text)) => {
                    assert_eq!(&&text.parse::<i128>().unwrap().to_le_bytes()[..*width], bytes);
                }
                (Layout::Decimal { .. }, Some(text)) => assert!(text.parse::<f64>().is_ok(), "{text}"),
                _ => {}
            }
        }
    }
}
