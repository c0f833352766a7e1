//! An origin that stops answering does not hold up the other requests on a shared connection.

use std::time::Instant;

use crate::support::*;

/// A connection on which another thread's PING has come behind a read whose fetch the gate holds.
fn shared(stack: &Stack, gate: &Gate, id: usize) -> Client {
    let before = gate.caught();
    let mut client = stack.proxy.ask(format!("GET item:{id}"));
    gate.reached_by(before + 1);
    client.send("PING");
    client
}

fn after_one_quick_fetch(rule: &str) -> Stack {
    let stack = Stack::start(rule);
    stack.origin.script(|_| (200, "loaded".into()));
    assert_eq!(stack.proxy.call("GET item:quick"), bulk("loaded"));
    stack
}

#[test]
fn a_reader_with_requests_behind_it_is_answered_as_on_a_failure_and_the_load_goes_on() {
    for (rule, is_expected) in
        [("", Reply::is_error as fn(&Reply) -> bool), ("on_error = 'nil'", Reply::is_nil)]
    {
        let stack = after_one_quick_fetch(rule);
        let gate = stack.origin.hold();
        let (mut shared, mut alone) = (shared(&stack, &gate, 1), stack.proxy.ask("GET item:1"));
        assert!(is_expected(&shared.read()) && shared.read() == "+PONG\r\n", "{rule}");
        gate.open();
        assert_eq!([alone.read(), shared.call("GET item:1")], ["loaded"; 2].map(bulk));
        assert_eq!(stack.origin.fetches(), 2);
    }
}

#[test]
fn once_several_keys_are_overdue_such_readers_do_not_wait_until_a_fetch_ends_in_time() {
    let stack = after_one_quick_fetch("");
    let (gate, mut ids) = (stack.origin.hold(), 0..);
    // No fetch is overdue before 0.8 s.
    eventually("a reader is answered sooner", || {
        let began = Instant::now();
        assert!(shared(&stack, &gate, ids.next().unwrap()).read().is_error());
        began.elapsed() < millis(700)
    });
    gate.open();
    eventually("such a reader waits again", || {
        let gate = stack.origin.hold();
        shared(&stack, &gate, ids.next().unwrap()).is_silent_for(millis(300))
    });
}

#[test]
fn the_first_fetch_of_a_rule_is_never_overdue() {
    let stack = Stack::start("");
    stack.origin.set("/1", "loaded");
    let gate = stack.origin.hold();
    let mut shared = shared(&stack, &gate, 1);
    assert!(shared.is_silent_for(millis(1200)));
    gate.open();
    assert_eq!(shared.read(), bulk("loaded"));
}
