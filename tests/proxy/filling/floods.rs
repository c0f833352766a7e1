//! What reads and deletes leave in Redis is bounded.

use super::*;

#[test]
fn a_flood_of_misses_leaves_few_records_and_spares_a_build_that_has_waiters() {
    let (redis, [proxy, other]) = fleet(PATIENT);
    let mut builder = builder(&proxy, "item:1");
    let mut waiter = waiter(&other, "item:1");
    // Only 128 keys of this length fit in the bound on bytes.
    let replies = proxy.client().pipeline((0..400).map(|id| format!("GET item:{id:04091}")));
    assert!(replies.iter().all(Reply::is_nil));
    eventually("the oldest have made room", || redis.call("DBSIZE").int() <= 129);
    assert_eq!(redis.info("expired_keys").unwrap(), "0");
    builder.ok("SET item:1 built");
    assert_eq!(waiter.read(), bulk("built"));
}

#[test]
fn a_flood_of_deletes_leaves_only_the_latest_marks_under_both_kinds_of_rule() {
    let (settle, origin) = ("settle = '10m'", Origin::start());
    for config in [config(settle), item_config(&origin, settle)] {
        for (count, digits, most) in [(5000, 1, 4096), (400, 4091, 128)] {
            let redis = Redis::start();
            let proxy = Proxy::start(&redis.url(), &config);
            let deletes =
                (0..count).map(|id| format!("DEL item:x{id:0digits$}")).chain(["DEL item:1".into()]);
            assert!(proxy.client().pipeline(deletes).iter().all(|reply| reply.int() == 0));
            assert!((most - 1..=most).contains(&redis.call("DBSIZE").int()), "{count} under {config}");
            assert_eq!(redis.call(["EXISTS", &RECORD_KEY.replace("}f:", "}s:")]).int(), 1);
        }
    }
}
