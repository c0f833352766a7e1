//! Makes up tables, queries and captures, and compares each load with what the database's own client gets.
//!
//! `DIFFERENTIAL_SEED` chooses other ones.

use fastrand::Rng;

use crate::support::databases::{Database, Engine};
use crate::support::*;

const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
/// Each list of values is divided by `|`.
const SMALL: &str = "0|1|5|7|53|-1";
const LARGE: &str = "0|7|3000000000|9007199254740992|9007199254740993|9223372036854775807";
const WORDS: &str = "7|07|7abc|0|hello|Hello|2b|tea|téa|ol|øl|it's|?|a,\"b|NULL";
const ODD_CAPTURES: &str = "007|7.0|+7|7 |7e0|7abc|2b|HELLO|TEA|😀|soon|20240102|2024-1-2|300|24|2147483648|\
    9223372036854775807|18446744073709551615|-9223372036854775808|A0EEBC999C0B4EF8BB6D6BB9BD380A11";

/// A column's type, and what it may hold.
#[derive(Clone, Copy)]
struct Type {
    name: &'static str,
    values: &'static str,
    /// What readers ask for besides.
    odd_captures: &'static str,
    is_number: bool,
}

fn types(engine: Engine) -> Vec<Type> {
    let number = |name, values| Type { name, values, odd_captures: ODD_CAPTURES, is_number: true };
    let text = |name, values| Type { name, values, odd_captures: ODD_CAPTURES, is_number: false };
    let mut types = vec![
        number("smallint", SMALL),
        number("integer", SMALL),
        number("bigint", LARGE),
        number("decimal(20)", LARGE),
        number("decimal(6, 2)", "0|7|7.5|-1"),
        number("double precision", "0|7|7.5|-1"),
        text("varchar(40)", WORDS),
        // MySQL guesses a date for any number, and not in the same way for a literal and a parameter.
        Type { odd_captures: "2024-1-2|20240102|2024-03-01|soon", ..text("date", "2024-01-02|2024-02-29") },
    ];
    types.extend(match engine {
        Engine::Postgres => vec![
            number("positive", "1|5|7"),
            text("citext", WORDS),
            text("text COLLATE loose", WORDS),
            text("char(9)", WORDS),
            text("mood", "tea|7"),
        ],
        _ => vec![
            number("bigint unsigned", "0|7|18446744073709551614|18446744073709551615"),
            number("bit(1)", "0|1"),
            number("bit(16)", "0|5|7|53|55|300"),
            Type { odd_captures: "2025|+2024|soon", ..number("year", "2007|2024") },
            text("varchar(40) CHARACTER SET utf8mb3", WORDS),
            text("varchar(40) CHARACTER SET latin1", WORDS),
            text("varchar(40) COLLATE utf8mb4_unicode_520_ci", WORDS),
            text("varchar(40) COLLATE utf8mb4_bin", WORDS),
            text("varbinary(40)", WORDS),
        ],
    });
    types.extend((engine != Engine::Mysql).then(|| text("uuid", UUID)));
    types
}

/// Tests of the column `k`. The first three are those in which a capture that `k` cannot hold must select nothing.
/// The last three are ranges.
const TESTS: [&str; 10] = [
    "k = ?",
    "? = k",
    "k IN (?)",
    "k <> ?",
    "k <=> ?",
    "(k, 1) = (?, 1)",
    "CASE k WHEN ? THEN 1 END = 1",
    "k < ?",
    "k >= ?",
    "k BETWEEN ? AND ?",
];
/// Where a test stands. The first three do not negate it.
const CONTEXTS: [&str; 5] =
    ["TEST", "slug = ? OR TEST", "id > 1 AND (TEST OR id = 2)", "NOT (TEST)", "(TEST) IS NOT TRUE"];

/// The one column of each row, or an error.
type Answer = Result<Vec<String>, String>;

struct Rule {
    name: String,
    table: usize,
    /// Indexes into [`TESTS`] and [`CONTEXTS`].
    test: usize,
    context: usize,
    is_int: bool,
    is_batched: bool,
    captures: Vec<String>,
}

impl Rule {
    fn query(&self, engine: Engine, test: &str) -> String {
        let test =
            if engine == Engine::Postgres { &test.replace("<=>", "IS NOT DISTINCT FROM") } else { test };
        format!(
            "SELECT id FROM t{} WHERE {} ORDER BY id",
            self.table,
            CONTEXTS[self.context].replace("TEST", test)
        )
    }

    fn config(&self, engine: Engine) -> String {
        let query = self.query(engine, TESTS[self.test]);
        let params = vec!["k"; query.matches('?').count()];
        let batch = format!("SELECT id, k AS batched FROM t{} WHERE k IN (?) ORDER BY id", self.table);
        let batch = format!("batch_key = 'batched'\nbatch_query = '{}'", numbered(engine, &batch));
        let more = format!("params = {params:?}\n{}", if self.is_batched { &batch } else { "" });
        rule(&self.name, if self.is_int { "<k:int>" } else { "<k>" }, &numbered(engine, &query), &more)
    }

    /// The query with the capture as a literal: as it should first be tried, as a bare number, and as equal to nothing.
    fn direct_queries(&self, engine: Engine, column: Type, capture: &str) -> [String; 3] {
        let is_equality = !["k < ?", "k >= ?", "k BETWEEN ? AND ?"].contains(&TESTS[self.test]);
        // MySQL would match the number 7 to the text `7abc`, and the text `7` to the bits of its character.
        let is_whole = capture.parse::<i128>().is_ok();
        let is_number = if is_equality { column.is_number && is_whole } else { self.is_int };
        let number = if is_whole { capture.to_owned() } else { quoted(capture) };
        let first = if is_number && engine != Engine::Postgres { number.clone() } else { quoted(capture) };
        let slug = format!("slug = {}", quoted(capture));
        let with = |literal: &str| TESTS[self.test].replace('?', literal);
        [with(&first), with(&number), "FALSE".into()]
            .map(|test| self.query(engine, &test).replace("slug = ?", &slug))
    }

    fn allows(
        &self,
        engine: Engine,
        column: Type,
        capture: &str,
        loaded: &Answer,
        direct: &[Answer],
    ) -> bool {
        let [first, as_number, as_nothing] = direct else { panic!("{direct:?}") };
        // MySQL reads the beginning of any text as a number, where PostgreSQL refuses it.
        let is_misread =
            engine != Engine::Postgres && column.is_number && capture.trim().parse::<f64>().is_err();
        // In a range of an indexed BIT, MySQL reads a quoted literal as bytes but a parameter as a number.
        let is_bit_range = column.name.starts_with("bit") && self.test >= 7 && !self.is_int;
        match first {
            _ if engine == Engine::Mysql && is_bit_range => loaded.is_ok(),
            Ok(_) if !is_misread => loaded == first,
            _ if self.test < 3 && self.context < 3 => loaded == as_nothing,
            _ if engine == Engine::Postgres && as_number.is_ok() => loaded == as_number,
            // MySQL refuses some literals that it takes as parameters, which leaves nothing to compare.
            Err(_) if engine == Engine::Mysql => true,
            _ => loaded.is_err() || loaded == first || loaded == as_nothing,
        }
    }
}

fn rule(name: &str, capture: &str, query: &str, more: &str) -> String {
    format!(
        "[[rules]]\nname = '{name}'\npattern = '{name}:{capture}'\norigin = 'db'\nttl = '1h'\nshape = 'rows'\n\
         query = '{query}'\n{more}\n"
    )
}

fn numbered(engine: Engine, query: &str) -> String {
    let count = if engine == Engine::Postgres { query.matches('?').count() } else { 0 };
    (1..=count).fold(query.to_owned(), |query, number| query.replacen('?', &format!("${number}"), 1))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn is_int(text: &str) -> bool {
    text.parse::<i128>().is_ok_and(|number| number.to_string() == text && number <= u64::MAX.into())
}

fn seeded() -> Rng {
    Rng::with_seed(std::env::var("DIFFERENTIAL_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

fn table(rng: &mut Rng, at: usize, column: Type) -> String {
    let mut pick = |values: &'static str| rng.choice(values.split('|').collect::<Vec<_>>()).unwrap();
    let row = |id| {
        let value = pick(column.values);
        format!(
            "({id}, {}, {})",
            if column.is_number { value.into() } else { quoted(value) },
            quoted(pick(WORDS))
        )
    };
    let rows: Vec<_> = (1..=12).map(row).collect();
    let index = if rng.u8(..4) > 0 { format!("CREATE INDEX i{at} ON t{at} (k);") } else { String::new() };
    format!(
        "CREATE TABLE t{at} (id integer PRIMARY KEY, k {}, slug varchar(40)); {index}
         INSERT INTO t{at} VALUES {}, (13, NULL, NULL);",
        column.name,
        rows.join(", ")
    )
}

/// Two batched rules and a few others.
fn rules(rng: &mut Rng, table: usize, column: Type) -> Vec<Rule> {
    let rule = |at: usize| {
        let (is_batched, takes_int) = (at < 2, at.is_multiple_of(2));
        let (test, context) =
            if is_batched { (0, 0) } else { (rng.usize(..TESTS.len()), rng.usize(..CONTEXTS.len())) };
        let all = column.values.split('|').chain(column.odd_captures.split('|'));
        let mut captures: Vec<_> = all.filter(|text| !takes_int || is_int(text)).map(str::to_owned).collect();
        rng.shuffle(&mut captures);
        captures.truncate(if is_batched { 32 } else { 10 });
        Rule { name: format!("r{table}x{at}"), table, test, context, is_int: takes_int, is_batched, captures }
    };
    (0..8).map(rule).collect()
}

fn start(redis: &Redis, database: &Database, rules: &str) -> Proxy {
    let limits = "timeout = '30s'\nqueue_timeout = '30s'\nmax_concurrency = 2\nbreaker_failures = 0";
    let proxy =
        Proxy::start(&redis.url(), &format!("[origins.db]\nurl = '{}'\n{limits}\n{rules}", database.url));
    proxy.allow("a load failed");
    proxy
}

/// The keys miss together, so a rule with a `batch_query` uses it.
fn load(client: &mut Client, rule: &str, captures: &[String]) -> Vec<Answer> {
    let cell = |row: &serde_json::Value| row["id"].to_string().replace("null", "NULL");
    let answer = |reply: &Reply| match reply.is_error() {
        true => Err(reply.error()),
        false => Ok(reply.json().as_array().unwrap().iter().map(cell).collect()),
    };
    let replies =
        client.pipeline(captures.iter().map(|capture| ["GET".to_owned(), format!("{rule}:{capture}")]));
    assert!(!replies.iter().any(Reply::is_nil), "{rule} gave no list for one of {captures:?}");
    replies.iter().map(answer).collect()
}

fn differences(proxy: &Proxy, database: &Database, types: &[Type], rules: &[&Rule]) -> Vec<String> {
    let (engine, mut client, mut found) = (database.engine, proxy.client(), Vec::new());
    let cases = rules.iter().flat_map(|rule| rule.captures.iter().map(move |capture| (rule, capture)));
    let queries =
        cases.clone().flat_map(|(rule, capture)| rule.direct_queries(engine, types[rule.table], capture));
    let direct = database.answers(&queries.collect::<Vec<_>>());
    let loaded = rules.iter().flat_map(|rule| load(&mut client, &rule.name, &rule.captures));
    for (((rule, capture), loaded), direct) in cases.zip(loaded).zip(direct.chunks(3)) {
        let column = types[rule.table];
        if !rule.allows(engine, column, capture, &loaded, direct) {
            let (query, Rule { is_int, is_batched, .. }) = (rule.query(engine, TESTS[rule.test]), rule);
            found.push(format!(
                "{}: {query} with {capture:?}, int {is_int}, batch {is_batched}: {loaded:?}, directly {direct:?}",
                column.name
            ));
        }
    }
    found
}

fn compare(engine: Engine) {
    let (mut rng, redis, database, mut types) =
        (seeded(), Redis::start(), Database::new(engine), types(engine));
    if engine == Engine::Postgres {
        database.sql(
            "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('tea', '7'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
             CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);",
        );
    }
    database
        .sql(&types.iter().enumerate().map(|(at, column)| table(&mut rng, at, *column)).collect::<String>());
    let rules: Vec<_> =
        types.iter().enumerate().flat_map(|(at, column)| rules(&mut rng, at, *column)).collect();
    let proxy = start(&redis, &database, &rules.iter().map(|rule| rule.config(engine)).collect::<String>());
    let mut found = differences(&proxy, &database, &types, &rules.iter().collect::<Vec<_>>());
    assert!(database.executed("AS batched") >= 2 * types.len());

    // Each column then becomes text, under statements that have just been prepared for its old type.
    for at in 0..types.len() {
        let own: Vec<_> = rules.iter().filter(|rule| rule.table == at).collect();
        let load_all = |rule: &&Rule| drop(load(&mut proxy.client(), &rule.name, &["7".into()]));
        redis.call("FLUSHALL");
        own.iter().for_each(load_all);
        database.sql(&match engine {
            Engine::Postgres => format!("ALTER TABLE t{at} ALTER k TYPE citext USING k::text"),
            _ => format!("ALTER TABLE t{at} MODIFY k varchar(40); UPDATE t{at} SET k = '7abc' WHERE id = 13"),
        });
        types[at] = Type { name: "a column that became text", is_number: false, ..types[at] };
        redis.call("FLUSHALL");
        found.extend(differences(&proxy, &database, &types, &own));
    }
    assert!(found.is_empty(), "{} differences:\n{}", found.len(), found.join("\n"));
}

#[test]
fn postgres_selects_the_same_rows_for_a_load() {
    compare(Engine::Postgres);
}

#[test]
fn mysql_selects_the_same_rows_for_a_load() {
    compare(Engine::mysql_or_mariadb());
}

#[test]
fn a_bit_is_its_number_whatever_expression_gives_it() {
    let queries = [
        "SELECT b AS id FROM t WHERE n <= ? ORDER BY n",
        "SELECT COALESCE(b, b) AS id FROM t WHERE n = ?",
        "SELECT IFNULL(b, b) AS id FROM t WHERE n <= ? ORDER BY n DESC",
        "SELECT CASE WHEN n > 1 THEN b END AS id FROM t WHERE n = ?",
        "SELECT MAX(b) AS id FROM t WHERE n = ?",
        "SELECT MIN(b) AS id FROM t WHERE n <= ? GROUP BY n % 3 ORDER BY n % 3",
        "SELECT (SELECT b FROM t WHERE n = ?) AS id",
        "SELECT (SELECT MAX(b) FROM t u WHERE u.n = t.n) AS id FROM t WHERE n = ?",
        "SELECT id FROM (SELECT n, COALESCE(b, b) AS id FROM t) u WHERE n = ?",
        "SELECT id FROM (SELECT n, MAX(b) AS id FROM t GROUP BY n) u WHERE n = ?",
        "SELECT b AS id FROM t WHERE n = ? UNION SELECT b FROM t WHERE n < 0",
        "SELECT id FROM v WHERE n = ?",
    ];
    let (mut rng, redis) = (seeded(), Redis::start());
    for width in [1, 6, 8, 16, 24, 64] {
        // The bytes of the middle ones are the digits of other numbers.
        let numbers = [0, 1, 5, 48, 53, 0x3130, 0x33_3030, 300, u64::MAX, rng.u64(..)];
        let rows = numbers
            .iter()
            .enumerate()
            .map(|(n, number)| format!("({n}, {})", number & u64::MAX >> (64 - width)));
        let database = Database::new(Engine::mysql_or_mariadb());
        database.sql(&format!(
            "CREATE TABLE t (n int PRIMARY KEY, b bit({width})); INSERT INTO t VALUES {};
             CREATE VIEW v AS SELECT n, COALESCE(b, b) AS id FROM t",
            rows.collect::<Vec<_>>().join(", ")
        ));
        let rules = queries
            .iter()
            .enumerate()
            .map(|(at, query)| rule(&format!("w{width}q{at}"), "<n:int>", query, ""));
        let proxy = start(&redis, &database, &rules.collect::<String>());
        let captures: Vec<_> = (0..numbers.len()).map(|n| n.to_string()).collect();
        for (at, query) in queries.iter().enumerate() {
            let as_number = match query.starts_with("SELECT id") {
                true => query.replacen("id", "id + 0", 1),
                false => query.replace(" AS id", " + 0"),
            };
            let direct =
                database.answers(&captures.iter().map(|n| as_number.replace('?', n)).collect::<Vec<_>>());
            let loaded = load(&mut proxy.client(), &format!("w{width}q{at}"), &captures);
            assert_eq!(loaded, direct, "bit({width}): {query}");
        }
    }
}
