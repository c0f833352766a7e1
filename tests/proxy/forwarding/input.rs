//! Inline commands, malformed requests, limits and sockets.

use super::*;

/// All that a server says to these bytes and the end of input.
fn answer(address: &str, input: &[u8]) -> Reply {
    let mut client = Client::connect(address);
    client.write(input);
    client.half_close();
    client.read_to_end()
}

#[test]
fn inline_commands_are_read_as_redis_reads_them() {
    let (redis, proxy) = plain("");
    for input in [
        &b"PING\r\nping\n\r\n\n  ECHO \t hi \r\n*0\r\n*-1\r\nPING\r\n"[..],
        b"ECHO \"a b\\x41\\n\\\"\"\r\nECHO 'it\\'s'\r\nECHO \"\"\r\nECHO \xfe\xfd\r\n",
        b"SET k v\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\nGET k\r\nGET",
        b"PING\r\nQUIT\r\nPING\r\n",
    ] {
        let expected = answer(&redis.address(), input);
        assert!(!expected.0.is_empty());
        assert_eq!(answer(&proxy.address, input), expected, "{}", input.escape_ascii());
    }
}

#[test]
fn malformed_input_gets_the_error_of_redis_and_harms_no_one_else() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    let mut bystander = crowd.admit(&redis, proxy.client());
    let long = |start: &[u8]| [start, &[b'1'; 64 * 1024 + 1]].concat();
    let inputs = [
        &b"*x\r\n"[..],
        b"*+1\r\n",
        b"*99999999999\r\n",
        b"*1\r\n:1\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n$01\r\na\r\n",
        b"*2\r\n$3\r\nGET\r\n$536870913\r\n",
        b"GET \"k\r\n",
        &long(b""),
        &long(b"*"),
    ];
    for (number, input) in inputs.into_iter().enumerate() {
        let said = |mut client: Client| {
            client.write([b"STRLEN k\r\n", input].concat());
            client.read_to_end()
        };
        let expected = said(redis.client());
        assert!(expected.0.starts_with(b":0\r\n-ERR Protocol error"), "{expected:?}");
        assert_eq!(said(crowd.admit(&redis, proxy.client())), expected, "input {number}");
        assert_eq!(bystander.call("INCR n").int(), number as i64 + 1);
    }
    // These are the errors of Redis 7. Valkey 9 takes the first input, and Redis 8.8 waits for the end of the second.
    for (input, cause) in [
        (&b"GET 'k'k\r\n"[..], "unbalanced quotes in request"),
        (&long(b"*1\r\n$"), "too big bulk count string"),
    ] {
        let mut client = crowd.admit(&redis, proxy.client());
        client.write(input);
        assert_eq!(client.read_to_end(), Reply(format!("-ERR Protocol error: {cause}\r\n").into()));
    }
}

#[test]
fn a_request_may_come_a_byte_at_a_time_and_holds_no_one_up() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    let [mut slow, mut other] = [(); 2].map(|()| crowd.admit(&redis, proxy.client()));
    let value = b"\r\n*1\r\n\0\xff";
    for byte in [&b"SET"[..], b"k", value].encode() {
        assert_eq!(other.call("GET k"), nil());
        slow.write([byte]);
    }
    assert_eq!(slow.read(), "+OK\r\n");
    assert_eq!(other.call("GET k"), bulk(value));
}

#[test]
fn replies_still_come_after_a_half_close() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let gate = stack.origin.hold();
    let mut client = stack.proxy.client();
    client.send_all(["INCR n", "GET item:1", "SELECT 1", "INCR n"]);
    client.half_close();
    gate.reached();
    gate.open();
    assert_eq!(client.read_to_end(), ":1\r\n$3\r\none\r\n+OK\r\n:1\r\n");
}

#[test]
fn requests_of_a_client_that_left_at_once_are_still_run() {
    let (redis, proxy) = plain("");
    proxy.client().send_all(["INCR n"; 100]);
    eventually("all have run", || redis.call("GET n") == bulk("100"));
}

#[test]
fn size_limits_refuse_before_the_data_comes() {
    let (_redis, proxy) = plain("limits = { max_bulk_size = '1MiB', max_request_size = '2MiB' }");
    let most = vec![b'x'; 1 << 20];
    proxy.client().ok([&b"SET"[..], b"k", &most]);

    let mut client = proxy.client();
    client.write("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1048577\r\n");
    assert_eq!(client.read_to_end(), "-ERR Protocol error: invalid bulk length\r\n");

    let mut client = proxy.client();
    client.write([&b"*3\r\n$3\r\nSET\r\n"[..], &bulk(&most).0, b"$1048576\r\n"].concat());
    assert!(client.read_to_end().error().contains("limits.max_request_size"));
}

#[test]
fn clients_beyond_max_clients_are_refused_until_one_leaves() {
    let (_redis, proxy) = plain("limits.max_clients = 3");
    let mut herd = Herd::send(&[&proxy], 3, "PING");
    assert_eq!(proxy.client().read_to_end(), "-ERR max number of clients reached\r\n");
    assert_eq!((proxy.metric("clients"), proxy.metric("clients_refused_total")), (3, 1));
    assert_eq!(herd.reply(), "+PONG\r\n");
    herd.0.pop();
    eventually("there is room", || proxy.client().try_call("PING").is_ok_and(|reply| reply == "+PONG\r\n"));
}

#[test]
fn the_limit_of_redis_on_clients_is_passed_on() {
    let (redis, proxy) = plain("");
    let mut admin = redis.client();
    admin.ok("CONFIG SET maxclients 1");
    assert_eq!(proxy.client().read_to_end(), "-ERR max number of clients reached\r\n");
}

#[test]
fn unix_sockets_work_on_both_sides() {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.set("/1", "one");
    let socket = redis.folder().join("proxy.sock");
    let config = format!("listen = 'unix:{}'\n{}", socket.display(), item_config(&origin, ""));
    let start = || Proxy::start(&format!("unix://{}", redis.socket().display()), &config);
    // Killed, so that it leaves its socket behind.
    drop(start());
    let mut proxy = start();
    assert_eq!(proxy.call("GET item:1"), bulk("one"));
    assert!(proxy.call("CLIENT INFO").text().contains("redis.sock"));
    proxy.signal("TERM");
    assert!(proxy.process.wait().success() && !socket.exists());
}

#[test]
fn an_address_in_use_is_an_error_and_is_left_alone() {
    let redis = Redis::start();
    let file = redis.folder().join("redis.conf");
    let unix = |path: &std::path::Path| format!("unix:{}", path.display());
    let other = Relay::start(&redis.address());
    for address in [other.address(), unix(&redis.socket()), unix(&file)] {
        let mut proxy = Proxy::spawn(&redis.url(), &format!("listen = '{address}'"), |_, _| {});
        assert!(!proxy.process.wait().success());
        proxy.wait_for_log(&format!("cannot listen on {address}"));
    }
    assert!(file.is_file() && redis.socket().exists());
}
