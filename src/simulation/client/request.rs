//! A client's requests, each with what its reply is judged by.

use crate::resp::encode;
use crate::simulation::checks::{Floor, Stamp};

pub struct Write {
    pub args: Vec<Vec<u8>>,
    pub sent: Stamp,
}

impl Write {
    pub fn key(&self) -> &str {
        str::from_utf8(&self.args[1]).unwrap()
    }
}

pub enum Request {
    /// Its reply starts with these bytes.
    Known {
        args: Vec<Vec<u8>>,
        reply: Vec<u8>,
    },
    /// GET or MGET, with what had been ruled out for each key when it was sent.
    Read {
        command: &'static str,
        keys: Vec<(String, Floor)>,
        sent: Stamp,
    },
    Write(Write),
    /// The end of a transaction with these writes.
    Exec(Vec<Write>),
}

impl Request {
    pub fn known(args: &[&str], reply: &str) -> Self {
        Self::Known { args: args.iter().map(|arg| arg.as_bytes().into()).collect(), reply: reply.into() }
    }

    pub fn args(&self) -> Vec<&[u8]> {
        match self {
            Self::Known { args, .. } | Self::Write(Write { args, .. }) => {
                args.iter().map(Vec::as_slice).collect()
            }
            Self::Read { command, keys, .. } => {
                [command.as_bytes()].into_iter().chain(keys.iter().map(|key| key.0.as_bytes())).collect()
            }
            Self::Exec(_) => vec![b"EXEC"],
        }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode::command(&mut bytes, &self.args());
        bytes
    }

    pub fn reads(&self, key: &str) -> bool {
        matches!(self, Self::Read { keys, .. } if keys.iter().any(|read| read.0 == key))
    }

    pub fn writes(&self) -> &[Write] {
        match self {
            Self::Write(write) => std::slice::from_ref(write),
            Self::Exec(writes) => writes,
            Self::Known { .. } | Self::Read { .. } => &[],
        }
    }
}
