//! A rule is trusted only while there is proof that its changes arrive. Without it, its values are short-lived.

use std::thread;

use super::*;

const FALLEN_BACK: &str = "no proof that the change log is followed";
const MAX_LAG_MS: i64 = 3000;

fn impatient(shops: &Shops, rules: &str) -> String {
    shops.config(&format!("changes.max_lag = '{MAX_LAG_MS}ms'\n{rules}"))
}

fn brand_names() -> String {
    rule("brand:<id:int>", "SELECT name FROM brand WHERE id = $1", "{ table = 'brand', columns.id = 'id' }")
}

/// Loads the key anew, and says whether it then outlives `max_lag`.
fn lives_long(proxy: &Proxy, redis: &Redis, key: &str) -> bool {
    redis.call(["DEL", key]);
    proxy.call(["GET", key]);
    redis.call(["PTTL", key]).int() > MAX_LAG_MS
}

/// Stops the server's process that sends the stream, until the result is dropped.
struct FrozenSender(String);

impl FrozenSender {
    fn new(shops: &Shops) -> Self {
        let sender = Self(shops.sql("SELECT pid FROM pg_stat_replication"));
        sender.signal("STOP");
        sender
    }

    fn signal(&self, name: &str) {
        Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0)]).status().unwrap();
    }
}

impl Drop for FrozenSender {
    fn drop(&mut self) {
        self.signal("CONT");
    }
}

#[test]
fn a_table_that_was_made_again_has_short_lived_values_on_every_proxy_until_it_is_published() {
    let (shops, redis) = (Shops::new(Engine::Postgres), Redis::start());
    shops.sql("DROP PUBLICATION herdgate; CREATE PUBLICATION herdgate FOR TABLE shop, brand");
    let fleet =
        [(); 2].map(|()| start_proxy(&redis.url(), &impatient(&shops, &(shop_names() + &brand_names()))));
    for proxy in &fleet {
        proxy.allow(FALLEN_BACK).allow("leaves out public.shop");
    }
    eventually("a proxy reads the log", || fleet.iter().any(is_reading));
    shops.sql(
        "BEGIN; DROP TABLE shop; CREATE TABLE shop (id int PRIMARY KEY, name text);
         INSERT INTO shop VALUES (1, 'a'), (2, 'b'); COMMIT",
    );
    for proxy in &fleet {
        eventually("its values are short-lived", || !lives_long(proxy, &redis, "shop:1"));
        eventually("the other rule's are not", || lives_long(proxy, &redis, "brand:1"));
    }
    assert!(!fleet.iter().any(is_reading));
    shops.sql("UPDATE shop SET name = 'z'");
    becomes(&fleet[0], "shop:1 shop:2", "z z");

    shops.sql("ALTER PUBLICATION herdgate ADD TABLE shop");
    for proxy in &fleet {
        eventually("its values live long again", || lives_long(proxy, &redis, "shop:1"));
    }
}

#[test]
fn a_table_that_stops_being_logged_has_short_lived_values() {
    let (shops, redis) = (Shops::new(Engine::Postgres), Redis::start());
    let proxy = start_proxy(&redis.url(), &impatient(&shops, &shop_names()));
    proxy.allow(FALLEN_BACK).allow("public.shop is unlogged");
    await_reading(&proxy);
    becomes(&proxy, "shop:1", "a");
    shops.sql("ALTER TABLE shop SET UNLOGGED");
    // The clearing for the table's change can bring the first name by chance, but not the second.
    for name in ["y", "z"] {
        shops.sql(&format!("UPDATE shop SET name = '{name}'"));
        becomes(&proxy, "shop:1", name);
    }
    eventually("its values are short-lived", || !lives_long(&proxy, &redis, "shop:1"));
    assert!(!is_reading(&proxy));
}

#[test]
fn a_stream_that_is_stuck_gets_its_rule_cleared_once() {
    let (shops, redis) = (Shops::alone(Engine::Postgres), Redis::start());
    let fleet = [(); 2].map(|()| start_proxy(&redis.url(), &impatient(&shops, &shop_names())));
    fleet.iter().for_each(|proxy| _ = proxy.allow(FALLEN_BACK));
    eventually("a proxy reads the log", || fleet.iter().any(is_reading));
    eventually("values live long", || lives_long(&fleet[0], &redis, "shop:1"));
    let clearings = || fleet.iter().map(unplanned_clearings).sum::<u64>();
    let before = clearings();

    let _frozen = FrozenSender::new(&shops);
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    eventually("no proxy claims to read the log", || !fleet.iter().any(is_reading));
    becomes(&fleet[0], "shop:1", "z");
    shops.sql("UPDATE shop SET name = 'y' WHERE id = 1");
    becomes(&fleet[1], "shop:1", "y");
    assert_eq!(clearings(), before + 1);
}

/// The server is as silent while it works through a large transaction on a table that is not published.
#[test]
fn a_silent_stream_is_waited_for_and_a_dead_one_is_not() {
    let (shops, redis) = (Shops::alone(Engine::Postgres), Redis::start());
    let relay = Relay::start(&format!("127.0.0.1:{}", shops.server().port));
    let url = shops.url.replace(&format!("127.0.0.1:{}", shops.server().port), &relay.address());
    let proxy = start_proxy(
        &redis.url(),
        &shops.config(&shop_names()).replace(&shops.url, &format!("{url}?sslmode=disable")),
    );
    await_reading(&proxy);
    becomes(&proxy, "shop:1", "a");
    let frozen = FrozenSender::new(&shops);
    thread::sleep(std::time::Duration::from_secs(12));
    assert!(!proxy.log().contains("did not answer in time"));
    drop(frozen);
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    becomes(&proxy, "shop:1", "z");

    // The proxy never hears that the server has ended the stream.
    let _farewell = relay.hold_reply("terminating connection");
    shops.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
    shops.sql("UPDATE shop SET name = 'y' WHERE id = 1");
    becomes(&proxy, "shop:1", "y");
}

#[test]
fn a_database_that_is_away_leaves_the_cache_full() {
    let (shops, redis) = (Shops::alone(Engine::Postgres), Redis::start());
    let proxy = start_proxy(&redis.url(), &impatient(&shops, &shop_names()));
    await_reading(proxy.allow(FALLEN_BACK));
    eventually("values live long", || lives_long(&proxy, &redis, "shop:1"));
    shops.server().stop_fast();
    // A reader tries once a second.
    eventually("twice max_lag has passed", || proxy.log().matches(INTERRUPTED).count() > 6);
    assert!(redis.call("PTTL shop:1").int() > MAX_LAG_MS);
}

#[test]
fn a_proxy_with_a_new_rule_takes_the_log_from_one_without() {
    for shops in Engine::servers().map(Shops::new) {
        let old = shops.follow(&shop_names());
        old.becomes("shop:1", "a");
        let new = start_proxy(&old.redis.url(), &shops.config(&(shop_names() + &brand_names())));
        await_reading(&new);
        becomes(&new, "brand:1", "Leaf");
        shops.sql("UPDATE brand SET name = 'Root'");
        becomes(&new, "brand:1", "Root");
        old.still_holds("shop:1", "a");
    }
}

/// Its last step can fail only on an older minor release, such as the 17.4 that `scripts/test-conda` runs.
#[test]
fn a_write_that_was_open_when_its_table_was_published_is_not_missed() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql("DROP PUBLICATION herdgate; CREATE PUBLICATION herdgate FOR TABLE shop");
    let follower = shops.follow(&shop_names());
    shops.with_open_write("UPDATE brand SET name = 'Root'", || {
        shops.sql("ALTER PUBLICATION herdgate ADD TABLE brand");
        let key = follower.redis.call("KEYS herdgate:*p:db").items().remove(0).text();
        // The second reload shows that the next reader knows of the write too.
        for (more, cleared, value) in
            [(brand_names(), "brand:1", "Leaf"), (brand_names() + &shop_counts(), "count:1", "3")]
        {
            follower.redis.client().ok(["SET", cleared, "old"]);
            follower.proxy.allow("only after a restart").rewrite(&shops.config(&(shop_names() + &more)));
            follower.becomes(cleared, value);
            let checkpoint = follower.redis.call(["GET", &key]);
            shops.sql("UPDATE shop SET brand_id = 1");
            eventually("the position is saved", || follower.redis.call(["GET", &key]) != checkpoint);
        }
        follower.becomes("brand:1", "Leaf");
    });
    follower.becomes("brand:1", "Root");
    await_reading(&follower.proxy);
    follower.becomes("brand:1", "Root");
    shops.sql("UPDATE brand SET name = 'Stem'");
    follower.becomes("brand:1", "Stem");
}

/// Like the test above, this can fail only on an older minor release.
#[test]
fn a_finished_write_that_was_open_when_its_table_was_published_hides_no_later_one() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql("DROP PUBLICATION herdgate; CREATE PUBLICATION herdgate FOR TABLE shop");
    let Follower { proxy, redis } = shops.follow(&shop_names());
    drop(proxy);
    shops.with_open_write("UPDATE brand SET name = 'Root'", || {
        shops.sql("ALTER PUBLICATION herdgate ADD TABLE brand");
    });
    let proxy = start_proxy(&redis.url(), &shops.config(&(shop_names() + &brand_names())));
    await_reading(&proxy);
    becomes(&proxy, "brand:1", "Root");
    shops.sql("UPDATE brand SET name = 'Stem'");
    becomes(&proxy, "brand:1", "Stem");
}
