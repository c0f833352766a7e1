//! The fixed values of the metrics' labels.

/// Declares an enum with `ALL`, its variants in order, and `label`, the spelling of each in a metric.
macro_rules! labels {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $variant:ident = $label:literal,)+ }) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name {
            $($(#[$meaning])* $variant,)+
        }

        impl $name {
            pub const ALL: [Self; [$($label),+].len()] = [$(Self::$variant),+];

            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)+
                }
            }
        }
    };
}

labels! {
    /// How a read of a matching key was answered.
    Outcome {
        Hit = "hit",
        Near = "near",
        Stale = "stale",
        Loaded = "loaded",
        /// With the value of another reader's load or build.
        Coalesced = "coalesced",
        Absent = "absent",
        /// With nil, under a rule that the client fills, so that the reader builds the value.
        Miss = "miss",
        Error = "error",
    }
}

labels! {
    LoadResult {
        Value = "value",
        Absent = "absent",
        Error = "error",
    }
}

labels! {
    #[derive(Default)]
    BreakerState {
        #[default]
        Closed = "closed",
        Open = "open",
        HalfOpen = "half_open",
    }
}

labels! {
    /// Why Redis took no lease or value from the proxy.
    StoreFailure {
        /// The proxy's user may not run its scripts or touch the keys.
        Denied = "denied",
        /// A primary refuses writes, because it cannot save or has too few replicas.
        ReadOnly = "read_only",
        Replica = "replica",
        Full = "full",
    }
}

labels! {
    /// Why the reader of a change log cleared a rule, and did not delete single keys.
    ClearCause {
        FirstStart = "first_start",
        /// The slot, the log or the saved position was lost, so changes may have been missed.
        LostPosition = "lost_position",
        /// The new primary may lack deletions that the old one confirmed.
        RedisFailover = "redis_failover",
        Truncate = "truncate",
        SchemaChange = "schema_change",
        /// A foreign key may have changed rows that the log does not show.
        Cascade = "cascade",
        /// The event does not tell which keys it concerns.
        UnknownKeys = "unknown_keys",
        /// The log holds a statement in place of the rows that it changed.
        Statement = "statement",
        MissingColumn = "missing_column",
        Undecodable = "undecodable",
        /// The query that finds a row's keys failed.
        QueryFailed = "query_failed",
        LargeTransaction = "large_transaction",
        /// The rule's `invalidate` entry asks for it.
        WholeRule = "whole_rule",
    }
}
