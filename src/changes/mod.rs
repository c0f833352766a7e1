//! Follows databases' change logs, and ends the cached values that each commit outdates.
