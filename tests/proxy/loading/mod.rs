//! A miss becomes one fetch from the origin.

use crate::support::*;

#[test]
fn a_herd_on_two_proxies_causes_one_fetch() {
    let stack = Stack::start("");
    let relay = Relay::start(&stack.redis.address());
    let other = Proxy::start(&relay.url(), &item_config(&stack.origin, ""));
    stack.origin.set("/1", "one");
    let gate = stack.origin.hold();
    let mut herd = Herd::send(&[&stack.proxy, &other], 20, "GET item:1");
    stack.proxy.wait_for_metric("waiters", 10);
    other.wait_for_metric("waiters", 10);
    gate.open();
    assert_eq!(herd.reply(), bulk("one"));
    assert_eq!(stack.origin.fetches(), 1);
    assert_eq!(stack.redis.call("GET item:1"), bulk("one"));
}
