//! `herdgate demo`: real stampedes on loopback, with and without the proxy.

mod herd;
mod redis;
mod shop;
mod stampedes;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;

use self::redis::Redis;
use self::shop::{REBUILD, Shop};
use super::output::{STRONG, count, elapsed, paint, print};
use super::{Failure, Interrupted, block_on};
use crate::config::{Config, Listen};
use crate::server::Server;

const HERD: usize = 1000;
/// The proxies run in this process, so a client costs its own socket and two of a proxy's.
const FILES_PER_CLIENT: usize = 3;
/// For listeners, pollers and the proxies' own connections.
const OTHER_FILES: usize = 100;
/// Fewer clients would be no herd.
const SMALLEST_HERD: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Stay up afterwards, and print commands to try
    #[arg(long)]
    serve: bool,
}

/// Everything that the stampedes run against.
struct Stage {
    redis: SocketAddr,
    shop: Arc<Shop>,
    proxies: Vec<SocketAddr>,
    clients: usize,
}

pub fn run(args: Args) -> Result<(), Failure> {
    // Before Redis starts, which inherits the limit.
    let files = usize::try_from(rlimit::increase_nofile_limit(u64::MAX)?).unwrap_or(usize::MAX);
    let clients = HERD.min(files.saturating_sub(OTHER_FILES) / FILES_PER_CLIENT);
    if clients < SMALLEST_HERD {
        return Err(format!("the limit of {files} open files is too low; raise it with `ulimit -n`").into());
    }
    block_on(2, async {
        let (interrupted, mut serving) = (Interrupted::listen()?, false);
        // Losing the race drops the demo, which ends Redis and removes its folder.
        let signal = tokio::select! {
            result = demo(args.serve, clients, &mut serving) => return result,
            signal = interrupted => signal,
        };
        if serving { Ok(()) } else { Err(signal.into()) }
    })
}

async fn demo(serve: bool, clients: usize, serving: &mut bool) -> Result<(), Failure> {
    let mut redis = Redis::start().await?;
    let shop = Shop::open().await?;
    let file = redis.folder().join("herdgate.toml");
    let text = include_str!("herdgate.toml").replace("$REDIS", &redis.address.to_string());
    std::fs::write(&file, text.replace("$SHOPS", &shop.address.to_string()))?;
    let config = Config::load(&file)?.config;
    let servers = [Server::start(config.clone()).await?, Server::start(config).await?];
    let proxies = servers.iter().flat_map(|server| &server.addresses).filter_map(|listen| match listen {
        Listen::Tcp(address) => Some(*address),
        Listen::Unix(_) => None,
    });
    let stage = Stage { redis: redis.address, shop, proxies: proxies.collect(), clients };

    introduce(&stage, &redis)?;
    stampedes::run(&stage).await?;
    if serve {
        suggest(&stage, &redis, servers[0].admin, &file)?;
        *serving = true;
        return Err(redis.ended().await);
    }
    join_all(servers.map(Server::drain)).await;
    print("To try it by hand, run this again with --serve.")
}

fn introduce(stage: &Stage, redis: &Redis) -> Result<(), Failure> {
    let (Stage { shop, proxies, clients, .. }, rebuild) = (stage, elapsed(REBUILD));
    print(paint(STRONG, "herdgate demo") + ": what a cache stampede costs the database\n")?;
    print(format!("  Redis     {} on {}", redis.flavour.server(), redis.address))?;
    print(format!(
        "  Origin    a SQLite shop table behind http://{}; a query takes {rebuild}",
        shop.address
    ))?;
    print(format!("  Proxies   {} and {}, which share only Redis\n", proxies[0], proxies[1]))?;
    if *clients < HERD {
        let herd = count(*clients, "client");
        print(format!("  The hard limit on open files (ulimit -Hn) leaves room for only {herd}.\n"))?;
    }
    Ok(())
}

fn suggest(stage: &Stage, redis: &Redis, admin: Option<SocketAddr>, file: &Path) -> Result<(), Failure> {
    let cli = |address: SocketAddr| format!("{} -p {}", redis.flavour.client(), address.port());
    let (first, second, shop) = (cli(stage.proxies[0]), cli(stage.proxies[1]), stage.shop.address);
    let program = std::env::args_os().next().unwrap_or_default();
    let ideas = [
        ("A miss: the proxy loads the shop", format!("{first} GET cache:shop:2")),
        ("A hit, through the other proxy", format!("{second} GET cache:shop:2")),
        ("Redis itself holds the plain value", format!("{} GET cache:shop:2", cli(stage.redis))),
        ("Rename the shop in the database", format!("curl -X PUT -d 'Night Market' http://{shop}/shops/2")),
        ("Delete the key, and the next GET has the new name", format!("{first} DEL cache:shop:2")),
        ("Count the origin's queries so far", format!("curl http://{shop}/queries")),
        ("See the rule", format!("{} explain cache:shop:2 --config {}", program.display(), file.display())),
    ];
    print(paint(STRONG, "Still running. In another terminal, try:\n"))?;
    ideas.iter().try_for_each(|(what, command)| print(format!("  # {what}\n  {command}")))?;
    let page = admin.map(|admin| format!("The first proxy's status page is at http://{admin}/\n"));
    print(format!("\n{}Ctrl-C stops everything.", page.unwrap_or_default()))
}
