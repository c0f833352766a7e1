//! What is to be sent to one node, and what is to become of its reply.

use smallvec::SmallVec;

use super::scan::Position;
use crate::command::Family;
use crate::resp::encode;
use crate::session::router::route::Sharing;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    /// Whichever node has this slot when the call is sent.
    Slot(u16),
    /// The node of the route with this index.
    Route(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Its reply is the client's.
    Plain,
    Scan(Position),
    /// A whole transaction. Only the reply to EXEC is the client's.
    Exec {
        /// The client has been given an error for one of the commands.
        warned: bool,
        /// Under WATCH, which cannot follow a slot, this is the reply that tells of a conflict.
        conflict: Option<&'static [u8]>,
    },
    /// Its reply is merged with those of the calls around it.
    Part {
        last: bool,
        /// If it may be sent in smaller parts, how many keys it has. Otherwise this is 1.
        keys: u32,
    },
}

/// What a call does, as far as that decides when it may be sent, and whether it may be sent again.
#[derive(Debug, Clone, Copy, Default)]
pub struct Nature {
    pub writes: bool,
    /// It changes nothing, so it may be repeated if its reply is lost.
    pub repeatable: bool,
    pub blocks: bool,
    /// It has several keys, so a migration may put it off while later calls on those keys would succeed.
    pub several_keys: bool,
    /// The proxy added it to one of the client's requests.
    pub added: bool,
}

#[derive(Clone)]
pub struct Call {
    pub target: Target,
    /// It is kept until it is answered, since a redirect means that it did not run and must be sent elsewhere.
    pub request: SmallVec<[u8; 64]>,
    /// How many replies come before the one that counts.
    pub preamble: u32,
    /// For a change of subscriptions, their family and how many it names.
    pub subscribes: Option<(Family, usize)>,
    pub role: Role,
    pub sharing: Sharing,
    pub nature: Nature,
}

impl Call {
    #[inline]
    pub fn new(target: Target, request: &[u8]) -> Self {
        Self {
            target,
            request: SmallVec::from_slice(request),
            preamble: 0,
            subscribes: None,
            role: Role::Plain,
            sharing: Sharing::Never,
            nature: Nature::default(),
        }
    }

    pub fn of(target: Target, args: &[&[u8]]) -> Self {
        let mut request = Vec::new();
        encode::command(&mut request, args);
        Self { request: request.into(), ..Self::new(target, b"") }
    }
}
