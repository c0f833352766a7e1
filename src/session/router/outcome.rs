//! What a router reports to its session.

/// What comes for the client next, out of what the router had to keep.
#[derive(Debug, PartialEq)]
pub enum Delivery {
    Reply(Vec<u8>),
    Piece {
        bytes: Vec<u8>,
        first: bool,
        last: bool,
    },
    Push(Vec<u8>),
    /// The next reply will never come, so the client must be closed in its place.
    Lost,
}

/// What the loss of a connection means for its client.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Consequence {
    None,
    /// The client gets a new connection of its own.
    Reconnects,
    /// The client is closed once the replies that other connections owe it have come.
    ClosesAfterReplies,
    Closes,
}
