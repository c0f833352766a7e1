//! Seeded random commands from several clients get the same replies from the proxy as from Redis.

use fastrand::Rng;

use super::*;

/// `K` stands for a key and `N` for a number. Each gives one reply that depends on nothing but earlier commands.
const COMMANDS: &str = "GET K; GET K; GET K; GET K; GET K; GET K; MGET K K K; SET K N; SET K N; SET K N EX 9000;
    MSET K N K N; DEL K; DEL K K; INCR K; APPEND K N; GETDEL K; RENAME K K; COPY K K REPLACE; MOVE K 1; PERSIST K;
    RPUSH K N; LPOP K; LRANGE K 0 -1; HSET K N N; HGETALL K; SETRANGE K 40000 N; TYPE K; EXISTS K K; PING; NOSUCH K;
    EVAL return(redis.call('SET',KEYS[1],ARGV[1])) 1 K N; MULTI; EXEC; EXEC; EXEC; DISCARD; WATCH K; UNWATCH;
    SELECT 0; SELECT 0; SELECT 1; HELLO 2; HELLO 3; RESET";
const CLIENTS: usize = 4;

fn pipeline(rng: &mut Rng, owner: usize) -> Vec<String> {
    let commands: Vec<_> = COMMANDS.split(';').collect();
    let length = *rng.choice(&[1, 1, 1, 2, 3, 8, 70]).unwrap();
    let mut command = || {
        let template = *rng.choice(&commands).unwrap();
        let words = template.split_whitespace().map(|word| match word {
            "K" => format!("{}:{owner}-{}", rng.choice(["item", "other"]).unwrap(), rng.u8(..3)),
            "N" => rng.u8(..).to_string(),
            word => word.to_owned(),
        });
        words.collect::<Vec<_>>().join(" ")
    };
    (0..length).map(|_| command()).collect()
}

type Transcript = Vec<(String, Reply)>;

/// Clients take turns, on the keys of `owner`.
fn play(address: &str, seed: u64, clients: usize, owner: usize) -> Transcript {
    let mut rng = Rng::with_seed(seed);
    let mut clients: Vec<_> = (0..clients).map(|_| Client::connect(address)).collect();
    let turn = |_| {
        let (number, commands) = (rng.usize(..clients.len()), pipeline(&mut rng, owner));
        let replies = clients[number].pipeline(&commands).into_iter().map(anonymous);
        commands.into_iter().map(move |command| format!("{number}: {command}")).zip(replies)
    };
    (0..150).flat_map(turn).collect()
}

/// First several clients in turn on the same keys, then several at once, each on its own keys.
fn session(redis: &Redis, address: &str, seed: u64) -> Transcript {
    redis.client().ok("FLUSHALL");
    let in_turn = play(address, seed, CLIENTS, 0);
    std::thread::scope(|scope| {
        let alone = |owner| scope.spawn(move || play(address, seed + owner as u64, 1, owner));
        let threads: Vec<_> = (1..=CLIENTS).map(alone).collect();
        in_turn.into_iter().chain(threads.into_iter().flat_map(|thread| thread.join().unwrap())).collect()
    })
}

fn compare(seed: u64, settings: &str, rule: &str) {
    let (redis, origin) = (Redis::start(), Origin::start());
    let proxy = Proxy::start(&redis.url(), &format!("{settings}\n{}", item_config(&origin, rule)));
    let (expected, got) = (session(&redis, &redis.address(), seed), session(&redis, &proxy.address, seed));
    for (at, (got, wanted)) in got.iter().zip(&expected).enumerate() {
        assert_eq!(got, wanted, "at {at}, after {:#?}", &expected[at.saturating_sub(30)..at]);
    }
    assert!(origin.fetches() > 0);
}

#[test]
fn with_the_defaults() {
    compare(100, "", "");
}

#[test]
fn with_a_near_cache_and_logical_expiry() {
    compare(200, "", "strategy = 'logical'\nstale_for = '1m'\nnear_ttl = '1m'");
}

#[test]
fn with_several_workers() {
    compare(300, "workers = 2", "near_ttl = '1m'");
}

#[test]
fn without_shared_connections() {
    compare(400, "redis.share_connections = false", "stale_for = '1m'");
}
