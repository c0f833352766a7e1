//! Nothing is lost when a client leaves or the proxy stops, and nothing is taken for a client that has left.

use super::*;

#[test]
fn a_drain_delivers_the_reply_of_every_command_that_ran() {
    const JOBS: usize = 3000;
    let (redis, mut proxy) = plain("drain_timeout = '1m'");
    let job = "j".repeat(4000);
    redis.client().pipeline(vec![["RPUSH", "jobs", &job]; JOBS]);
    let mut client = proxy.client();
    // These replies are more than the client's socket takes, so many still lie in the proxy's when it is done.
    client.send_all(["LPOP jobs"; 300]);
    eventually("they have run", || redis.calls("lpop") == 300);
    proxy.signal("TERM");
    eventually("it stops accepting", || Client::try_connect(&proxy.address).is_err());
    let mut received = 0;
    while let Ok(reply) = client.try_read() {
        assert_eq!(reply, bulk(&job));
        received += 1;
        // Input for a socket that has been closed would be answered with a reset.
        let _ = client.try_write("LPOP jobs".encode());
    }
    assert!(proxy.process.wait().success());
    assert_eq!(received, JOBS as i64 - redis.call("LLEN jobs").int());
}

#[test]
fn a_drain_runs_all_that_was_sent_behind_a_load() {
    let mut stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (mut client, gate) = stack.begin_load(&stack.proxy);
    // The write waits for the load, and behind it lies more than the proxy reads ahead.
    let filler = ["APPEND", "log", &"x".repeat(1000)].encode().repeat(100);
    client.write(["SET item:1 mine".encode(), filler].concat());
    stack.proxy.signal("TERM");
    eventually("it stops accepting", || Client::try_connect(&stack.proxy.address).is_err());
    gate.open();
    assert_eq!(client.read_many(102)[101].int(), 100_000);
    assert!(stack.proxy.process.wait().success());
}

#[test]
fn a_blocked_client_that_left_takes_no_job_however_much_it_sent() {
    let (redis, proxy) = plain("");
    let mut client = proxy.client();
    let filler = ["SET", "k", &"x".repeat(1000)].encode().repeat(20_000);
    client.write(["BLPOP jobs 0".encode(), "SELECT 0".encode(), filler].concat());
    wait_until_blocked(&redis, 1);
    drop(client);
    wait_until_blocked(&redis, 0);
    assert_eq!(redis.client().pipeline(["RPUSH jobs a", "LLEN jobs", "EXISTS k"])[1..], [":1\r\n", ":0\r\n"]);
}

#[test]
fn a_paused_write_of_a_client_that_left_does_not_run() {
    let (redis, proxy) = plain("");
    redis.client().ok("CLIENT PAUSE 60000 WRITE");
    let client = proxy.ask("INCR n");
    wait_until_blocked(&redis, 1);
    drop(client);
    proxy.wait_for_metric("clients", 0);
    redis.client().ok("CLIENT UNPAUSE");
    assert_eq!(redis.call("GET n"), nil());
}

/// Redis 8 does not answer such a login if it has other replies to send.
#[test]
fn a_failed_login_in_a_pipeline_is_answered() {
    let (redis, proxy) = plain("");
    redis.client().ok("ACL SETUSER app on >right ~* +@all");
    for login in ["AUTH app wrong", "HELLO 2 AUTH app wrong"] {
        let replies = proxy.client().pipeline(["PING", login, "ECHO next"]);
        assert!(replies[1].error().starts_with("WRONGPASS"));
        assert_eq!(replies[2], bulk("next"));
    }
    proxy.wait_for_metric("clients", 0);
}

#[test]
fn a_drain_delivers_every_job_that_a_blocking_command_took() {
    const JOBS: usize = 300;
    let (redis, mut proxy) = plain("drain_timeout = '1m'");
    let job = "j".repeat(100_000);
    redis.client().pipeline(vec![["RPUSH", "jobs", &job]; JOBS]);
    let mut client = proxy.client();
    // Most of these replies still lie in Redis when the drain begins. The last command really blocks.
    client.send_all(["BLPOP jobs 0"; JOBS + 1]);
    wait_until_blocked(&redis, 1);
    proxy.signal("TERM");
    eventually("it stops accepting", || Client::try_connect(&proxy.address).is_err());
    assert!(client.read_many(JOBS).iter().all(|reply| reply.items()[1] == bulk(&job)));
    assert_eq!(client.read_to_end(), "");
    assert!(proxy.process.wait().success());
}

#[test]
fn a_drain_that_has_given_up_on_a_blocking_command_sends_no_write_to_another_node() {
    let cluster = Cluster::start();
    let mut proxy = Proxy::start(&cluster.url(), "drain_timeout = '1m'");
    let mut client = proxy.client();
    let main = cluster.default_node_of(&mut client);
    let other = (main + 1) % cluster.nodes.len();
    let (jobs, count) = (cluster.key_on(main, "jobs"), cluster.key_on(other, "count"));
    client.pipeline([vec!["RPUSH", &jobs, "job"], vec!["BLPOP", &count, "0.001"]]);
    cluster.nodes[main].freeze();
    client.send_all([vec!["BLPOP", &jobs, "0"], vec!["INCR", &count]]);
    proxy.signal("TERM");
    // By now the command counts as blocked, and its node has been told that no more will come.
    assert!(client.is_silent_for(millis(1000)));
    cluster.nodes[main].thaw();
    let acknowledged = client.read_to_end().0.ends_with(b":1\r\n");
    assert!(proxy.process.wait().success());
    assert_eq!(cluster.nodes[other].call(["EXISTS", &count]).int() == 1, acknowledged);
}

#[test]
fn a_client_that_redis_has_closed_cannot_go_on_writing() {
    let (redis, proxy) = plain("redis.share_connections = false");
    let mut client = proxy.client();
    let id = client.call("CLIENT ID").int();
    assert_eq!(redis.call(format!("CLIENT KILL ID {id}")).int(), 1);
    eventually("a write fails", || client.try_write("INCR n".encode()).is_err());
}
