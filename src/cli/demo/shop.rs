//! The demo's origin: a SQLite table that counts its queries, and an HTTP service in front of it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use tokio::net::TcpListener;

use crate::cli::Failure;

/// Stands for a query that is expensive enough to be worth a cache.
pub const REBUILD: Duration = Duration::from_millis(200);
/// Ample for a shop's name.
const MAX_BODY: usize = 1024;

pub struct Shop {
    pub address: SocketAddr,
    database: Mutex<Connection>,
    queries: AtomicUsize,
}

impl Shop {
    pub async fn open() -> Result<Arc<Self>, Failure> {
        let database = Connection::open_in_memory()?;
        database.execute_batch(include_str!("shop.sql"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let shop = Self { address: listener.local_addr()?, database: database.into(), queries: 0.into() };
        let shop = Arc::new(shop);
        tokio::spawn(shop.clone().serve(listener));
        Ok(shop)
    }

    /// A shop as JSON. Every rebuild, by a proxy or by a client, comes through here and is counted.
    pub async fn rebuild(&self, id: i64) -> Result<Option<String>, Failure> {
        const QUERY: &str =
            "SELECT json_object('id', id, 'name', name, 'area', area, 'sold', sold) FROM shop WHERE id = ?";
        self.queries.fetch_add(1, Relaxed);
        let shop = self.database.lock().query_row(QUERY, [id], |row| row.get(0)).optional()?;
        tokio::time::sleep(REBUILD).await;
        Ok(shop)
    }

    /// False if there is no such shop.
    pub fn rename(&self, id: i64, name: &str) -> Result<bool, Failure> {
        Ok(self.database.lock().execute("UPDATE shop SET name = ? WHERE id = ?", (name, id))? > 0)
    }

    pub fn queries(&self) -> usize {
        self.queries.load(Relaxed)
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let shop = self.clone();
            let service = service_fn(move |request| shop.clone().respond(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, Failure> {
        let (head, body) = request.into_parts();
        let id = head.uri.path().strip_prefix("/shops/").and_then(|id| id.parse().ok());
        let found = match (head.method, id) {
            (Method::GET, Some(id)) => self.rebuild(id).await?,
            (Method::PUT, Some(id)) => {
                let name = Limited::new(body, MAX_BODY).collect().await?.to_bytes();
                self.rename(id, str::from_utf8(&name)?)?.then(|| "renamed\n".to_owned())
            }
            _ => (head.uri.path() == "/queries").then(|| format!("{}\n", self.queries())),
        };
        let status = if found.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        Ok(Response::builder().status(status).body(found.unwrap_or_default())?)
    }
}
