use bb8_redis::redis::Value;

use crate::cache::answer::{Answer, Failure};
use crate::cache::call::CallResult;
use crate::cache::test_bench::{Bench, KEY, refused, text};
use crate::origin::LoadError;
use crate::telemetry::{Outcome, StoreFailure};

fn bench(more: &str) -> Bench {
    Bench::new(&format!("origin = 'web'\npath = '/<id>'\nttl = '1h'\n{more}"))
}

/// A reply of the script that looks at a key whose PTTL is `pttl`.
fn found_with(state: &str, detail: &str, pttl: i64) -> CallResult {
    Ok(Value::Array(vec![text(state), text(detail), Value::Int(3000), Value::Int(pttl), Value::Int(-2)]))
}

fn found(state: &str, detail: &str) -> CallResult {
    found_with(state, detail, -2)
}

fn verdict(verdict: &str) -> CallResult {
    Ok(Value::Array(vec![text(verdict), text(""), text("")]))
}

fn value(bytes: &'static str, outcome: Outcome, stored: bool) -> [Answer; 1] {
    [Answer::Value { bytes: bytes.into(), outcome, stored }]
}

fn failed(failure: impl Into<Failure>) -> [Answer; 1] {
    [Answer::Failed(failure.into())]
}

/// Whether the next call ends the lease and leaves nothing in its place.
fn releases(bench: &Bench) -> bool {
    let asked = bench.asked();
    asked[0] == "1" && asked[3] == "herdgate:wake" && asked[5].is_empty()
}

#[test]
fn readers_share_one_fetch_whose_store_was_accepted_after_they_came() {
    let mut bench = bench("");
    let first = bench.read();
    bench.reply(found("acquired", ""));
    let second = bench.read();
    bench.fetched(Ok(Some("one".into())));
    let late = bench.read();
    bench.reply(verdict("accepted"));
    assert_eq!(first.so_far(), value("one", Outcome::Loaded, true));
    assert_eq!(second.so_far(), value("one", Outcome::Coalesced, true));
    assert_eq!(late.so_far(), []);
    bench.reply(found_with("present", "two", 1000));
    assert_eq!(late.so_far(), value("two", Outcome::Coalesced, true));
    assert!(bench.flights.is_empty() && bench.rule.metrics.waiters.get() == 0);
}

#[test]
fn a_refused_store_serves_only_those_who_came_before_the_fetch() {
    let mut bench = bench("");
    let early = bench.read();
    bench.reply(found("acquired", ""));
    let late = bench.read();
    bench.fetched(Ok(Some("old".into())));
    bench.reply(verdict("refused"));
    assert_eq!((early.so_far(), late.so_far()), (value("old", Outcome::Loaded, false).into(), vec![]));
    assert_eq!(bench.calls(), 1);
}

#[test]
fn a_fetch_whose_lease_is_lost_goes_on_for_its_early_readers_alone() {
    let mut bench = bench("");
    let early = bench.read();
    bench.reply(found("acquired", ""));
    bench.pass(1000);
    bench.reply(Ok(Value::Int(0)));
    let late = bench.read();
    bench.reply(found_with("present", "new", 1000));
    assert_eq!((early.so_far(), late.so_far()), (vec![], value("new", Outcome::Coalesced, true).into()));
    bench.fetched(Ok(Some("old".into())));
    assert_eq!(early.so_far(), value("old", Outcome::Loaded, false));
    assert!(bench.flights.is_empty() && bench.calls() == 0);
}

#[test]
fn waiters_look_again_when_woken_or_after_a_poll_and_give_up_in_the_end() {
    let mut bench = bench("");
    let reader = bench.read();
    // A message that overtakes the reply must not be lost.
    bench.wake();
    bench.reply(found("held", "other"));
    bench.reply(found("held", "other"));
    bench.pass(199);
    assert_eq!(bench.calls(), 0);
    bench.pass(5801);
    bench.reply(found("held", "other"));
    assert_eq!(reader.so_far(), []);
    bench.pass(200);
    bench.reply(found("held", "other"));
    assert_eq!(reader.so_far(), failed(Failure::HolderTooSlow));
    assert!(bench.flights.is_empty() && bench.fetches.is_empty());
}

#[test]
fn the_third_holder_is_not_waited_for() {
    let mut bench = bench("");
    let reader = bench.read();
    for holder in ["a", "b", "c"] {
        assert!(bench.fetches.is_empty());
        bench.wake();
        bench.reply(found("held", holder));
    }
    bench.fetched(Ok(None));
    assert_eq!((reader.so_far(), bench.calls()), (vec![Answer::Absent], 0));
}

#[test]
fn an_unknown_reply_is_no_lease() {
    let mut bench = bench("");
    let reader = bench.read();
    bench.reply(found("surprise", ""));
    bench.fetched(Ok(Some("one".into())));
    assert_eq!((reader.so_far(), bench.calls()), (value("one", Outcome::Loaded, false).into(), 0));
}

#[test]
fn without_a_lease_only_a_write_through_this_proxy_splits_the_readers() {
    let mut bench = bench("");
    let _first = bench.read();
    bench.reply(refused("NOPERM"));
    let before = bench.read();
    bench.flights.note_write(0, KEY);
    let after = bench.read();
    bench.fetched(Ok(Some("old".into())));
    assert_eq!((before.so_far(), after.so_far()), (value("old", Outcome::Coalesced, false).into(), vec![]));
    assert_eq!(bench.rule.metrics.store_failures(StoreFailure::Denied), 1);
}

#[test]
fn only_a_failure_that_any_proxy_would_meet_is_recorded() {
    for (error, recorded) in [(LoadError::Status(500), true), (LoadError::QueueFull, false)] {
        let mut bench = bench("");
        let reader = bench.read();
        bench.reply(found("acquired", ""));
        bench.fetched(Err(error.clone()));
        assert_eq!((bench.asked()[5].ends_with(&error.to_string()), releases(&bench)), (recorded, !recorded));
        bench.reply(verdict("accepted"));
        assert_eq!(reader.so_far(), failed(error));
        assert!(bench.flights.is_empty());
    }
}

#[test]
fn after_a_failure_of_its_own_a_proxy_leaves_a_stale_key_alone_until_it_is_written() {
    let mut bench = bench("stale_for = '1m'");
    bench.refresh();
    bench.reply(found_with("acquired", "digest", 500));
    bench.fetched(Err(LoadError::QueueFull));
    bench.reply(verdict("accepted"));
    bench.refresh();
    assert_eq!((bench.read().so_far(), bench.calls()), (failed(LoadError::QueueFull).into(), 0));
    bench.flights.note_write(0, KEY);
    assert_eq!((bench.read().so_far(), bench.calls()), (vec![], 1));
}

#[test]
fn a_key_is_in_its_rules_index_before_it_is_fetched_or_else_is_not_stored() {
    for (reply, stored) in [(Ok(Value::Int(1)), true), (refused("NOPERM"), false)] {
        let mut bench = bench("invalidate = [{ origin = 'db', table = 'item' }]");
        let reader = bench.read();
        bench.reply(found("acquired", ""));
        assert!(bench.asked()[1].ends_with("}i:item") && bench.fetches.is_empty());
        bench.reply(reply);
        bench.fetched(Ok(Some("one".into())));
        assert_eq!(releases(&bench), !stored);
        bench.reply(verdict("accepted"));
        assert_eq!(reader.so_far(), value("one", Outcome::Loaded, stored));
    }
}

#[test]
fn a_listing_is_shortened_only_once_absence_is_accepted() {
    for (fetched, outcome, shortens) in
        [(None, "accepted", true), (None, "refused", false), (Some("one"), "accepted", false)]
    {
        let mut bench = bench("invalidate = [{ origin = 'db', table = 'item' }]");
        bench.read();
        bench.reply(found("acquired", ""));
        bench.reply(Ok(Value::Int(77)));
        bench.fetched(Ok(fetched.map(Into::into)));
        bench.reply(verdict(outcome));
        assert_eq!(bench.calls() > 0 && bench.asked().last().unwrap() == "77", shortens);
    }
}

#[test]
fn during_a_migration_the_value_waits_in_the_side_key() {
    let mut bench = bench("");
    let reader = bench.read();
    bench.reply(refused("TRYAGAIN"));
    bench.reply(Ok(Value::Array(vec![Value::Nil, Value::Int(-2)])));
    bench.reply(found("acquired", ""));
    assert!(bench.asked().iter().any(|word| word.ends_with("}s:item:1")));
    bench.reply(Ok(Value::Array(vec![Value::Nil, Value::Int(-2)])));
    bench.fetched(Ok(Some("one".into())));
    assert_eq!((&*bench.asked()[0], &*bench.asked()[5]), ("1", "Vone"));
    bench.reply(verdict("accepted"));
    assert_eq!(reader.so_far(), value("one", Outcome::Loaded, false));
}

#[test]
fn stopping_gives_up_a_lease_that_is_held_or_on_its_way() {
    for held in [true, false] {
        let mut bench = bench("");
        let reader = bench.read();
        if held {
            bench.reply(found("acquired", ""));
        }
        bench.stop();
        assert_eq!(reader.so_far(), failed(Failure::Cancelled));
        if !held {
            bench.reply(found("acquired", ""));
        }
        assert!(releases(&bench) && bench.fetches.is_empty());
        bench.reply(verdict("accepted"));
        assert!(bench.flights.is_empty());
    }
}

#[test]
fn an_abandoned_flight_fails_its_readers_and_makes_way_for_a_new_one() {
    let mut bench = bench("");
    let reader = bench.read();
    let id = bench.flight.take().unwrap();
    drop(bench.flights.abandon(&id));
    assert_eq!((reader.so_far(), bench.rule.metrics.waiters.get()), (failed(Failure::Cancelled).into(), 0));
    bench.read();
    assert!(bench.flight.is_some());
}
