//! TLS towards Redis and towards clients.

use super::*;

/// Larger than the buffers of TLS and of the sockets, and unlike itself at any offset.
fn large_value() -> Vec<u8> {
    (0..1u32 << 20).flat_map(u32::to_le_bytes).collect()
}

#[test]
fn everything_works_over_tls_with_a_client_certificate() {
    let (certificates, origin, value) = (Certificates::new(), echo_origin(), large_value());
    let redis = certificates.redis();
    let rule = format!("near_ttl = '1h'\n{}{}", certificates.trust(), certificates.identity("client"));
    let proxy = Proxy::start(&tls_url(&redis), &item_config(&origin, &rule));
    let mut client = proxy.client();
    await_near(&proxy, &mut client, "item:1", "1");
    client.ok([&b"SET"[..], b"large", &value]);
    assert!(client.pipeline(["GET large"; 4]).iter().all(|reply| *reply == bulk(&value)));
}

#[test]
fn a_failed_handshake_names_its_cause() {
    let (certificates, strangers) = (Certificates::new(), Certificates::new());
    let (redis, identity) = (certificates.redis(), certificates.identity("client"));
    for (config, cause) in [
        (strangers.trust() + &identity, "invalid peer certificate"),
        (certificates.trust() + &identity + "server_name = 'redis.test'", "not valid for"),
        (certificates.trust(), "requires a client certificate"),
    ] {
        let proxy = Proxy::start(&tls_url(&redis), &config);
        proxy.allow("");
        let (status, reason) = proxy.http("/readyz");
        assert!(status == 503 && reason.contains(cause), "{status} {reason}");
        proxy.wait_for_log(cause);
    }
}

#[test]
fn the_server_name_is_sent_and_checked_against_the_systems_cas() {
    let certificates = Certificates::new();
    let own = rcgen::generate_simple_self_signed(["redis.test".to_owned()]).unwrap();
    std::fs::write(certificates.path("server.pem"), own.cert.pem()).unwrap();
    std::fs::write(certificates.path("server.key"), own.signing_key.serialize_pem()).unwrap();
    let redis = certificates.redis();
    redis.client().ok("CONFIG SET tls-auth-clients no");
    let relay = Relay::start(&tls_address(&redis));
    let (url, greeting) = (format!("rediss://{}", relay.address()), relay.hold_request("redis.test"));
    let proxy = std::thread::scope(|scope| {
        scope.spawn(move || greeting.reached());
        Proxy::start_with(&url, "redis.tls.server_name = 'redis.test'", |command, _| {
            command.env("SSL_CERT_FILE", certificates.path("server.pem"));
        })
    });
    assert_eq!(proxy.call("PING"), "+PONG\r\n");
}

#[test]
fn a_cluster_is_reached_over_tls() {
    let (certificates, origin) = (Certificates::new(), echo_origin());
    let cluster = Cluster::with(|| [certificates.redis_options(), vec!["tls-cluster yes".into()]].concat());
    let config = item_config(&origin, &(certificates.trust() + &certificates.identity("client")));
    let proxy = Proxy::start(&tls_url(&cluster.nodes[0]), &config);
    let moving = cluster.begin_move("k");
    let mut client = proxy.client();
    client.ok("SET k v");
    assert_eq!(cluster.nodes[moving.to].calls("set"), 1);
    for key in (0..3).map(|node| cluster.key_on(node, "item:")) {
        assert_eq!(client.call(["GET", &key]), cluster.nodes[cluster.owner(&key)].call(["GET", &key]));
    }
    assert_eq!(origin.fetches(), 3);
}

#[test]
fn the_listener_speaks_tls_and_can_ask_for_certificates() {
    let (certificates, strangers, redis, value) =
        (Certificates::new(), Certificates::new(), Redis::start(), large_value());
    let (config, ca) = (format!("[tls]\n{}", certificates.identity("server")), certificates.path("ca.pem"));
    let proxy = Proxy::start(&redis.url(), &config);
    let (set, get) = ([&b"SET"[..], b"large", &value].encode(), "GET large".encode());
    let replies = tls_exchange(&proxy, &ca, None, &[set.clone(), get.clone(), set, get]).unwrap();
    assert_eq!([&replies[1], &replies[3]], [&bulk(&value); 2]);
    let mut plain = proxy.client();
    plain.send("PING");
    assert!(!contains(&plain.read_to_end().0, "PONG"));
    proxy.wait_for_log("TLS handshake failed");

    let strict = Proxy::start(&redis.url(), &format!("{config}client_ca_file = '{ca}'"));
    let ping = |identity: Option<&str>| tls_exchange(&strict, &ca, identity, &["PING".encode()]);
    assert_eq!(ping(Some(&certificates.path("client"))).unwrap(), ["+PONG\r\n"]);
    assert!(ping(None).is_err() && ping(Some(&strangers.path("client"))).is_err());
    strict.wait_for_log("TLS handshake failed");
}

/// A Redis with a password, which knows the proxy's certificate as that of its user `gate`. Before Redis 8.6 and
/// Valkey 9 a certificate cannot name a user, and the same results must hold all the more.
fn redis_with_certificate_user(certificates: &Certificates, options: &[&str]) -> (Redis, bool) {
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.distinguished_name.push(rcgen::DnType::CommonName, "gate");
    let certificate = params.self_signed(&key).unwrap().pem();
    let authorities = std::fs::read_to_string(certificates.path("ca.pem")).unwrap() + &certificate;
    for (name, pem) in [("gate.pem", certificate), ("gate.key", key.serialize_pem()), ("ca.pem", authorities)]
    {
        std::fs::write(certificates.path(name), pem).unwrap();
    }
    let tls = certificates.redis_options();
    let own = ["user gate on >own ~* &* +@all", "requirepass secret"];
    let redis = Redis::with(&[&own, options, &tls.iter().map(String::as_str).collect::<Vec<_>>()].concat());
    let names_user = !redis.call("CONFIG SET tls-auth-clients-user CN").is_error();
    (redis, names_user)
}

fn proxy_with_certificate(certificates: &Certificates, redis: &Redis) -> Proxy {
    let config = format!("{}{}", certificates.trust(), certificates.identity("gate"));
    let config = with_defaults(&config, &[("redis", "username", "gate"), ("redis", "password", "own")]);
    Proxy::start(&tls_url(redis), &config)
}

#[test]
fn the_proxys_certificate_logs_no_client_in() {
    let certificates = Certificates::new();
    let (redis, _) = redis_with_certificate_user(&certificates, &[]);
    let proxy = proxy_with_certificate(&certificates, &redis);
    let resets = redis.calls("reset");
    let mut client = proxy.client();
    assert!(client.call("GET private").error().starts_with("NOAUTH"));
    assert_eq!(redis.calls("reset"), resets + 1);
    client.ok("AUTH secret");
    assert_eq!(client.call("RESET"), "+RESET\r\n");
    assert!(client.call("GET private").error().starts_with("NOAUTH"));

    // Clients that need no password share connections, on which they must be the default user too.
    redis.client().ok("ACL SETUSER default nopass resetkeys ~public");
    let mut clients = [(); 4].map(|()| proxy.client());
    clients.iter_mut().for_each(|client| assert_eq!(client.call("GET public"), nil()));
    eventually("a read has taken a shared connection", || {
        clients.iter_mut().for_each(|client| client.send("GET private"));
        clients.iter_mut().for_each(|client| assert!(client.read().error().starts_with("NOPERM")));
        let mut admin = Client::connect(&redis.address());
        admin.call("CLIENT LIST").text().matches("cmd=get user=default").count() > clients.len() + 1
    });
}

#[test]
fn without_reset_clients_are_served_only_if_the_certificate_names_no_user() {
    let certificates = Certificates::new();
    let (redis, names_user) = redis_with_certificate_user(&certificates, &["rename-command RESET ''"]);
    let proxy = proxy_with_certificate(&certificates, &redis);
    if names_user {
        assert_eq!(proxy.ask("GET k").read_to_end(), "");
        proxy.wait_for_log("RESET is needed");
        redis.client().ok("CONFIG SET tls-auth-clients-user off");
    }
    assert!(proxy.call("GET k").error().starts_with("NOAUTH"));
}
