//! Reads a key's expired value again, for a reader whose load has failed.

use bb8_redis::redis;
use bytes::Bytes;

use crate::cache::call::{Call, CallResult, Exchange, Step, parse};
use crate::cache::keys::Key;
use crate::upstream::{CallError, Purpose};

pub struct OldValue;

impl Exchange for OldValue {
    type Output = Option<Bytes>;

    fn call(&self, key: &Key) -> Call {
        let mut command = redis::cmd("GET");
        command.arg(&key.name()[..]);
        Call::plain(Purpose::LargeValue, key, command)
    }

    fn read(&mut self, reply: CallResult) -> Result<Step<Self::Output>, CallError> {
        Ok(Step::Done(parse::<Option<Vec<u8>>>(reply)?.map(Bytes::from)))
    }
}
