//! How a database's connections are encrypted.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::{Database, SslMode, TlsError};

pub struct Tls {
    connector: TlsConnector,
    /// What the certificate must name, where that is not the host that is dialled.
    server_name: Option<String>,
    pub is_required: bool,
}

impl Tls {
    /// `None` if connections are not to be encrypted. `protocol` is offered by ALPN.
    pub fn new(database: &Database, protocol: Option<&str>) -> Result<Option<Self>, TlsError> {
        if database.ssl_mode == SslMode::Disable {
            return Ok(None);
        }
        let mut config = database.tls.build_for(database.ssl_mode)?;
        config.alpn_protocols.extend(protocol.map(Vec::from));
        Ok(Some(Self {
            connector: Arc::new(config).into(),
            server_name: database.tls.server_name.clone(),
            is_required: database.ssl_mode != SslMode::Prefer,
        }))
    }

    pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let name = self.server_name.as_deref().unwrap_or(host).to_owned();
        self.connector.connect(ServerName::try_from(name).map_err(io::Error::other)?, stream).await
    }
}
