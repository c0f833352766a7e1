use super::*;
use crate::command::Family;

/// What a link makes of `input` (spaces stand for line ends), which must be the same however that is split.
fn arrivals(prepare: impl Fn(&mut Link<char>), input: &str) -> Vec<String> {
    let input = input.replace(' ', "\r\n");
    let read = |size: usize| {
        let mut link = Link::default();
        prepare(&mut link);
        let mut seen: Vec<(String, Vec<u8>)> = Vec::new();
        for mut piece in input.as_bytes().chunks(size) {
            while let Some(arrival) = link.next(&mut piece) {
                match arrival {
                    Arrival::Part { tag, bytes, .. } => match seen.last_mut() {
                        Some(last) if last.0 == tag.to_string() => last.1.extend(&*bytes),
                        _ => seen.push((tag.to_string(), bytes.into())),
                    },
                    Arrival::Whole { tag, riders, bytes } => {
                        seen.push(([tag].into_iter().chain(riders).collect(), bytes.into()));
                    }
                    Arrival::Push { bytes, after } => seen.push((format!("after {after:?}"), bytes.into())),
                }
            }
        }
        assert!(link.is_idle());
        let text = |bytes: &[u8]| str::from_utf8(bytes).unwrap().replace("\r\n", " ");
        seen.iter().map(|(whose, bytes)| format!("{whose}: {}", text(bytes))).collect::<Vec<_>>()
    };
    let whole = read(input.len());
    (1..input.len()).for_each(|size| assert_eq!(read(size), whole, "in pieces of {size}"));
    whole
}

#[test]
fn a_push_between_replies_is_told_apart_and_placed() {
    let prepare = |link: &mut Link<char>| {
        link.expect('a', 2, Mode::Stream);
        link.expect('b', 2, Mode::Whole);
    };
    assert_eq!(
        arrivals(prepare, ">1 +x :1 $1 > $1 v >1 +y :5 "),
        ["after None: >1 +x ", "a: :1 $1 > ", "after Some('b'): >1 +y ", "b: $1 v :5 "]
    );
}

#[test]
fn a_push_within_the_reply_to_exec_is_not_one_of_its_elements() {
    let prepare = |link: &mut Link<char>| {
        link.expect('a', 1, Mode::Whole);
        link.expect('b', 1, Mode::Whole);
    };
    assert_eq!(arrivals(prepare, "*1 >1 +x :1 :2 "), ["a: *1 >1 +x :1 ", "b: :2 "]);
}

#[test]
fn resp2_messages_are_pushes_only_while_subscribed() {
    let prepare = |link: &mut Link<char>| {
        link.expect('a', 1, Mode::Confirmations(Family::Channels));
        link.expect('b', 2, Mode::Confirmations(Family::Channels));
        link.expect('c', 1, Mode::Confirmations(Family::Channels));
        link.expect('d', 1, Mode::Whole);
    };
    let (on, message, off) = ("*3 $9 subscribe $1 c :1 ", "*1 $7 message ", "*3 $11 unsubscribe $1 c :0 ");
    assert_eq!(
        arrivals(prepare, &format!("{on}{message}-NOPERM {off}{message}")),
        [
            format!("a: {on}"),
            format!("after Some('a'): {message}"),
            "b: -NOPERM ".into(),
            format!("c: {off}"),
            format!("d: {message}")
        ]
    );
}

#[test]
fn a_request_rides_only_on_an_identical_unsent_one_that_overtakes_nothing() {
    let prepare = |link: &mut Link<char>| {
        let offer = |link: &mut Link<char>, tag, request: &[u8], earliest| {
            link.ride(0, request, 1, earliest, tag).unwrap_or_else(|| {
                link.out.push(request);
                link.expect(tag, 1, Mode::Whole)
            })
        };
        offer(link, 'a', b"k", 0);
        offer(link, 'b', b"k", 0);
        let own_write = link.expect('c', 1, Mode::Whole);
        offer(link, 'd', b"k", own_write);
        link.seal();
        offer(link, 'e', b"k", 0);
        offer(link, 'f', b"j", 0);
    };
    assert_eq!(arrivals(prepare, ":1 :2 :3 :4 :5 "), ["ab: :1 ", "c: :2 ", "d: :3 ", "e: :4 ", "f: :5 "]);
}

#[test]
fn a_buffer_gives_back_the_room_of_a_huge_value() {
    let mut buffer = Buffer::default();
    buffer.push(&vec![7; 1 << 24]);
    buffer.push(b"next");
    buffer.consume(1 << 24);
    assert_eq!(buffer.bytes(), b"next");
    assert!(buffer.tail().capacity() < 1024);
}
