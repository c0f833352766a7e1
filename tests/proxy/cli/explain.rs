use super::*;

#[test]
fn the_rule_and_request_are_shown_and_only_load_sends_it() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let desk = Desk::on(&redis, &item_config(&origin, ""));
    origin.set("/%E8%8C%B6", "green\ntea");
    origin.respond("/broken", 500, "");
    desk.run("explain item:茶")
        .expect(0, &["rule      item", "id = 茶", &format!("GET {}/%E8%8C%B6", origin.url())]);
    assert_eq!(origin.fetches(), 0);
    assert!(desk.run("explain item:茶 --load").expect(0, &["9 bytes"]).out.ends_with("\ngreen\ntea\n"));
    desk.run("explain item:none --load").expect(0, &["absent", "nil"]);
    desk.run("explain item:broken --load").expect(1, &["HTTP status 500"]);
    assert_eq!(redis.call("DBSIZE").int(), 0);
}

#[test]
fn a_key_that_nearly_matches_is_told_why() {
    let desk = Desk::new(&item_config(&Origin::start(), "db = 2").replace("item:<id>", "item:<id:int>"));
    desk.run("explain item:1").expect(0, &["passed through", "try --db 2"]);
    desk.run("explain item:1 --db 2").expect(0, &["id = 1"]);
    desk.run("explain item:01 --db 2").expect(0, &["passed through", "no leading zero"]);
    desk.run("explain \x1b[2J --load").expect(1, &[r"\u{1b}[2J", "nothing to load"]);
}

#[test]
fn what_variables_hold_is_sent_but_not_shown() {
    let origin = Origin::start();
    let rule = r#"method = 'POST'
                  body = '{"token": "${TOKEN}", "id": "<id>"}'"#;
    let config = item_config(&origin, rule).replace("'/<id>'", "'/<id>?key=${TOKEN}'");
    let desk = Desk::new(&config.replace("timeout =", "headers = { X-Key = 'hunter2' }, timeout ="));
    let done = Done::of(desk.command("explain item:7 --load").env("TOKEN", "hunter2"), b"");
    done.expect(0, &["/7?key=***", "x-key: ***", r#"{"token": "***", "id": "7"}"#]);
    assert_eq!(origin.requests()[0].path, "/7?key=hunter2");

    let query = r#"query = "SELECT name, '${TOKEN}' FROM shop WHERE id = ?""#;
    let (_database, config) = shops(databases::Engine::Sqlite, 1, query);
    let desk = Desk::new(&config);
    let done = Done::of(desk.command("explain shop:1").env("TOKEN", "hunter2"), b"");
    done.expect(0, &["SELECT name, '***' FROM", "parameter 1 = 1"]);
}

#[test]
fn a_client_filled_rule_and_the_changes_that_end_a_key_are_described() {
    let invalidate = "invalidate = [
        { origin = 'db', table = 'page', columns = { id = 'slug' } },
        { origin = 'db', table = 'theme' },
    ]";
    let desk = Desk::new(&format!("origins.db.url = 'postgres://app@127.0.0.1/db'{PAGES}{invalidate}"));
    let lines = ["wait up to 30s", "a row of page in origin db with slug = home", "any change to theme"];
    desk.run("explain page:home").expect(0, &lines);
    desk.run("explain page:home --load").expect(1, &["only the application can build"]);
}
