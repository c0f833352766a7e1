use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn trusted(max_size: u64) -> (Near, Instant) {
    let near = Near::new(max_size, Metrics::new());
    let now = Instant::now();
    near.trust(now + MINUTE * 10, true);
    (near, now)
}

fn has(near: &Near, key: &[u8], reader: &Identity, now: Instant) -> bool {
    near.version(key, now).and_then(|version| near.get(key, version, reader, now)).is_some()
}

fn fill(near: &Near, key: &[u8], reader: &Identity, now: Instant) {
    near.fill(key, near.version(key, now).unwrap(), reader, &[0; 1000], now, MINUTE);
}

#[test]
fn an_invalidation_that_overtakes_the_reply_stops_the_fill() {
    let ((near, now), reader) = (trusted(1 << 20), Identity::default());
    for overtake in [|near: &Near| near.evict(b"k"), Near::clear] {
        let version = near.version(b"k", now).unwrap();
        overtake(&near);
        near.fill(b"k", version, &reader, b"old", now, MINUTE);
        assert!(!has(&near, b"k", &reader, now));
    }
    fill(&near, b"k", &reader, now);
    assert!(has(&near, b"k", &reader, now));
}

#[test]
fn an_entry_serves_only_its_users_its_database_and_its_time() {
    let ((near, now), first) = (trusted(1 << 20), Identity::default());
    let second = Identity { user: Some(b"app"[..].into()), ..Identity::default() };
    fill(&near, b"k", &first, now);
    assert!(!has(&near, b"k", &second, now));
    assert!(!has(&near, b"k", &Identity { db: 1, ..Identity::default() }, now));
    fill(&near, b"k", &second, now);
    assert!(has(&near, b"k", &first, now) && has(&near, b"k", &second, now));
    assert!(!has(&near, b"k", &first, now + MINUTE));
}

#[test]
fn a_late_heartbeat_bypasses_it_and_unwatched_users_shorten_its_entries() {
    let ((near, now), reader) = (trusted(1 << 20), Identity::default());
    fill(&near, b"k", &reader, now);
    near.trust(now + MINUTE / 2, false);
    assert!(has(&near, b"k", &reader, now + MINUTE / 4) && !has(&near, b"k", &reader, now + MINUTE / 2));
    fill(&near, b"j", &reader, now);
    assert!(has(&near, b"j", &reader, now) && !has(&near, b"j", &reader, now + UNWATCHED_LIFE));
}

#[test]
fn it_is_bounded_in_bytes() {
    let (near, now) = trusted(1 << 20);
    (0..5000).for_each(|key| fill(&near, key.to_string().as_bytes(), &Identity::default(), now));
    assert!((500..1000).contains(&near.entries.len()), "{}", near.entries.len());
}
