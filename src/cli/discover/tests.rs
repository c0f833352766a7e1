//! Traffic of known kinds, from MONITOR's lines to the ranking.

use std::path::Path;

use super::*;
use crate::config::FilledBy;

/// Commands with their times in milliseconds and their clients' ports.
#[derive(Default)]
struct Traffic(Vec<(u64, u64, String)>);

impl Traffic {
    fn send(&mut self, time: u64, client: u64, command: &str) -> &mut Self {
        self.0.push((time, client, command.to_owned()));
        self
    }

    /// Each of `size` clients reads the key, and sets it 100 ms later.
    fn herd(&mut self, time: u64, size: u64, key: &str) -> &mut Self {
        for client in 0..size {
            self.send(time + client, client, &format!("GET {key}"));
            self.send(time + client + 100, client, &format!("SET {key} value EX 300"));
        }
        self
    }

    /// Each of five clients sends `reads`, and `writes` 100 ms later. Commands are separated by semicolons.
    fn herd_of(&mut self, reads: &str, writes: &str) -> &mut Self {
        for client in 0..5 {
            reads.split("; ").for_each(|read| _ = self.send(client, client, read));
            writes.split("; ").for_each(|write| _ = self.send(client + 100, client, write));
        }
        self
    }

    fn report(&mut self) -> Report {
        Report::new(&self.ranking(), &Config::default())
    }

    fn ranking(&mut self) -> findings::Ranking {
        let mut analysis = Analysis::new(&Config::default());
        self.0.sort_by_key(|(time, ..)| *time);
        for (time, client, command) in &self.0 {
            let (sender, command) = command
                .strip_prefix("lua ")
                .map_or((format!("10.0.0.1:{client}"), &command[..]), |it| ("lua".into(), it));
            let words = command.replace(' ', "\" \"");
            analysis.read(format!("{}.{:03} [0 {sender}] \"{words}\"", time / 1000, time % 1000).as_bytes());
        }
        analysis.tracker.finish().rank()
    }

    /// Each pattern with its wasted builds and its build time in milliseconds.
    fn found(&mut self) -> Vec<String> {
        let rows = self.ranking().stampedes.into_iter().map(|((_, shape), herds)| {
            format!("{shape} {} {:.0}", herds.wasted(), herds.builds.average_time().as_secs_f64() * 1000.0)
        });
        rows.collect()
    }
}

#[test]
fn patterns_are_ranked_by_wasted_builds() {
    let mut traffic = Traffic::default();
    traffic
        .herd(0, 5, "user:1")
        .herd(0, 20, "shop:1")
        .herd(50, 10, "shop:2")
        .herd(0, 1, "alone:1")
        .herd(0, 2, "chance");
    assert_eq!(traffic.found(), ["shop:<id:int> 28 100", "user:<id:int> 4 100"]);
}

#[test]
fn hits_around_a_herd_count_neither_as_builds_nor_as_build_time() {
    // A read every 10 ms, on a pool, on two connections, or all on one. The key expires at 5 s, and a build takes 200 ms.
    for connections in [7, 2, 1] {
        let mut traffic = Traffic::default();
        for number in 0..1000 {
            let time = number * 10 + 1;
            traffic.send(time, number % connections, "GET hot");
            if (5000..5200).contains(&time) {
                traffic.send(time + 199, (number + 1) % connections, &format!("SETEX hot 60 built{number}"));
            }
        }
        assert_eq!(traffic.found(), ["hot 19 199"], "{connections}");
    }
}

#[test]
fn a_key_stampedes_again_once_it_has_expired_or_was_removed() {
    for removal in ["DEL k", "UNLINK other k", "FLUSHDB", "FLUSHALL ASYNC", "PEXPIRE k 1", "EXPIREAT k 1"] {
        assert_eq!(
            Traffic::default().herd(0, 5, "k").send(2000, 9, removal).herd(3000, 5, "k").found(),
            ["k 8 100"]
        );
    }
    assert_eq!(Traffic::default().herd(0, 5, "k").herd(301_000, 5, "k").found(), ["k 8 100"]);
}

#[test]
fn every_way_to_read_and_store_is_seen() {
    for (reads, writes) in [
        ("mget i k", "set k v nx px 9000; GET k"),
        ("GET k", "SETNX k v"),
        ("GET k", "PSETEX k 9000 v"),
        ("GET k", "MSET j v k v"),
        ("GETEX k PX 9000", "DEL k; SET k v"),
        ("HMGET k until data", "EVALSHA abc 1 k; lua HSET k until 1 data v; lua EXPIRE k 60"),
        ("HGETALL k", "HMSET k data v; EXPIRE k 60"),
        ("HGET k d", "MULTI; HMSET k d v; SADD tags k; EXPIRE k 60; EXEC"),
        ("LRANGE k 0 -1", "DEL k; RPUSH k a; RPUSH k b; RPUSH k c; EXPIRE k 60"),
        ("SMEMBERS k", "SADD k a b"),
        ("ZRANGE k 0 -1", "ZADD k 1 a; ZADD k 2 b"),
        ("JSON.GET k", "JSON.SET k $ 1"),
        ("MULTI; INCR n; EXEC; GET k", "SET k v"),
    ] {
        let mut traffic = Traffic::default();
        assert_eq!(traffic.herd_of(reads, writes).found(), ["k 4 100"], "{writes}");
        assert!(traffic.report().rules.contains("pattern = \"k\""), "{reads}");
    }
}

#[test]
fn a_collection_that_grows_while_it_is_read_is_no_herd() {
    let mut traffic = Traffic::default();
    for n in 0..100 {
        traffic.send(n * 10, n % 7, "LRANGE feed 0 9").send(n * 10 + 500, 9, &format!("LPUSH feed post{n}"));
    }
    assert_eq!(traffic.found(), [""; 0]);
}

#[test]
fn a_herd_that_no_rule_can_hold_is_only_reported() {
    for reads in ["MULTI; TTL k; GET k; EXEC", "WATCH k; GET k", "EVALSHA abc 1 k; lua GET k"] {
        let report = Traffic::default().herd_of(reads, "SET k v").report();
        assert!(report.rules.is_empty() && report.table.contains("inside MULTI"), "{reads}");
    }
}

#[test]
fn keys_that_are_written_together_share_a_rule_unless_that_takes_in_a_cart() {
    let mut traffic = Traffic::default();
    traffic.herd_of("GET app:head:1", "SET app:head:1 v; SET app:html:1 v; SET session:1 v");
    assert_eq!(traffic.found(), ["app:<rest:rest> 4 100"]);
    traffic.send(0, 9, "SET app:cart:1 v").send(1, 9, "GET app:cart:1").send(2, 9, "SET app:cart:1 w");
    assert_eq!(traffic.found(), ["app:head:<id:int> 4 100", "app:html:<id:int> 4 100"]);
    let found = Traffic::default().herd_of("GET app:page", "SET app:page v; SET app:session:1 v").found();
    assert_eq!(found, ["app:page 4 100"]);
}

#[test]
fn a_slow_second_write_and_a_reader_between_the_two_do_not_part_them() {
    let mut traffic = Traffic::default();
    traffic.herd(0, 5, "app:head:1");
    (0..5).for_each(|client| _ = traffic.send(400 + client, client, "SET app:html:1 v"));
    traffic.send(500, 9, "GET app:html:1").send(501, 9, "SET app:html:1 w");
    assert_eq!(traffic.found(), ["app:<rest:rest> 4 100"]);
}

#[test]
fn sessions_counters_and_locks_are_set_aside_whatever_their_names() {
    let mut traffic = Traffic::default();
    // A page's parallel requests each read and save the session, and so does every later request.
    for user in 0..20 {
        traffic.herd(0, 3, &format!("a:{user}")).herd(2000, 3, &format!("a:{user}"));
    }
    // A counter that is read and set, and one that is created and then incremented.
    for round in 0..5 {
        traffic.herd(round * 200, 10, "b");
    }
    for client in 0..10 {
        traffic.send(0, client, "GET c").send(5, client, "SET c 0 NX EX 60").send(6, client, "INCR c");
        traffic.send(0, client, "GET d").send(5, client, &format!("SET d token{client} NX PX 9000"));
    }
    traffic.send(300, 0, "DEL d");
    assert_eq!(traffic.found(), [""; 0]);
    assert_eq!(traffic.ranking().set_aside.len(), 3);
    assert!(traffic.report().table.contains("Left out: a:<id:int>, used as a session"));
    assert_eq!(
        Traffic::default().herd(0, 9, "PHPREDIS_SESSION:1").herd(0, 9, "herdgate:{1}l:k").found(),
        [""; 0]
    );
}

#[test]
fn a_cache_that_is_also_written_through_is_reported() {
    let mut traffic = Traffic::default();
    for update in 0..50 {
        traffic.send(2000 + update * 10, 1, "GET k").send(2005 + update * 10, 99, "SET k new EX 300");
    }
    assert_eq!(traffic.herd(0, 5, "k").found(), ["k 4 100"]);
}

#[test]
fn several_names_in_one_place_become_a_capture_unless_that_takes_in_a_counter() {
    let mut traffic = Traffic::default();
    traffic.herd(0, 3, "tea:green:price").herd(0, 3, "tea:oolong:price");
    assert_eq!(traffic.found(), ["tea:green:price 2 100", "tea:oolong:price 2 100"]);
    assert_eq!(
        traffic.herd(0, 3, "tea:pu-erh:price").herd(0, 3, "tea:7:price").found(),
        ["tea:<name>:price 8 100"]
    );
    assert_eq!(traffic.send(0, 0, "INCR tea:views:price").found().len(), 4);
}

#[test]
fn a_slow_build_is_seen_among_more_keys_than_are_remembered() {
    let (mut traffic, padding) = (Traffic::default(), "x".repeat(1000));
    for number in 0..30_000 {
        traffic.send(10 + number / 10, 9, &format!("GET {padding}{number}"));
    }
    for client in 0..3 {
        traffic.send(0, client, "GET slow").send(4000 + client * 1500, client, "SET slow v");
    }
    assert_eq!(traffic.found(), ["slow 2 5500"]);
}

#[test]
fn the_rules_are_valid_and_match_their_keys_whatever_those_hold() {
    let keys = ["a:1", "a:1:2", r#"it's\"${HOME}$${x}\\:1"#, "<b>:{tag}:1", "茶:1"];
    let mut traffic = Traffic::default();
    keys.iter().for_each(|key| _ = traffic.herd(0, 3, key));
    traffic.send(0, 0, "GET slow").send(0, 1, "GET slow").send(0, 2, "GET slow");
    traffic.send(1100, 0, "SET slow v").send(1100, 1, "SET slow v").send(1100, 2, "SET slow v");
    let report = traffic.report();
    let rules = Config::parse(&report.rules, Path::new("")).unwrap().config.rules;
    let fill_timeout = |key: &str| {
        let key = key.replace(r#"\""#, "\"").replace(r"\\", r"\");
        let rule = rules.iter().find(|rule| rule.pattern.matches(key.as_bytes()));
        let FilledBy::Client { fill_timeout } = rule.expect(&report.rules).filled_by else { panic!() };
        fill_timeout.as_millis()
    };
    assert_eq!((keys.map(fill_timeout), fill_timeout("slow")), ([800; 5], 800));
    assert_eq!(report.rules.matches("longer than the 800 ms").count(), 1);
}
