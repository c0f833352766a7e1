//! redis-rs, as one program of the client matrix.

use std::error::Error;

use bb8_redis::redis::{self, TypedCommands};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [mode, port] = &arguments[..] else { return Err("expected a mode and a port".into()) };
    let server = redis::Client::open(format!("redis://127.0.0.1:{port}"))?;
    if mode == "steps" { steps(&server) } else { count(&server) }
}

fn count(server: &redis::Client) -> Result<(), Box<dyn Error>> {
    let mut kept = None;
    for key in std::io::stdin().lines() {
        let key = key?;
        // A blocking connection does not reconnect, so the application replaces one that has failed.
        let connection = kept.take().map_or_else(|| server.get_connection(), Ok);
        match connection.and_then(|connection| kept.insert(connection).incr(&key, 1)) {
            Ok(number) => println!("{number}"),
            Err(error) if error.code().is_some() => println!("error reply: {error}"),
            Err(error) => {
                kept = None;
                println!("no connection: {error}");
            }
        }
    }
    Ok(())
}

fn steps(server: &redis::Client) -> Result<(), Box<dyn Error>> {
    let mut client = server.get_connection()?;

    for _ in 0..2 {
        assert_eq!(client.get("shop:1")?.as_deref(), Some("café 1"));
    }
    assert_eq!(client.get("shop:404")?, None);

    let pipelined: Vec<String> =
        redis::pipe().set("visits", 1).get("shop:2").incr("visits", 1).get("shop:3").query(&mut client)?;
    assert_eq!(pipelined, ["OK", "café 2", "2", "café 3"]);

    let transacted: Vec<String> = redis::transaction(&mut client, &["shop:1"], |client, transaction| {
        transaction.set("shop:1", "bar").append("shop:1", "!").get("shop:1").query(client)
    })?;
    assert_eq!(transacted, ["OK", "4", "bar!"]);

    let mut connection = server.get_connection()?;
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe("news")?;
    assert_eq!(client.publish("news", "open")?, 1);
    assert_eq!(subscriber.get_message()?.get_payload_bytes(), b"open");

    let mut after_name =
        include_str!("../../Cargo.lock").lines().skip_while(|line| *line != r#"name = "redis""#);
    let version = after_name.nth(1).and_then(|line| line.split('"').nth(1));
    println!("{}", version.ok_or("Cargo.lock names no version of redis")?);
    Ok(())
}
