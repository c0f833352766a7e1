use std::net::TcpStream;

use super::*;

/// The demo after a shell command, with a folder for its temporary files and the tests' Redis on its PATH.
fn demo(desk: &Desk, before: &str, args: &str) -> Command {
    let [scratch, bin] = ["scratch", "bin"].map(|name| desk.0.path().join(name));
    [&scratch, &bin].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    std::os::unix::fs::symlink(redis_program(), bin.join("redis-server")).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"PATH=$1:$PATH; {before}; exec "$0" demo {args}"#), HERDGATE]).arg(bin);
    command.current_dir(desk.0.path()).env("TMPDIR", scratch);
    command
}

/// The address that follows `text`.
fn address_after<'a>(output: &'a str, text: &str) -> &'a str {
    output.split_once(text).unwrap().1.split_whitespace().next().unwrap()
}

fn is_clean(desk: &Desk, output: &str) -> bool {
    fs::read_dir(desk.0.path().join("scratch")).unwrap().count() == 0
        && TcpStream::connect(address_after(output, "redis-server on ")).is_err()
}

#[test]
fn it_measures_stampedes_and_an_old_value_under_a_low_soft_limit_and_cleans_up() {
    let desk = Desk::new("");
    let done = Done::of(&mut demo(&desk, "ulimit -Sn 256", ""), b"");
    done.expect(0, &["(a) 1,000 clients", "100 × \"Lakeside Tea House\"", "the old name"]);
    done.expect(0, &["straight on Redis still there after 3.0 s", "through proxies   gone "]);
    let counts =
        done.out.split("origin queries").skip(1).map(|rest| address_after(rest, " ").replace(',', ""));
    let counts: Vec<usize> = counts.map(|count| count.parse().unwrap()).collect();
    assert!(matches!(counts[..], [1, (2..), 1, 1]), "{}", done.out);
    assert!(is_clean(&desk, &done.out));
}

#[test]
fn serving_goes_on_until_a_signal_and_leaves_nothing_even_if_killed() {
    for (signal, status) in [("INT", Some(0)), ("KILL", None)] {
        let desk = Desk::new("");
        let mut demo = desk.spawn(&mut demo(&desk, "ulimit -n 160", "--serve"));
        eventually("it serves", || demo.log().contains("Ctrl-C"));
        let output = demo.log();
        assert!(output.contains("room for only 20 clients"), "{output}");
        let shop = Client::connect(address_after(&output, "Proxies")).call("GET cache:shop:2");
        assert_eq!(shop.json()["name"], "Noodle Bar");
        demo.signal(signal);
        assert_eq!(demo.wait().code(), status);
        eventually("nothing is left", || is_clean(&desk, &output));
    }
}

#[test]
fn without_redis_it_says_how_to_get_one() {
    let desk = Desk::new("");
    Done::of(desk.command("demo").env("PATH", desk.0.path()), b"")
        .expect(1, &["apt-get install redis-server"]);
}
