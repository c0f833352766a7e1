//! Follows docs/adopting.md from top to bottom, with its own commands and configuration.

use std::collections::VecDeque;
use std::path::Path;

use super::discover::watch;
use super::*;

/// The page's steps that are still to be taken: each line of a `sh` block, and each `toml` block.
struct Walk {
    steps: VecDeque<String>,
    desk: Desk,
}

impl Walk {
    /// `replacements` put the test's own servers and a shorter time in place of the page's.
    fn new(replacements: &[(&str, &str)]) -> Self {
        let page = include_str!("../../../docs/adopting.md").to_owned();
        let page = replacements.iter().fold(page, |page, (from, to)| page.replace(from, to));
        let mut steps = VecDeque::new();
        for block in page.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", lines) => steps.extend(lines.lines().map(str::to_owned)),
                ("toml", text) => steps.push_back(text.to_owned()),
                _ => {}
            }
        }
        Self { steps, desk: Desk::new("") }
    }

    fn next(&mut self) -> String {
        self.steps.pop_front().expect("a further step")
    }

    fn shell(&mut self) -> Command {
        let folder = Path::new(HERDGATE).parent().unwrap().display();
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("PATH='{folder}':$PATH; exec {}", self.next())])
            .current_dir(self.desk.0.path());
        shell
    }

    fn run(&mut self) -> Done {
        Done::of(&mut self.shell(), b"")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.desk.0.path().join(name)).unwrap()
    }
}

#[test]
fn the_manuals_adoption_works_step_by_step() {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.script(|_| (200, br#"{"name":"Tea","price":11.5}"#.into()));
    let mut walk = Walk::new(&[
        ("redis://127.0.0.1:6379", &redis.url()),
        ("http://127.0.0.1:8080", &origin.url()),
        ("127.0.0.1:6380", "127.0.0.1:0"),
        ("127.0.0.1:9380", "127.0.0.1:0"),
        ("--for 10m", "--for 3s"),
    ]);
    let base = walk.next();
    walk.desk.write("herdgate.toml", &base);

    watch(walk.shell(), || stampede(&redis, "page:4012")).expect(0, &["page:<id:int>"]);
    let (shown, found) = (walk.next(), walk.read("found.toml"));
    let settings = |rule: &str| rule.lines().skip(1).take(5).map(str::to_owned).collect::<Vec<_>>();
    assert_eq!(settings(&found), settings(&shown));
    walk.run().expect(0, &[]);

    let (without_loader, loader) = (walk.read("herdgate.toml"), walk.next());
    walk.desk.write("herdgate.toml", format!("{without_loader}{loader}"));
    redis.client().ok(["SET", "product:17", r#"{"name":"Tea","price":"11.50"}"#]);
    walk.run().expect(1, &["price: another type: a string is stored, the loader gives a number"]);
    origin.script(|_| (200, br#"{"name":"Tea","price":"11.50"}"#.into()));

    walk.run().expect(0, &["ok    rule page", "ok    rule product"]);
    let shell = walk.shell();
    let proxy = Proxy::start_with(&redis.url(), "", |command, _| *command = shell);
    assert_eq!(proxy.call("GET product:18").json()["price"], "11.50");

    walk.run().expect(0, &["state     fresh"]);
    walk.run().expect(0, &["ended 1 value "]);

    walk.desk.write("draft.toml", without_loader);
    fs::rename(walk.desk.0.path().join("draft.toml"), walk.desk.0.path().join("herdgate.toml")).unwrap();
    eventually("the proxy has dropped the rule", || proxy.metric("reloads_total") > 0);
    walk.run().expect(0, &["would end 1 value "]);
    walk.run().expect(0, &["ended 1 value "]);
    assert_eq!(proxy.call("MGET product:17 product:18 page:4012"), array([nil(), nil(), bulk("hunter2")]));
    assert_eq!(walk.steps, [""; 0]);
}
