//! Sends the cache's commands to Redis.

use bb8_redis::redis::FromRedisValue;

use super::call::{Call, Exchange, Step};
use super::keys::Key;
use crate::topology::Topology;
use crate::upstream::CallError;

/// Follows redirects and failovers, and sends a script's source if Redis does not know its digest.
pub async fn send<T: FromRedisValue>(topology: &Topology, call: &Call) -> Result<T, CallError> {
    let result = topology.run(call.purpose, call.db, call.slot, &call.command).await;
    if result.as_ref().is_err_and(|error| error.code() == "NOSCRIPT")
        && let Some(command) = call.with_source()
    {
        return topology.run(call.purpose, call.db, call.slot, &command).await;
    }
    result
}

/// Makes an exchange's calls until it is done.
pub async fn complete<E: Exchange>(
    topology: &Topology,
    key: &Key,
    mut exchange: E,
) -> Result<E::Output, CallError> {
    loop {
        let reply = send(topology, &exchange.call(key)).await;
        if let Step::Done(output) = exchange.read(reply)? {
            return Ok(output);
        }
    }
}
