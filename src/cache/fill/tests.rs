use bb8_redis::redis::Value;

use crate::cache::answer::Fill::{self, Build, Miss, Waiting};
use crate::cache::answer::FillReply;
use crate::cache::call::CallResult;
use crate::cache::flights::Admission;
use crate::cache::test_bench::{Bench, refused, text};

fn bench() -> Bench {
    Bench::new("filled_by = 'client'\nfill_timeout = '1s'\nrefresh_ahead = true")
}

fn found(state: &str, holder: &str, value: Option<&str>) -> CallResult {
    Ok(Value::Array(vec![text(state), text(holder), Value::Int(1000), value.map_or(Value::Nil, text)]))
}

fn acquired() -> CallResult {
    found("acquired", "", None)
}

fn held(holder: &str) -> CallResult {
    found("held", holder, None)
}

fn value(text: &'static str) -> Fill {
    Fill::Value(text.into())
}

/// The intent and the token of the next call.
fn asked(bench: &Bench) -> (String, String) {
    let asked = bench.asked();
    let keys: usize = asked[0].parse().unwrap();
    (asked[keys + 1].clone(), asked[keys + 2].clone())
}

#[test]
fn the_first_reader_builds_and_the_others_get_what_it_writes() {
    let mut bench = bench();
    let [(first, _), (second, _)] = [bench.await_fill(), bench.await_fill()];
    let token = asked(&bench).1;
    bench.reply(acquired());
    bench.reply(held(&token));
    assert_eq!((first.so_far(), second.so_far()), (vec![Build], vec![Waiting]));
    bench.pass(50);
    bench.reply(held(&token));
    bench.wake();
    bench.reply(found("present", "", Some("built")));
    assert_eq!(second.so_far(), [Waiting, value("built")]);
    let metrics = &bench.rule.metrics;
    assert_eq!((metrics.builds.get(), metrics.build_timeouts.get(), metrics.waiters.get()), (1, 0, 0));
    assert!(bench.flights.is_empty());
}

#[test]
fn a_value_or_a_copy_goes_only_to_readers_who_came_before_it_was_asked_for() {
    for reply in [found("present", "", Some("old")), found("held", "other", Some("old"))] {
        let mut bench = bench();
        let [(early, _), (late, _)] = [bench.await_fill(), bench.await_fill()];
        bench.reply(reply);
        assert_eq!((early.so_far(), late.so_far()), (vec![value("old")], vec![]));
        bench.reply(acquired());
        assert_eq!(late.so_far(), [Build]);
    }
}

#[test]
fn a_reader_is_answered_on_time_although_redis_is_silent() {
    let mut bench = bench();
    let ((reader, _), (claim, _)) = (bench.await_fill(), bench.claim_refresh());
    bench.pass(100);
    assert_eq!((reader.so_far(), claim.so_far()), (vec![], vec![Miss]));
    bench.pass(900);
    assert_eq!(reader.so_far(), [Miss]);
}

#[test]
fn a_build_goes_to_the_first_reader_that_is_left_or_else_is_given_up() {
    let mut bench = bench();
    let [(gone, ticket), (next, _)] = [bench.await_fill(), bench.await_fill()];
    bench.flights.leave(&ticket);
    bench.reply(acquired());
    assert_eq!((gone.so_far(), next.so_far()), (vec![], vec![Build]));

    let mut bench = self::bench();
    let (_, ticket) = bench.await_fill();
    let token = asked(&bench).1;
    bench.flights.leave(&ticket);
    bench.reply(acquired());
    assert_eq!(asked(&bench), ("release".into(), token));
    bench.reply(found("ended", "", None));
    assert!(bench.flights.is_empty() && bench.rule.metrics.builds.get() == 0);
}

#[test]
fn a_build_that_nobody_waits_for_is_watched_at_growing_intervals_until_its_time_is_up() {
    let mut bench = bench();
    bench.await_fill();
    let token = asked(&bench).1;
    bench.reply(acquired());
    for pause in [200, 200, 400] {
        bench.pass(pause - 1);
        assert!(bench.calls.is_empty());
        bench.pass(1);
        assert_eq!(asked(&bench).0, "watch");
        bench.reply(held(&token));
    }
    bench.pass(800);
    bench.reply(found("unfilled", &token, None));
    assert!(bench.flights.is_empty() && bench.rule.metrics.build_timeouts.get() == 1);
}

#[test]
fn builds_that_are_waited_for_in_vain_count_once_each_and_end_the_waiting() {
    let mut bench = bench();
    for holder in ["a", "b", "c", "d", "e"] {
        let (first, _) = bench.await_fill();
        bench.reply(held(holder));
        bench.pass(10);
        let (second, _) = bench.await_fill();
        bench.reply(held(holder));
        bench.pass(995);
        bench.reply(held(holder));
        bench.pass(5);
        assert_eq!([first.so_far(), second.so_far()], [[Waiting, Miss], [Waiting, Miss]], "{holder}");
    }
    let (reader, _) = bench.await_fill();
    bench.reply(held("f"));
    assert_eq!((reader.so_far(), bench.rule.metrics.fill_paused.get()), (vec![Miss], 1));
    assert_eq!(bench.claim_refresh().0.so_far(), [Miss]);
}

#[test]
fn one_reader_claims_a_refresh_and_the_others_get_the_copy() {
    let mut bench = bench();
    let [(first, _), (second, _), (reader, _)] =
        [bench.claim_refresh(), bench.claim_refresh(), bench.await_fill()];
    let (intent, token) = asked(&bench);
    assert_eq!((&*intent, second.so_far()), ("refresh", vec![Miss]));
    bench.reply(acquired());
    bench.reply(found("held", &token, Some("old")));
    assert_eq!((first.so_far(), reader.so_far()), (vec![Build], vec![value("old")]));
}

#[test]
fn readers_get_nil_at_once_if_redis_takes_no_lease_or_makes_no_sense() {
    for reply in [refused("READONLY"), found("surprise", "", None)] {
        let mut bench = bench();
        let readers = [bench.await_fill().0, bench.await_fill().0];
        bench.reply(reply);
        assert_eq!(readers.map(|reader| reader.so_far()), [[Miss], [Miss]]);
        assert!(bench.flights.is_empty());
    }
}

#[test]
fn a_lease_that_was_taken_on_a_present_key_during_a_migration_is_given_back() {
    let mut bench = bench();
    let (reader, _) = bench.await_fill();
    bench.reply(refused("TRYAGAIN"));
    bench.reply(acquired());
    bench.reply(Ok(Value::Array(vec![text("built"), Value::Int(5000)])));
    assert_eq!(asked(&bench).0, "release");
    bench.reply(found("ended", "", None));
    assert_eq!(reader.so_far(), [value("built")]);
}

#[test]
fn a_full_table_refuses_new_keys_and_a_stop_releases_all_readers() {
    let mut bench = bench();
    let (reader, _) = bench.await_fill();
    let admitted = [b"item:2", b"item:3"].map(|key| {
        let (_, admission) = bench.flights.await_fill(&bench.rule, key, FillReply::new(drop), bench.now);
        matches!(admission, Admission::Started(_))
    });
    assert_eq!(admitted, [true, false]);
    bench.stop();
    assert_eq!(reader.so_far(), [Miss]);
}

#[test]
fn a_build_that_is_only_watched_makes_room_in_a_crowded_table() {
    let mut bench = bench();
    let (builder, _) = bench.await_fill();
    let (_, other) = bench.flights.await_fill(&bench.rule, b"item:2", FillReply::new(drop), bench.now);
    assert!(matches!(other, Admission::Started(_)));
    bench.reply(acquired());
    bench.pass(200);
    assert_eq!((builder.so_far(), bench.flight, bench.calls.len()), (vec![Build], None, 0));
}
