//! What only the whole proxy shows about origins: its log, its memory and loads that read other keys.

mod differential;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::Value;

use crate::support::databases::{Database, Engine, Server, free_port};
use crate::support::*;

#[test]
fn loads_that_read_another_rules_key_all_finish() {
    let Stack { proxy, origin, redis: _redis, .. } = &Stack::start(
        "[[rules]]\nname = 'owner'\npattern = 'owner:<id>'\norigin = 'web'\npath = '/owner/<id>'\nttl = '1h'",
    );
    let address = proxy.address.clone();
    let (gate, turnstile) = Gate::new(usize::MAX);
    origin.script(move |request| match request.path.strip_prefix("/owner/") {
        Some(_) => (200, "owner".into()),
        None => {
            turnstile.pass();
            let owner = Client::connect(&address).call(format!("GET owner:{}", &request.path[1..]));
            (200, format!("item of {}", owner.text()).into())
        }
    });
    let mut client = proxy.client();
    let count = client.send_all((0..40).map(|id| format!("GET item:{id}")));
    // The first rule has taken all the slots that it can, before any of its loads needs the second.
    eventually("every load runs or is queued", || {
        proxy.metric("origin_in_flight") + proxy.metric("origin_queued") == 40
    });
    gate.open();
    assert_eq!(client.read_many(count), vec![bulk("item of owner"); 40]);
}

#[test]
fn slow_and_failed_loads_are_logged_with_the_trace_that_the_origin_got() {
    for keys in [true, false] {
        let Stack { proxy, origin, .. } = &Stack::start(&format!("[log]\nformat = 'json'\nkeys = {keys}"));
        proxy.allow("a load failed");
        origin.script(|request| match &*request.path {
            "/slow" => {
                std::thread::sleep(millis(1000));
                (200, "v".into())
            }
            _ => (500, Vec::new()),
        });
        for (id, message, least) in [("slow", "a load was slow", 1000), ("broken", "a load failed", 0)] {
            proxy.call(format!("GET item:{id}"));
            proxy.wait_for_log(message);
            let line: Value =
                proxy.log().lines().find(|line| line.contains(message)).unwrap().parse().unwrap();
            let headers = origin.requests().pop().unwrap().headers;
            let parent: Vec<_> = headers["traceparent"].split('-').collect();
            assert_eq!(parent.iter().map(|part| part.len()).collect::<Vec<_>>(), [2, 32, 16, 2]);
            assert!(headers["user-agent"].starts_with("herdgate/"));
            assert_eq!(line["span"]["trace_id"], parent[1]);
            assert_eq!(line["span"]["key"].as_str(), keys.then_some(&*format!("item:{id}")));
            assert!(line["duration_ms"].as_u64().unwrap() >= least);
        }
        assert_eq!(proxy.log().contains("broken"), keys);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_huge_cell_is_refused_without_being_held() {
    let peak_mib = |proxy: &Proxy| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.process.id())).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() / 1024
    };
    let mysql = Server::start_with(Engine::mysql_or_mariadb(), false, &["--max-allowed-packet=256M"]);
    let sqlite = Database::new(Engine::Sqlite);
    sqlite.sql("CREATE TABLE t (size INTEGER, cell BLOB); INSERT INTO t VALUES (1, 'x'), (100000000, zeroblob(100000000))");
    let cases = [
        (Database::new(Engine::Postgres), "SELECT repeat('x', $1::int)"),
        (mysql.create_database(), "SELECT REPEAT('x', ?)"),
        (sqlite, "SELECT cell FROM t WHERE size = ?"),
    ];
    let redis = Redis::start();
    for (database, query) in cases {
        let config = format!(
            "origins.db = {{ url = '{}', timeout = '30s', max_response_size = '1MiB' }}
             rules = [{{ name = 'cell', pattern = '{:?}:<size:int>', origin = 'db', ttl = '1h', shape = 'value', query = \"{query}\" }}]",
            database.url, database.engine
        );
        let proxy = Proxy::start(&redis.url(), &config);
        let get = |size: u32| proxy.allow("a load failed").call(format!("GET {:?}:{size}", database.engine));
        assert_eq!(get(1), bulk("x"));
        let before = peak_mib(&proxy);
        assert!(get(100_000_000).error().contains("larger than the limit"));
        assert!(
            peak_mib(&proxy) - before < 16,
            "{:?}: from {before} to {} MiB",
            database.engine,
            peak_mib(&proxy)
        );
    }
}

#[test]
fn redis_may_have_a_self_signed_certificate() {
    let (folder, key, port) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap(), free_port());
    let [cert_file, key_file] =
        ["self.pem", "self.key"].map(|name| folder.path().join(name).display().to_string());
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    std::fs::write(&cert_file, params.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(&key_file, key.serialize_pem()).unwrap();
    let redis = Redis::with(&[
        &format!("tls-port {port}"),
        &format!("tls-cert-file {cert_file}"),
        &format!("tls-key-file {key_file}"),
        "tls-auth-clients no",
    ]);
    redis.client().ok("SET k v");
    for trust in [format!("ca_file = '{cert_file}'"), "verify = false".into()] {
        let proxy = Proxy::start(&format!("rediss://127.0.0.1:{port}"), &format!("[redis.tls]\n{trust}"));
        assert_eq!(proxy.allow("verify").call("GET k"), bulk("v"));
    }
}

#[test]
fn a_databases_new_ca_is_taken_up_when_its_file_changes() {
    let (redis, database, in_use) = (Redis::start(), Database::new(Engine::Postgres), Certificates::new());
    let config = format!(
        "origins.db = {{ url = '{}', tls.ca_file = '{}', timeout = '30s', breaker_failures = 0 }}
         rules = [{{ name = 'n', pattern = 'n:<n:int>', origin = 'db', ttl = '1h', shape = 'value', query = 'SELECT $1::int' }}]",
        database.url,
        in_use.path("ca.pem")
    );
    let proxy = Proxy::start(&redis.url(), &config);
    assert!(proxy.allow("a load failed").call("GET n:1").error().contains("invalid peer certificate"));
    std::fs::copy(database.server().folder.join("ca.pem"), in_use.path("new.pem")).unwrap();
    std::fs::rename(in_use.path("new.pem"), in_use.path("ca.pem")).unwrap();
    eventually("a load succeeds", || proxy.call("GET n:2") == bulk("2"));
}
