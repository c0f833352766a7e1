//! PostgreSQL's replication stream, carrying version 1 of the `pgoutput` format.

use std::time::{Duration, SystemTime};

use super::cursor::{Cursor, Malformed};

/// PostgreSQL counts time from the year 2000.
const EPOCH: Duration = Duration::from_secs(946_684_800);

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    /// The server has sent every transaction that committed before `lsn`.
    Keepalive {
        lsn: u64,
    },
    Begin {
        xid: u32,
    },
    Commit {
        end_lsn: u64,
        time: SystemTime,
    },
    /// Describes a table before its first change, and again after it was altered.
    Relation {
        oid: u32,
        columns: Vec<Column>,
    },
    Insert {
        oid: u32,
        new: Tuple<'a>,
    },
    /// `old` is left out if the replica identity is a key and the update did not change it.
    Update {
        oid: u32,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        oid: u32,
        old: Tuple<'a>,
    },
    Truncate {
        oids: Vec<u32>,
    },
    /// Names a type or a replication origin, and changes no row.
    Note,
}

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// Whether it is in the replica identity. In an old row the other columns are sent as NULL.
    pub in_identity: bool,
}

pub type Tuple<'a> = Vec<Cell<'a>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A large value that the update left as it was, and that is not sent.
    Unchanged,
    Text(&'a [u8]),
}

/// Decodes the contents of one `CopyData` message.
pub fn decode(bytes: &[u8]) -> Result<Message<'_>, Malformed> {
    let mut input = Cursor::new(bytes);
    match input.byte()? {
        b'k' => Ok(Message::Keepalive { lsn: input.big_endian(8)? }),
        b'w' => {
            // Two positions and the time of sending.
            input.take(24)?;
            change(&mut input)
        }
        _ => Err(Malformed),
    }
}

/// Tells the server that it may forget the log before `lsn`, and asks for a keepalive as a sign of life.
pub fn status_update(lsn: u64) -> Vec<u8> {
    let lsn = lsn.to_be_bytes();
    // The positions written, flushed and applied, then the client's clock, which is optional.
    [&b"r"[..], &lsn, &lsn, &lsn, &[0; 8], &[1]].concat()
}

fn change<'a>(input: &mut Cursor<'a>) -> Result<Message<'a>, Malformed> {
    Ok(match input.byte()? {
        b'B' => {
            // The commit's position and time.
            input.take(16)?;
            Message::Begin { xid: id(input)? }
        }
        b'C' => {
            // Flags, and where the commit's record begins.
            input.take(9)?;
            let end_lsn = input.big_endian(8)?;
            let since_1970 = EPOCH + Duration::from_micros(input.big_endian(8)?);
            Message::Commit { end_lsn, time: SystemTime::UNIX_EPOCH + since_1970 }
        }
        b'R' => relation(input)?,
        b'I' => Message::Insert { oid: id(input)?, new: tuple(input, b"N")? },
        b'U' => {
            let oid = id(input)?;
            let has_old = input.clone().byte()? != b'N';
            let old = has_old.then(|| tuple(input, b"KO")).transpose()?;
            Message::Update { oid, old, new: tuple(input, b"N")? }
        }
        b'D' => Message::Delete { oid: id(input)?, old: tuple(input, b"KO")? },
        b'T' => {
            let count = input.big_endian(4)?;
            // Whether it was with CASCADE or RESTART IDENTITY.
            input.byte()?;
            Message::Truncate { oids: (0..count).map(|_| id(input)).collect::<Result<_, _>>()? }
        }
        b'Y' | b'O' => Message::Note,
        _ => return Err(Malformed),
    })
}

fn relation<'a>(input: &mut Cursor<'a>) -> Result<Message<'a>, Malformed> {
    let oid = id(input)?;
    // The schema, the name and the kind of replica identity.
    input.terminated()?;
    input.terminated()?;
    input.byte()?;
    let columns = (0..input.big_endian(2)?).map(|_| {
        let in_identity = input.byte()? & 1 == 1;
        let name = String::from_utf8_lossy(input.terminated()?).into_owned();
        // The type and its modifier.
        input.take(8)?;
        Ok(Column { name, in_identity })
    });
    Ok(Message::Relation { oid, columns: columns.collect::<Result<_, _>>()? })
}

fn tuple<'a>(input: &mut Cursor<'a>, tags: &[u8]) -> Result<Tuple<'a>, Malformed> {
    if !tags.contains(&input.byte()?) {
        return Err(Malformed);
    }
    let cells = (0..input.big_endian(2)?).map(|_| match input.byte()? {
        b'n' => Ok(Cell::Null),
        b'u' => Ok(Cell::Unchanged),
        b't' => input.big_endian(4).and_then(|length| input.take(length)).map(Cell::Text),
        _ => Err(Malformed),
    });
    cells.collect()
}

fn id(input: &mut Cursor<'_>) -> Result<u32, Malformed> {
    input.big_endian(4).map(|id| id as u32)
}
