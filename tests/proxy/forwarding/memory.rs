//! Large requests in a small container.

use std::process::Command;

use super::*;

const MIB: usize = 1 << 20;

/// A proxy that the kernel ends if it takes more than 256 MiB.
fn small(redis: &Redis) -> Proxy {
    Proxy::start_with(&redis.url(), "", |command, _| {
        let mut limited = Command::new("prlimit");
        limited.arg(format!("--data={}", 256 * MIB)).arg(command.get_program()).args(command.get_args());
        *command = limited;
    })
}

fn start_of_set(length: usize) -> String {
    format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${length}\r\n")
}

#[test]
fn many_large_writes_get_through_beside_a_client_that_stopped_halfway() {
    let (redis, value) = (Redis::start(), vec![b'x'; 16 * MIB]);
    let proxy = small(&redis);
    let mut stopped = proxy.allow("memory was short").client();
    stopped.write([start_of_set(20 * MIB).as_bytes(), &value].concat());
    std::thread::scope(|scope| {
        for mut client in (0..30).map(|_| proxy.client()) {
            let value = &value;
            scope.spawn(move || client.ok([&b"SET"[..], b"big", value]));
        }
    });
    assert_eq!(proxy.call("STRLEN big").int(), 16 * MIB as i64);
}

#[test]
fn a_request_that_cannot_fit_is_refused_before_its_data_comes() {
    let redis = Redis::start();
    let proxy = small(&redis);
    let mut client = proxy.client();
    client.call("PING");
    client.write(start_of_set(200 * MIB));
    assert!(client.read_to_end().error().contains("the proxy's memory"));
}
