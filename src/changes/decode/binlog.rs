//! The events of MySQL's and MariaDB's binary logs.

use std::io::Read;

use super::binlog_rows::{Operation, RowsEvent, TableMap};
use super::binlog_value::hyphenated;
use super::cursor::{Cursor, Malformed};

const HEADER_LENGTH: usize = 19;
const CHECKSUM_LENGTH: usize = 4;
/// The servers refuse to send a larger event.
const MAX_EVENT_LENGTH: u64 = 1 << 30;
/// In the header's flags: a reader that does not know the event's type may skip it.
const IGNORABLE: u64 = 0x80;

pub struct Event<'a> {
    /// When its statement began, in seconds since 1970.
    pub timestamp: u64,
    /// The low 32 bits of the offset at which it ends. `None` for an event that has no place of its own in the file.
    pub end: Option<u32>,
    pub body: Result<Body<'a>, Malformed>,
}

pub enum Body<'a> {
    /// The log goes on at this place.
    Rotate {
        file: String,
        offset: u64,
    },
    /// Begins a file. The event's timestamp is the file's.
    FileStart,
    /// Begins a transaction. `open` says that a commit will end it; otherwise BEGIN or a lone statement follows.
    Gtid {
        gtid: Option<String>,
        open: bool,
    },
    Query {
        database: String,
        /// In the character set of the session that sent it.
        text: &'a [u8],
        is_utf8: bool,
    },
    /// A statement whose text is not at hand, such as LOAD DATA, or the server's notice that changes were lost.
    UnknownChange,
    TableMap(TableMap),
    Rows(RowsEvent<'a>),
    /// Rows in a form that is not decoded: compressed by MariaDB, or holding MySQL's partial JSON updates.
    UnreadableRows {
        table_id: u64,
    },
    Commit,
    /// Ends the rows of an XA transaction, whose outcome is logged later.
    Prepare,
    /// The other events of a transaction, which MySQL compressed together.
    Compressed(&'a [u8]),
    /// Changes no row.
    Note,
}

/// The command that asks for the log from a place on, and for whatever is added to it.
pub fn dump_request(server_id: u32, file: &str, offset: u32) -> Vec<u8> {
    let (command, flags) = ([0x12], [0, 0]);
    [&command[..], &offset.to_le_bytes(), &flags, &server_id.to_le_bytes(), file.as_bytes()].concat()
}

/// Decodes the events of one connection in order, since each file says whether its events end with a checksum.
#[derive(Default)]
pub struct Decoder {
    /// `None` until the first format description.
    checksums: Option<bool>,
}

impl Decoder {
    pub fn decode<'a>(&mut self, bytes: &'a [u8]) -> Result<Event<'a>, Malformed> {
        let mut input = Cursor::new(bytes);
        let (timestamp, kind, server_id) = (input.little_endian(4)?, input.byte()?, input.little_endian(4)?);
        let (_length, end, flags) = (input.take(4)?, input.little_endian(4)? as u32, input.little_endian(2)?);
        let data = input.rest();
        let body = match (kind, self.checksums) {
            (kind::FORMAT_DESCRIPTION, _) => {
                let [algorithm, ..] = data.last_chunk::<{ 1 + CHECKSUM_LENGTH }>().ok_or(Malformed)?;
                self.checksums = Some(*algorithm == 1);
                Ok(Body::FileStart)
            }
            // The server begins by naming the file that was asked for.
            (_, None) => Ok(Body::Note),
            (_, Some(checksums)) => {
                let length = data.len().saturating_sub(if checksums { CHECKSUM_LENGTH } else { 0 });
                body(kind, server_id, flags, Cursor::new(&data[..length]))
            }
        };
        let is_placed = end != 0 && ![kind::HEARTBEAT, kind::HEARTBEAT_V2].contains(&kind);
        Ok(Event { timestamp, end: is_placed.then_some(end), body })
    }
}

/// The events of a compressed transaction. They are unpacked one at a time, so that a large one takes little memory.
pub struct Unpacker<'a> {
    input: zstd::Decoder<'static, &'a [u8]>,
    event: Vec<u8>,
}

impl<'a> Unpacker<'a> {
    pub fn new(compressed: &'a [u8]) -> Result<Self, Malformed> {
        Ok(Self { input: zstd::Decoder::with_buffer(compressed).map_err(|_| Malformed)?, event: Vec::new() })
    }

    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Malformed> {
        self.event.clear();
        self.fill(HEADER_LENGTH as u64)?;
        if self.event.is_empty() {
            return Ok(None);
        }
        let length = Cursor::new(self.event.get(9..).ok_or(Malformed)?).little_endian(4)?;
        self.fill(length.min(MAX_EVENT_LENGTH).saturating_sub(HEADER_LENGTH as u64))?;
        if self.event.len() as u64 != length {
            return Err(Malformed);
        }
        let event = Decoder { checksums: Some(false) }.decode(&self.event)?;
        Ok(Some(Event { end: None, ..event }))
    }

    fn fill(&mut self, length: u64) -> Result<usize, Malformed> {
        (&mut self.input).take(length).read_to_end(&mut self.event).map_err(|_| Malformed)
    }
}

/// The types of events. Those from 160 on are MariaDB's.
mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_ROWS_V1: u8 = 23;
    pub const UPDATE_ROWS_V1: u8 = 24;
    pub const DELETE_ROWS_V1: u8 = 25;
    pub const HEARTBEAT: u8 = 27;
    pub const WRITE_ROWS: u8 = 30;
    pub const UPDATE_ROWS: u8 = 31;
    pub const DELETE_ROWS: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const FIRST_COMPRESSED_ROWS: u8 = 166;
    pub const LAST_COMPRESSED_ROWS: u8 = 171;
    /// Shutdown, the context and the input files of a statement that follows, heartbeats, annotations, lists of
    /// earlier GTIDs, Group Replication's notices, checkpoints and the start of encryption.
    pub const NOTES: [u8; 18] = [3, 5, 9, 11, 13, 14, 17, 27, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164];
}

fn body(kind: u8, server_id: u64, flags: u64, mut input: Cursor<'_>) -> Result<Body<'_>, Malformed> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let rows =
        |operation, input| RowsEvent::decode(operation, kind >= kind::WRITE_ROWS, input).map(Body::Rows);
    Ok(match kind {
        kind::ROTATE => Body::Rotate { offset: input.little_endian(8)?, file: text(input.rest()) },
        kind::GTID => {
            let (_flags, uuid, number) = (input.byte()?, input.take(16)?, input.little_endian(8)?);
            Body::Gtid { gtid: Some(format!("{}:{number}", hyphenated(uuid))), open: false }
        }
        kind::TAGGED_GTID => Body::Gtid { gtid: Some(tagged_gtid(input)?), open: false },
        kind::ANONYMOUS_GTID => Body::Gtid { gtid: None, open: false },
        kind::MARIADB_GTID => {
            let (number, domain) = (input.little_endian(8)?, input.little_endian(4)?);
            let standalone = input.byte()? & 1 == 1;
            Body::Gtid { gtid: Some(format!("{domain}-{server_id}-{number}")), open: !standalone }
        }
        kind::QUERY => {
            let (_thread_and_time, database_length, _error) = (input.take(8)?, input.byte()?, input.take(2)?);
            let is_utf8 = is_utf8_session(Cursor::new(input.prefixed(2)?)).unwrap_or(false);
            let database = text(input.take(database_length)?);
            input.byte()?;
            Body::Query { database, text: input.rest(), is_utf8 }
        }
        kind::TABLE_MAP => Body::TableMap(TableMap::decode(input)?),
        kind::WRITE_ROWS_V1 | kind::WRITE_ROWS => rows(Operation::Insert, input)?,
        kind::UPDATE_ROWS_V1 | kind::UPDATE_ROWS => rows(Operation::Update, input)?,
        kind::DELETE_ROWS_V1 | kind::DELETE_ROWS => rows(Operation::Delete, input)?,
        kind::PARTIAL_UPDATE_ROWS | kind::FIRST_COMPRESSED_ROWS..=kind::LAST_COMPRESSED_ROWS => {
            Body::UnreadableRows { table_id: input.little_endian(6)? }
        }
        kind::XID => Body::Commit,
        kind::XA_PREPARE => {
            let one_phase = input.byte()? != 0;
            if one_phase { Body::Commit } else { Body::Prepare }
        }
        kind::TRANSACTION_PAYLOAD => {
            // Fields that give the sizes and the algorithm, which is always zstd, end with a zero.
            while input.packed()? != 0 {
                input.packed_bytes()?;
            }
            Body::Compressed(input.rest())
        }
        _ if kind::NOTES.contains(&kind) || flags & IGNORABLE != 0 => Body::Note,
        _ => Body::UnknownChange,
    })
}

/// Finds the client's collation among a session's settings, each of which has a code and a length of its own.
fn is_utf8_session(mut settings: Cursor<'_>) -> Result<bool, Malformed> {
    loop {
        match settings.byte()? {
            // Flags and the steps of AUTO_INCREMENT, then the SQL mode, then the catalog.
            0 | 3 => settings.take(4)?,
            1 => settings.take(8)?,
            6 => settings.prefixed(1)?,
            // The usual collations of utf8mb3 and utf8mb4. Missing one only makes DDL clear more rules.
            4 => {
                return Ok(
                    matches!(settings.little_endian(2)?, 33 | 45 | 46 | 83 | 192..=247 | 255..=323 | 2048..=2559),
                );
            }
            _ => return Ok(false),
        };
    }
}

/// MySQL 8.3 logs a GTID that has a tag as numbered fields, in which every integer has a variable length.
fn tagged_gtid(mut input: Cursor<'_>) -> Result<String, Malformed> {
    let input = &mut input;
    // The format's version, its size and its last required field; the flags with their number; the UUID's number.
    for _ in 0..6 {
        varint(input)?;
    }
    let uuid: Vec<u8> = (0..16).map(|_| varint(input).map(|byte| byte as u8)).collect::<Result<_, _>>()?;
    // The lowest bit of the transaction's number is its sign.
    let (_field, number) = (varint(input)?, varint(input)? >> 1);
    let (_field, tag_length) = (varint(input)?, varint(input)?);
    Ok(format!("{}:{}:{number}", hyphenated(&uuid), String::from_utf8_lossy(input.take(tag_length)?)))
}

/// The first byte ends with a one bit for each byte that follows.
fn varint(input: &mut Cursor<'_>) -> Result<u64, Malformed> {
    match input.clone().byte()?.trailing_ones() as usize {
        8 => input.byte().and_then(|_| input.little_endian(8)),
        more => Ok(input.little_endian(more + 1)? >> (more + 1)),
    }
}
