//! No message of PostgreSQL's stream panics its decoder, and one that is cut short is never read as another.
#![no_main]

use herdgate_fuzz::decode::pgoutput::decode;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The second form spares the fuzzer from finding the header that every change has.
    for message in [input, &[&[b'w'; 25], input].concat()] {
        let whole = decode(message);
        for length in 0..message.len() {
            if let Ok(part) = decode(&message[..length]) {
                assert_eq!(Ok(part), whole);
            }
        }
    }
});
