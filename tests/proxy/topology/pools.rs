//! The proxy's own commands use connections that are kept apart by purpose.

use super::*;

#[test]
fn paused_writes_leave_the_proxy_ready() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    stack.redis.client().ok("CLIENT PAUSE 60000 WRITE");
    let mut reader = stack.proxy.ask("GET item:1");
    eventually("the load's script is paused", || stack.redis.info("blocked_clients").unwrap() == "1");
    let polls = stack.redis.calls("hello");
    eventually("Redis answers more polls", || stack.redis.calls("hello") > polls + 1);
    assert_eq!(stack.proxy.http("/readyz").0, 200);
    stack.redis.client().ok("CLIENT UNPAUSE");
    assert_eq!(reader.read(), bulk("one"));
}

#[test]
fn a_write_does_not_wait_behind_loads() {
    let stack = Stack::start("");
    let (relay, proxy) = stack.relayed();
    let gate = relay.hold_request("l:item:2");
    let mut reader = proxy.ask("GET item:2");
    gate.reached();
    assert_eq!(proxy.call("DEL item:1").int(), 0);
    assert_eq!(stack.origin.fetches(), 0, "the load is still held");
    gate.open();
    assert_eq!(reader.read(), nil());
}

#[test]
fn a_small_load_does_not_wait_behind_a_large_store() {
    let stack = Stack::start("");
    let (relay, proxy) = stack.relayed();
    let large = "large ".repeat(1 << 16);
    stack.origin.set("/1", &large);
    stack.origin.set("/2", "small");
    let gate = relay.hold_request("large large");
    let mut reader = proxy.ask("GET item:1");
    gate.reached();
    assert_eq!([proxy.call("GET item:2"), stack.redis.call("GET item:1")], [bulk("small"), nil()]);
    gate.open();
    assert_eq!(reader.read(), bulk(&large));
}

#[test]
fn a_flood_of_loads_fills_more_pipelines_but_only_a_few() {
    let stack = Stack::start("");
    stack.redis.client().ok("CLIENT PAUSE 60000 WRITE");
    let paused = || stack.redis.info("blocked_clients").unwrap().parse::<u32>().unwrap();
    let mut client = stack.proxy.client();
    let count = client.send_all((0..300).map(|id| format!("GET item:{id}")));
    eventually("a second connection is in use", || paused() >= 2);
    stack.redis.client().ok("CLIENT UNPAUSE");
    assert!(client.read_many(count).iter().all(Reply::is_nil));
    let connections = stack.redis.call("CLIENT LIST").text().matches("cmd=eval").count();
    assert!(connections <= 6, "{connections} connections ran scripts");
}

#[test]
fn loads_and_writes_go_on_while_redis_is_full_of_clients() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (mut client, mut admin) = (stack.proxy.client(), stack.redis.client());
    assert_eq!(client.call("PING"), "+PONG\r\n");
    admin.ok("CONFIG SET maxclients 1");
    stack.proxy.allow("max number of clients");
    assert_eq!([client.call("GET item:1"), admin.call("GET item:1")], [bulk("one"), bulk("one")]);
    assert_eq!(client.call("DEL item:1").int(), 1);
}
