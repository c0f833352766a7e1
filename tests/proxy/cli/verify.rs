use super::*;
use crate::support::databases::{Database, Engine};

const TEA: &str = r#"{"name":"Tea","price":11.5}"#;

/// An origin that gives [`TEA`] for every key.
fn start(rule: &str) -> (Redis, Origin, Desk) {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.script(|_| (200, TEA.into()));
    let desk = Desk::on(&redis, &item_config(&origin, rule));
    (redis, origin, desk)
}

#[test]
fn differences_are_summed_up_by_field_without_their_values_and_nothing_is_written() {
    let (redis, origin, desk) = start("");
    desk.run("verify --rule item").expect(0, &["nothing was compared"]);
    redis.client().ok(["SET", "item:same", r#"{ "price": 11.50, "name": "Tea" }"#]);
    desk.run("verify --rule item").expect(0, &["1 key: 1 the same"]);

    fill(&redis, "item:", 5, r#"{"name":"Tea","price":"hunter2","\u001b[2J":1}"#);
    origin.respond("/0", 404, "");
    let writes = redis.info("rdb_changes_since_last_save");
    let lines = [
        "price: another type: a string is stored, the loader gives a number\n  in 4 keys, such as item:",
        r"\u{1b}[2J: missing from what the loader gives",
        "the whole value: missing from what the loader gives\n  in 1 key, such as item:0",
        "6 keys: 1 the same, 5 different",
    ];
    desk.run("verify --rule item").expect(1, &lines);
    assert!(desk.run("verify --rule item --show-values").out.contains("stored  \"hunter2\"\n  loaded  11.5"));
    assert_eq!(redis.info("rdb_changes_since_last_save"), writes);
}

#[test]
fn a_serialised_value_gets_the_advice_of_a_client_filled_rule() {
    let (redis, _origin, desk) = start(PAGES);
    redis.client().ok([&b"SET"[..], b"item:1", b"\x80\x04\x95\x07\0\0\0\0\0\0\0\x8c\x03tea\x94."]);
    desk.run("verify --rule item").expect(1, &["a Python pickle", "filled_by = \"client\""]);
    desk.run("verify --rule page").expect(1, &["no loader to compare"]);
}

#[test]
fn envelopes_and_empty_strings_are_compared_by_what_they_stand_for() {
    let (redis, origin, desk) = start(&format!("{LOGICAL}\nformat = 'envelope'\nabsent = 'empty'"));
    origin.respond("/2", 404, "");
    redis.client().ok(["MSET", "item:1", &format!(r#"{{"expireTime":5,"data":{TEA}}}"#), "item:2", ""]);
    desk.run("verify --rule item").expect(0, &["2 the same"]);
}

#[test]
fn a_write_during_the_comparison_is_no_alarm() {
    for write in [&["SET", "item:1", TEA][..], &["DEL", "item:1"]] {
        let (redis, origin, desk) = start("");
        redis.client().ok("SET item:1 old");
        let gate = origin.hold_next();
        let verify = desk.begin("verify --rule item");
        gate.reached();
        redis.call(write);
        gate.open();
        verify.join().unwrap().expect(0, &["0 different, 1 changed meanwhile"]);
    }
}

#[test]
fn a_load_that_fails_is_not_taken_for_agreement() {
    let (redis, origin, desk) = start("");
    origin.respond("/0", 500, "");
    fill(&redis, "item:", 2, TEA);
    desk.run("verify --rule item").expect(1, &["HTTP status 500\n  in 1 key, such as item:0", "1 the same"]);
}

#[test]
fn only_the_sample_is_loaded_within_the_origins_limits_and_ctrl_c_stops_it() {
    let (redis, origin, _) = start("");
    let limits = "max_concurrency = 2, max_queue = 1, timeout =";
    let desk = Desk::on(&redis, &item_config(&origin, "").replace("timeout =", limits));
    fill(&redis, "item:", 50, TEA);
    desk.run("verify --rule item --sample 20").expect(0, &["20 keys: 20 the same"]);
    assert_eq!(origin.fetches(), 20);

    let gate = origin.hold();
    let mut verify = desk.spawn(&mut desk.command("verify --rule item"));
    gate.reached_by(2);
    eventually("it shows progress", || verify.log().contains("so far 0 keys"));
    verify.signal("INT");
    assert_eq!((verify.wait().code(), gate.caught()), (Some(130), 2));
}

#[test]
fn the_settings_that_it_names_end_the_differences() {
    let (redis, database) = (Redis::start(), Database::new(Engine::Postgres));
    let query =
        "SELECT 'Tea' AS shop_name, NULL AS note, timestamp '2024-02-29 08:00' AS opened WHERE $1 = 1";
    let verify = |settings: &[&str]| {
        let (url, settings) = (&database.url, settings.join("\n"));
        let rule = format!(
            "name = 'shop'\npattern = 'shop:<id:int>'\norigin = 'db'\nttl = '1h'\nquery = \"{query}\""
        );
        Desk::on(&redis, &format!("[origins.db]\nurl = '{url}'\n[[rules]]\n{rule}\n{settings}"))
            .run("verify --rule shop")
    };
    let advice = |settings: &[&str]| -> Vec<String> {
        let out = verify(settings).out;
        let lines = out.lines().filter_map(|line| line.strip_prefix("try in the rule: ")?.split(',').next());
        lines.map(str::to_owned).collect()
    };
    let (absent, zone) = (r#"absent = "empty""#, r#"json.time_zone = "+08:00""#);
    let java = [
        absent,
        r#"json.names = "camelCase""#,
        r#"json.nulls = "omit""#,
        zone,
        r#"json.times = "epoch_millis""#,
    ];
    redis.client().ok(["MSET", "shop:1", r#"{"shopName":"Tea","opened":1709164800000}"#, "shop:2", ""]);
    assert_eq!(advice(&[]), java);
    assert_eq!(
        advice(&java.map(|it| if it == zone { "json.time_zone = 'Asia/Kolkata'" } else { it })),
        [zone]
    );
    verify(&java).expect(0, &["2 the same"]);

    redis.client().ok(["SET", "shop:1", r#"{"shop_name":"Tea","note":null,"opened":"2024-02-29T08:00:00"}"#]);
    assert_eq!(
        advice(&java),
        [r#"json.names = "unchanged""#, r#"json.nulls = "keep""#, r#"json.times = "text""#]
    );
    verify(&[absent]).expect(0, &["2 the same"]);
}
