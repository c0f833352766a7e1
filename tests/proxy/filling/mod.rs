//! Rules that the client fills.
