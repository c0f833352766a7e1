//! A value that may have been built from old data is stored, and is soon gone. Any other keeps its TTL.

use super::*;

const STRING: &str = "SET @ old EX 3600";
const HASH: &str = "HSET @ field old; EXPIRE @ 3600";
/// With this, only a build that an invalidation overtook is in doubt.
const NO_SETTLE: &str = "fill_timeout = '10m'\nsettle = '0s'";
const LONG_SETTLE: &str = "fill_timeout = '10m'\nsettle = '1m'";

/// Waits until the key is gone or has at most a second left. In a Cluster that may follow the write's reply.
#[track_caller]
fn await_doubt(mut direct: Client, key: &str) {
    eventually(&format!("{key} is in doubt"), || matches!(direct.call(["PTTL", key]).int(), -2 | 0..=1000));
}

#[track_caller]
fn assert_kept(redis: &Redis, key: &str) {
    let ttl = redis.call(["TTL", key]).int();
    assert!(ttl > 3000, "{key} has a TTL of {ttl}");
}

#[test]
fn a_build_that_an_invalidation_overtook_is_short_lived_whichever_proxies_they_pass() {
    let invalidations =
        ["DEL @", "UNLINK @", "GETDEL @", "EXPIRE @ 0", "MULTI; DEL @; EXEC", "FLUSHDB", "FLUSHALL"];
    on_each_topology(NO_SETTLE, |direct, proxies| {
        let mut keys = (0..).map(neighbour);
        for invalidation in invalidations {
            for (deleter, writer, fill) in [(0, 0, HASH), (1, 0, STRING), (0, 1, STRING), (1, 1, HASH)] {
                let key = keys.next().unwrap();
                println!("{key}: {invalidation} through proxy {deleter}, then {fill} through proxy {writer}");
                builder(&proxies[0], &key);
                run(&mut proxies[deleter].client(), invalidation, &key);
                assert!(!run(&mut proxies[writer].client(), fill, &key).iter().any(Reply::is_error));
                await_doubt(direct.client(), &key);
            }
        }
    });
}

#[test]
fn a_slow_builder_that_writes_after_a_newer_one_is_still_doubted() {
    let (redis, [proxy]) = fleet(NO_SETTLE);
    show_build(&proxy, 100);
    let mut slow = builder(&proxy, "item:1");
    proxy.call("DEL item:1");
    builder(&proxy, "item:1").ok("SET item:1 new EX 3600");
    run(&mut slow, STRING, "item:1");
    await_doubt(redis.client(), "item:1");
}

#[test]
fn a_slow_builder_is_still_doubted_after_a_reader_that_timed_out_has_written() {
    let (redis, [proxy]) = fleet("fill_timeout = '5s'\nsettle = '5s'");
    proxy.call("DEL item:1");
    let (mut slow, mut timed_out) = (builder(&proxy, "item:1"), proxy.client());
    age_build(&redis, 5001);
    assert_eq!(timed_out.call("GET item:1"), nil());
    for builder in [&mut timed_out, &mut slow] {
        run(builder, STRING, "item:1");
        await_doubt(redis.client(), "item:1");
    }
}

#[test]
fn a_flush_that_no_proxy_sees_does_not_end_the_doubt_of_an_earlier_delete() {
    let (redis, proxies) = fleet::<2>(NO_SETTLE);
    builder(&proxies[0], "item:1");
    proxies[0].call("DEL item:1");
    redis.client().ok("FLUSHALL");
    run(&mut proxies[1].client(), STRING, "item:1");
    await_doubt(redis.client(), "item:1");
}

#[test]
fn a_slow_builder_on_a_shared_connection_wakes_no_reader_who_came_after_a_delete() {
    let (redis, [proxy]) = fleet("fill_timeout = '4s'\nsettle = '0s'");
    show_build(&proxy, 2500);
    let mut slow = proxy.client();
    // The same read twice in a row is taken for two threads'.
    assert_eq!(slow.pipeline(["GET item:1", "GET item:1"]), [nil(), nil()]);
    proxy.call("DEL item:1");
    age_build(&redis, 4000);
    builder(&proxy, "item:1");
    let mut late = waiter(&proxy, "item:1");
    run(&mut slow, STRING, "item:1");
    assert_eq!(late.read(), nil());
}

#[test]
fn an_old_builders_write_wakes_no_later_reader_although_another_write_took_its_nil() {
    let (_redis, [proxy, other]) = fleet(NO_SETTLE);
    let mut slow = proxy.client();
    // The same read twice in a row is taken for two threads'.
    assert_eq!(slow.pipeline(["GET item:1", "GET item:1"]), [nil(), nil()]);
    other.client().pipeline(["SET item:1 a", "SET item:1 b"]);
    other.call("DEL item:1");
    builder(&other, "item:1");
    let mut late = waiter(&other, "item:1");
    run(&mut slow, STRING, "item:1");
    assert_eq!(late.read(), nil());
}

#[test]
fn an_unannounced_value_is_not_blamed_on_a_builder_that_was_given_up_on() {
    let (redis, [proxy]) = fleet("fill_timeout = '4s'\nsettle = '1m'");
    show_build(&proxy, 2500);
    builder(&proxy, "item:1");
    proxy.call("DEL item:1");
    age_build(&redis, 4000);
    builder(&proxy, "item:1");
    let mut late = waiter(&proxy, "item:1");
    redis.client().ok("SET item:1 new");
    assert_eq!(late.read(), bulk("new"));
}

#[test]
fn what_is_built_soon_after_a_delete_lives_only_until_settle_is_up() {
    on_each_topology(LONG_SETTLE, |direct, proxies| {
        for (key, fill) in [(neighbour("string"), STRING), (neighbour("hash"), HASH)] {
            proxies[1].call(["DEL", &key]);
            run(&mut builder(&proxies[0], &key), fill, &key);
            eventually("its life is cut", || (20..=60).contains(&direct.call(["TTL", &key]).int()));
        }
        proxies[0].wait_for_metric("doubted_values_total", 2);
    });
}

#[test]
fn no_later_ttl_keeps_a_doubted_value_under_either_kind_of_rule_even_if_its_proxy_is_killed() {
    let (settle, origin) = ("settle = '4s'", Origin::start());
    origin.script(|_| (200, "old".into()));
    for config in [config(settle), item_config(&origin, settle)] {
        let redis = Redis::start();
        let [mut first, second] = [(); 2].map(|()| Proxy::start(&redis.url(), &config));
        eventually("both listen", || redis.call("PUBSUB NUMSUB herdgate:wake").items()[1].int() == 2);
        let touches =
            ["EXPIRE @ 3600", "GETEX @ EX 3600", "GETEX @ PERSIST", "PERSIST @", "PERSIST @; SETNX @ new"];
        for (id, touch) in touches.iter().enumerate() {
            let (key, mut client) = (format!("item:{id}"), first.client());
            if run(&mut client, "DEL @; GET @", &key)[1].is_nil() {
                run(&mut client, STRING, &key);
            }
            let reply = run(&mut second.client(), touch, &key).remove(0);
            assert!(reply == ":1\r\n" || reply == bulk("old"), "{touch}: {reply:?}");
        }
        first.process.kill();
        eventually("all are gone", || redis.call("KEYS item:*") == array([]));
    }
}

#[test]
fn readers_who_came_after_a_delete_get_one_new_build_and_not_the_old_one() {
    on_each_topology(NO_SETTLE, |direct, proxies| {
        expect_slow_builds(proxies);
        let (mut slow, mut editor) = (builder(&proxies[0], "item:1"), proxies[1].client());
        editor.call("DEL item:1");
        let mut editor = held(&proxies[1], editor, "GET item:1");
        let mut next = waiter(&proxies[1], "item:1");
        slow.ok("SET item:1 old EX 3600");
        assert_eq!(editor.read(), nil());
        editor.ok("SET item:1 new EX 3600");
        assert_eq!((next.read(), direct.call("TTL item:1").int() > 3000), (bulk("new"), true));
    });
}

#[test]
fn a_write_that_answers_no_miss_and_a_fill_that_deletes_first_keep_their_ttl() {
    let (redis, [proxy]) = fleet(LONG_SETTLE);
    // What is sent in turn, parted by `|`.
    let cases = [
        "GET @ | SET @ v EX 3600",
        "DEL @ | SET @ v EX 3600",
        "DEL @ | HSET @ a 1 | EXPIRE @ 3600",
        "GET @ | EXPIRE @ 60 | SET @ v EX 3600",
        "DEL @ | GET @ | SET @ doubted EX 3600 | SET @ v EX 3600",
        "GET @ | DEL @; SET @ v EX 3600",
        "HGETALL @ | DEL @; HSET @ a 1; EXPIRE @ 3600",
        "LRANGE @ 0 -1 | MULTI; DEL @; RPUSH @ a; EXPIRE @ 3600; EXEC",
    ];
    for (id, case) in cases.into_iter().enumerate() {
        let (key, mut client) = (format!("item:{id}"), proxy.client());
        case.split('|').for_each(|commands| drop(run(&mut client, commands, &key)));
        assert_kept(&redis, &key);
    }
}

#[test]
fn a_delete_sent_by_itself_before_each_fill_is_learned_as_a_habit() {
    let (redis, [proxy]) = fleet(LONG_SETTLE);
    for id in 0..12 {
        let key = format!("item:{id}");
        let mut builder = builder(&proxy, &key);
        builder.call(["DEL", &key]);
        run(&mut builder, STRING, &key);
    }
    assert!(redis.call("TTL item:0").int() <= 60);
    assert_kept(&redis, "item:11");

    // Another client's delete is no part of the habit.
    let mut builder = builder(&proxy, "item:edited");
    proxy.call("DEL item:edited");
    builder.call("DEL item:edited");
    run(&mut builder, STRING, "item:edited");
    assert!(redis.call("TTL item:edited").int() <= 60);
}

#[test]
fn sessions_and_locks_under_a_broad_pattern_are_never_doubted() {
    let (redis, [proxy]) = fleet(LONG_SETTLE);
    for (id, invalidation) in ["DEL @", "FLUSHDB"].into_iter().enumerate() {
        for key in [format!("item:session-{id}"), format!("item:cartLock-{id}")] {
            let mut builder = builder(&proxy, &key);
            run(&mut proxy.client(), invalidation, &key);
            run(&mut builder, STRING, &key);
            assert_kept(&redis, &key);
        }
    }
}

#[test]
fn a_delete_in_a_full_redis_succeeds_and_still_puts_the_build_in_doubt() {
    let (redis, [proxy]) = fleet(NO_SETTLE);
    let mut builder = builder(&proxy, "item:1");
    redis.client().pipeline(["SET item:2 stored", "CONFIG SET maxmemory 1"]);
    assert_eq!(proxy.client().pipeline(["DEL item:1", "DEL item:2"]), [":0\r\n", ":1\r\n"]);
    redis.client().ok("CONFIG SET maxmemory 0");
    assert_eq!(run(&mut builder, STRING, "item:1"), ["+OK\r\n"]);
    await_doubt(redis.client(), "item:1");
}

#[test]
fn users_with_a_narrow_acl_write_as_they_would_directly_and_are_doubted_too() {
    let (redis, proxies) = fleet::<2>(NO_SETTLE);
    redis.client().ok("ACL SETUSER ann on >pw ~item:* +get +set +del");
    let mut clients = proxies.each_ref().map(Proxy::client);
    clients.iter_mut().for_each(|client| client.ok("AUTH ann pw"));
    // The first delete through each proxy finds out what the user may do.
    for (key, deleter) in [("item:1", 0), ("item:2", 1), ("item:3", 0), ("item:4", 1)] {
        assert_eq!(clients[0].call(["GET", key]), nil());
        assert_eq!(clients[deleter].call(["DEL", key]).int(), 0);
        assert_eq!(run(&mut clients[1 - deleter], STRING, key), ["+OK\r\n"]);
        await_doubt(redis.client(), key);
    }
}

#[test]
fn a_fill_that_goes_straight_to_redis_after_a_delete_is_doubted_too() {
    let (redis, [proxy]) = fleet(NO_SETTLE);
    builder(&proxy, "item:1");
    proxy.call("DEL item:1");
    run(&mut redis.client(), HASH, "item:1");
    await_doubt(redis.client(), "item:1");
}
