use super::*;

/// Runs `discover` while `traffic` is repeated, so that it sees some however slowly it starts.
pub fn watch(mut command: Command, mut traffic: impl FnMut()) -> Done {
    let discover = std::thread::spawn(move || Done::of(&mut command, b""));
    while !discover.is_finished() {
        traffic();
        std::thread::sleep(millis(50));
    }
    discover.join().unwrap()
}

/// What `redis-cli monitor` would save of a stampede on each key.
fn capture(keys: &[&str]) -> String {
    let redis = Redis::start();
    let mut monitor = redis.client();
    monitor.ok("MONITOR");
    keys.iter().for_each(|key| stampede(&redis, key));
    let lines = monitor.read_many(keys.len() * 11).into_iter().map(|line| line.text() + "\n");
    lines.collect()
}

#[test]
fn it_warns_first_stops_by_itself_and_prints_a_rule_that_holds_the_herd() {
    let redis = Redis::start();
    let desk = Desk::on(&redis, "");
    let done = watch(desk.command("discover --for 3s"), || stampede(&redis, "shop:17"));
    done.expect(0, &["pattern = \"shop:<id:int>\"", "such as shop:17"]);
    assert!(done.err.starts_with("MONITOR makes Redis"), "{}", done.err);

    let proxy = Proxy::start(&redis.url(), &done.out);
    assert!(proxy.call("GET shop:5").is_nil());
    assert_eq!(proxy.metric("builds_total rule=shop"), 1);
}

#[test]
fn what_was_seen_is_reported_after_ctrl_c_or_the_loss_of_redis() {
    for (interrupts, status, cause) in [(true, 0, "Read "), (false, 1, "MONITOR ended early")] {
        let mut redis = Redis::start();
        let desk = Desk::on(&redis, "");
        let mut discover = desk.spawn(&mut desk.command("discover --for 1h"));
        eventually("it has read a whole herd", || {
            stampede(&redis, "shop:17");
            let commands =
                |line: &str| line.strip_prefix("so far ")?.replace(',', "").split(' ').next()?.parse().ok();
            discover.log().lines().rev().find_map(commands) >= Some(50)
        });
        if interrupts {
            discover.signal("INT")
        } else {
            redis.kill()
        }
        assert_eq!(discover.wait().code(), Some(status));
        assert!(discover.log().contains("[[rules]]") && discover.log().contains(cause), "{}", discover.log());
    }
}

#[test]
fn a_denied_monitor_is_explained() {
    for option in ["user default on nopass ~* +@all -monitor", "rename-command MONITOR \"\""] {
        Desk::on(&Redis::with(&[option]), "")
            .run("discover")
            .expect(1, &["MONITOR is denied", "--from FILE"]);
    }
}

#[test]
fn saved_output_reads_the_same_however_it_was_saved() {
    let (desk, clean) = (Desk::new("workers = 1"), capture(&["茶:\"1\"", "茶:\"2\"", "user:7"]));
    let read = |text: &str| Done::of(&mut desk.command("discover --from -"), text.as_bytes());
    let expected = read(&clean);
    expected.expect(0, &["茶:\"<id:int>\"", "user:<id:int>"]);
    let large = format!("1.0 [0 a:1] \"SET\" \"other\" \"{}\"\n", "x".repeat(1 << 20));
    for saved in [
        format!("OK\n{clean}"),
        format!("\u{feff}OK\n\n{clean}").replace('\n', "\r\n"),
        format!("+OK\n{clean}").trim_end().replace('\n', "\r\n+"),
        format!("{large}{clean}"),
        format!("{clean}1700000000.1 [0 127.0.0.1:1] \"SET\" \"user:7\\x"),
        format!("{clean}17000"),
    ] {
        let done = read(&saved);
        assert_eq!((done.status, &done.out), (0, &expected.out));
        assert!(!done.err.contains("warning"), "{}", done.err);
    }
    read(&format!("OK\r\nhunter2\r\n{clean}")).expect(0, &["skipped 1 line", "from line 2", "[[rules]]"]);
    read("hunter2\n").expect(1, &["line 1 is not MONITOR's output"]);
    read("O\0K\0").expect(1, &["UTF-16"]);
    assert_eq!(read("OK\n").expect(0, &["No key was built"]).out, "");
}

#[test]
fn keys_that_have_a_rule_or_cannot_have_one_are_only_reported() {
    let desk = Desk::new(PAGES);
    desk.write("saved", capture(&["page:1", "\x1b[2J:1", "page/1"]));
    let done = desk.run("discover --from saved");
    done.expect(0, &["rule page already matches", r"\u{1b}[2J:1; no rule"]);
    assert_eq!(done.out.matches("[[rules]]").count(), 1);
    Desk::new(&format!("{PAGES}{}", done.out)).run("check").expect(0, &["2 rules"]);
}
