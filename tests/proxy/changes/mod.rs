//! Invalidation from a database's change log.
