use super::*;
use crate::command::Family;

/// Who gets what of `input`, in which spaces stand for line ends. It must be the same however that is split.
fn arrivals(prepare: impl Fn(&mut Link<char>), input: &str) -> Vec<String> {
    let input = input.replace(' ', "\r\n");
    let read = |size: usize| {
        let mut link = Link::default();
        prepare(&mut link);
        link.unsent();
        let mut seen: Vec<(String, String)> = Vec::new();
        for mut piece in input.as_bytes().chunks(size) {
            while let Some(arrival) = link.next(&mut piece) {
                let (tag, bytes) = match arrival {
                    Arrival::Piece { tag, bytes, .. } => (tag, bytes.into()),
                    Arrival::Whole { tag, bytes, .. } => (tag, bytes),
                    Arrival::Push(bytes) => ('!', bytes),
                };
                let whose = [tag].into_iter().chain(std::iter::from_fn(|| link.next_follower())).collect();
                let text = str::from_utf8(&bytes).unwrap();
                match seen.last_mut() {
                    Some(last) if last.0 == whose => last.1.push_str(text),
                    _ => seen.push((whose, text.into())),
                }
            }
        }
        assert!(link.is_idle());
        seen.iter().map(|(whose, text)| format!("{whose}: {}", text.replace("\r\n", " "))).collect::<Vec<_>>()
    };
    let whole = read(input.len());
    (1..input.len()).for_each(|size| assert_eq!(read(size), whole, "in pieces of {size}"));
    whole
}

#[test]
fn a_push_between_replies_is_told_apart() {
    let prepare = |link: &mut Link<char>| {
        link.send('a', b"", 2, Mode::Stream);
        link.send('b', b"", 2, Mode::Whole);
    };
    assert_eq!(
        arrivals(prepare, ">1 +x :1 $1 > $1 v >1 +y :5 "),
        ["!: >1 +x ", "a: :1 $1 > ", "b: $1 v ", "!: >1 +y ", "b: :5 "]
    );
}

#[test]
fn a_push_within_the_reply_to_exec_is_not_one_of_its_elements() {
    let prepare = |link: &mut Link<char>| {
        link.send('a', b"", 1, Mode::Whole);
        link.send('b', b"", 1, Mode::Whole);
    };
    assert_eq!(arrivals(prepare, "*1 >1 +x :1 :2 "), ["a: *1 >1 +x :1 ", "b: :2 "]);
}

#[test]
fn resp2_messages_are_pushes_only_while_subscribed() {
    let prepare = |link: &mut Link<char>| {
        link.send('a', b"", 1, Mode::Confirmations(Family::Channels));
        link.send('b', b"", 2, Mode::Confirmations(Family::Channels));
        link.send('c', b"", 1, Mode::Confirmations(Family::Channels));
        link.send('d', b"", 1, Mode::Whole);
    };
    let (on, message, off) = ("*3 $9 subscribe $1 c :1 ", "*1 $7 message ", "*3 $11 unsubscribe $1 c :0 ");
    assert_eq!(
        arrivals(prepare, &format!("{on}{message}-NOPERM {off}{message}")),
        [
            format!("a: {on}"),
            format!("!: {message}"),
            "b: -NOPERM ".into(),
            format!("c: {off}"),
            format!("d: {message}")
        ]
    );
}

#[test]
fn a_request_is_merged_only_with_an_identical_unsent_one_that_overtakes_nothing() {
    let prepare = |link: &mut Link<char>| {
        let offer = |link: &mut Link<char>, tag, request: &[u8], earliest| {
            link.merge(tag, request, 0, earliest).unwrap_or_else(|| link.send(tag, request, 1, Mode::Whole))
        };
        link.send('a', b"i", 1, Mode::Whole);
        offer(link, 'a', b"k", 0);
        link.send('a', b"i", 1, Mode::Whole);
        offer(link, 'b', b"k", 0);
        let own_earlier = link.send('c', b"i", 1, Mode::Whole);
        offer(link, 'd', b"k", own_earlier);
        link.unsent();
        offer(link, 'e', b"k", 0);
        offer(link, 'f', b"j", 0);
    };
    assert_eq!(
        arrivals(prepare, ":1 :2 :3 :4 :5 :6 :7 "),
        ["a: :1 ", "ab: :2 ", "a: :3 ", "c: :4 ", "d: :5 ", "e: :6 ", "f: :7 "]
    );
}

#[test]
fn a_buffer_gives_back_the_room_of_a_huge_value() {
    let mut buffer = Buffer::default();
    buffer.push(&vec![7; 1 << 24]);
    buffer.push(b"next");
    buffer.consume(1 << 24);
    assert_eq!(buffer.bytes(), b"next");
    assert!(buffer.capacity() < 1024);
}
