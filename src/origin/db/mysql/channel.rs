//! Whole packets to and from MySQL.

use bytes::{Buf, Bytes, BytesMut};
use mysql_common::constants::MAX_PAYLOAD_LEN;
use mysql_common::io::ParseBuf;
use mysql_common::proto::codec::packet_to_chunks;
use mysql_common::proto::{MyDeserialize, MySerialize};

use crate::origin::db::error::DbError;
use crate::origin::db::transport::Transport;

/// Three bytes of length, then a sequence number.
const HEADER: usize = 4;

/// The first bytes of packets.
pub const OK: u8 = 0x00;
pub const END: u8 = 0xfe;
const ERROR: u8 = 0xff;

pub struct Channel {
    pub transport: Transport,
    /// The number of the next chunk in this exchange.
    sequence: u8,
    /// The chunks so far of a packet that needs several.
    partial: BytesMut,
}

impl Channel {
    pub fn new(transport: Transport) -> Self {
        Self { transport, sequence: 0, partial: BytesMut::new() }
    }

    /// Begins an exchange. The packet goes out with the next one that is sent.
    pub fn queue_command(&mut self, mut packet: impl Buf) {
        self.sequence = packet_to_chunks(0, &mut packet, self.transport.output());
    }

    pub async fn send_command(&mut self, packet: impl Buf) -> Result<(), DbError> {
        self.queue_command(packet);
        self.transport.flush().await
    }

    /// Goes on with the present exchange.
    pub async fn reply(&mut self, mut packet: &[u8]) -> Result<(), DbError> {
        self.sequence = packet_to_chunks(self.sequence, &mut packet, self.transport.output());
        self.transport.flush().await
    }

    /// The next packet, with an error packet as `Err`. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Bytes, DbError> {
        loop {
            let [low, middle, high, sequence] = self.transport.peek::<HEADER>().await?;
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            if self.partial.len() + length > self.transport.limit {
                return Err(DbError::TooLarge(self.transport.limit));
            }
            let chunk = self.transport.take(HEADER + length).await?.split_off(HEADER);
            self.sequence = sequence.wrapping_add(1);
            self.partial.unsplit(chunk);
            if length < MAX_PAYLOAD_LEN {
                let packet = std::mem::take(&mut self.partial).freeze();
                return match &*packet {
                    [ERROR, low, high, rest @ ..] => {
                        Err(server_error(u16::from_le_bytes([*low, *high]), rest))
                    }
                    _ => Ok(packet),
                };
            }
        }
    }
}

pub fn encode(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

pub fn decode<'a, T: MyDeserialize<'a>>(packet: &'a [u8], context: T::Ctx) -> Result<T, DbError> {
    ParseBuf(packet).parse(context).map_err(|_| DbError::Unexpected)
}

/// An error that comes before the login has no SQLSTATE.
fn server_error(number: u16, rest: &[u8]) -> DbError {
    let (code, message) =
        rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)).unwrap_or((b"HY000", rest));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    DbError::Server { code: text(code), number, message: text(message), is_fatal: false }
}
