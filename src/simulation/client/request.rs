//! A client's requests, each with what its reply is judged by.

use std::time::Duration;

use crate::resp::encode;
use crate::simulation::checks::{Floor, Stamp};

pub struct Write {
    pub args: Vec<Vec<u8>>,
    /// The keys whose values it stores or removes, of those that clients read.
    pub keys: Vec<String>,
    pub sent: Stamp,
    /// For an invalidation, how long after it is sent its transaction commits.
    pub commits_after: Option<Duration>,
}

pub enum Request {
    /// Its reply starts with these bytes.
    Known {
        args: Vec<Vec<u8>>,
        reply: Vec<u8>,
    },
    /// With what had been ruled out for each key when it was sent.
    Read {
        args: Vec<Vec<u8>>,
        keys: Vec<(String, Floor)>,
        sent: Stamp,
    },
    Write(Write),
    /// The end of a transaction with these writes.
    Exec(Vec<Write>),
}

pub fn words(args: &[&str]) -> Vec<Vec<u8>> {
    args.iter().map(|arg| arg.as_bytes().into()).collect()
}

impl Request {
    pub fn known(args: &[&str], reply: &str) -> Self {
        Self::Known { args: words(args), reply: reply.into() }
    }

    pub fn args(&self) -> Vec<&[u8]> {
        match self {
            Self::Known { args, .. } | Self::Read { args, .. } | Self::Write(Write { args, .. }) => {
                args.iter().map(Vec::as_slice).collect()
            }
            Self::Exec(_) => vec![b"EXEC"],
        }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode::command(&mut bytes, &self.args());
        bytes
    }

    pub fn writes(&self) -> &[Write] {
        match self {
            Self::Write(write) => std::slice::from_ref(write),
            Self::Exec(writes) => writes,
            Self::Known { .. } | Self::Read { .. } => &[],
        }
    }
}
