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
        /// For `max_lag` there was no proof that the log is followed.
        Unfollowed = "unfollowed",
        /// Audits found several stale values.
        Audit = "audit",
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

labels! {
    /// Why a reader was given nil although a build of its key was under way.
    DuplicateCause {
        /// Other requests were behind the reader on its connection.
        SharedConnection = "shared_connection",
        /// The builder's own connection read the key again.
        SecondRead = "second_read",
        /// The build was taking far longer than the rule's builds do.
        Overdue = "overdue",
        /// The wait reached `fill_timeout`.
        TimedOut = "timed_out",
        /// Nobody has filled that key lately.
        Unfilled = "unfilled",
        /// Waiting does not pay for this rule at present.
        Paused = "paused",
        /// One more waiter would have emptied the client's pool of connections.
        PoolLimit = "pool_limit",
        /// The reader's pipeline could not be run again after a wait.
        Pipeline = "pipeline",
        /// There was no room for a record of the build, or Redis refused it.
        Unrecorded = "unrecorded",
    }
}

labels! {
    /// Something in an application's traffic that keeps a rule from helping.
    Obstacle {
        /// A key was read inside `MULTI`, where no reader can wait.
        ReadInTransaction = "read_in_transaction",
        /// A key was still missing `fill_timeout` after its first nil. It may yet be written.
        NotFilled = "not_filled",
        /// A key was written only after `fill_timeout`.
        SlowBuild = "slow_build",
        /// The waiters held every connection of a pool, so the builder could not write.
        SmallPool = "small_pool",
        /// A build needed the shared connection on which readers were waiting for it.
        BuildUsesConnection = "build_uses_connection",
        /// A key was written with a TTL no longer than the rule's `stale_for`.
        TtlUnderStaleFor = "ttl_under_stale_for",
    }
}

labels! {
    /// What a reader's wait for a load or a build ended with.
    WaitResult {
        Value = "value",
        Nothing = "nothing",
    }
}
