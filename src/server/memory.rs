//! Fits the limits on requests to the memory that the process may use.

use std::fs;

use rlimit::Resource;

use crate::config::Limits;

/// Where a container finds its limit, under version 2 and version 1 of control groups.
const GROUP_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
/// A request takes up to three times its size on its way through, and other clients must still be served.
const REQUEST_DIVISOR: usize = 5;

pub fn fitted(limits: Limits) -> Limits {
    let of_groups = GROUP_LIMITS.iter().filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    let memory: Option<u64> = of_groups.chain(Resource::DATA.get_soft().ok()).min();
    let most = memory.and_then(|memory| usize::try_from(memory).ok()).unwrap_or(usize::MAX) / REQUEST_DIVISOR;
    Limits {
        max_request_size: limits.max_request_size.min(most),
        max_backlog: limits.max_backlog.min(most),
        ..limits
    }
}
