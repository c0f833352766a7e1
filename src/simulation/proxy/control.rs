//! Stands in for `Topology`: it keeps a proxy's map, and runs the proxy's own commands.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bb8_redis::redis::{Arg, Value};

use super::mailbox::{Mailbox, Message};
use crate::cache::{Call, CallResult};
use crate::simulation::chance::{latency, millis};
use crate::simulation::executor::{sleep, spawn};
use crate::simulation::redis::{Reply, keys_of};
use crate::simulation::trace::{brief, note};
use crate::simulation::world::World;
use crate::topology::Map;
use crate::upstream::{CallError, DialError};

pub struct Control {
    world: Rc<World>,
    mailbox: Arc<Mailbox>,
    map: RefCell<Arc<Map>>,
    checking: Cell<bool>,
}

impl Control {
    pub fn new(world: Rc<World>, mailbox: Arc<Mailbox>) -> Rc<Self> {
        Rc::new(Self { map: RefCell::new(world.redis.map()), world, mailbox, checking: Cell::new(false) })
    }

    pub fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    pub fn request_check(self: &Rc<Self>) {
        if !self.checking.replace(true) {
            let control = self.clone();
            spawn(async move {
                sleep(millis(1..200)).await;
                control.checking.set(false);
                control.map.replace(control.world.redis.map());
                control.mailbox.send(Message::Refresh);
            });
        }
    }

    /// Follows redirects, and sends a command again if its reply is lost.
    pub async fn call(self: &Rc<Self>, call: &Call) -> CallResult {
        let command = call.with_source().unwrap_or_else(|| call.command.clone());
        let args =
            command.args_iter().map(|arg| if let Arg::Simple(arg) = arg { arg.to_vec() } else { Vec::new() });
        let args = &args.collect::<Vec<_>>();
        let (redis, keys): (_, Vec<_>) =
            (&self.world.redis, keys_of(args).iter().map(Vec::as_slice).collect());
        let owner = || (self.map().owner(call.slot).expect("a known Redis").address().clone(), false);
        let (mut address, mut asking) = owner();
        loop {
            sleep(latency()).await;
            let server = redis.server_at(&address);
            if !redis.answers(server).await {
                return Err(DialError::new(&address, "connection refused").into());
            }
            let reply = redis.refusal(server, &keys, asking).unwrap_or_else(|| redis.run(server, args, true));
            let shown = [reply.encoded(false)];
            note(format_args!("server {server} for a proxy: {}-> {}", brief(args), brief(&shown)));
            sleep(latency()).await;
            if self.world.loses_reply.take() {
                sleep(millis(1..40)).await;
                (address, asking) = owner();
                continue;
            }
            let Reply::Error(error) = reply else { return Ok(to_value(reply)) };
            let (code, detail) = error.split_once(' ').expect("an error has a code");
            let Some(redirect) = self.map().redirect(code, detail, &address) else {
                return Err(CallError::Refused { code: code.into(), detail: detail.into() });
            };
            (address, asking) = (redirect.address, redirect.asking);
            self.request_check();
        }
    }
}

fn to_value(reply: Reply) -> Value {
    match reply {
        Reply::Nil => Value::Nil,
        Reply::Integer(number) => Value::Int(number),
        Reply::Bulk(bytes) => Value::BulkString(bytes.into()),
        Reply::Array(items) => Value::Array(items.into_iter().map(to_value).collect()),
        Reply::Status(_) | Reply::Error(_) | Reply::Hash(_) | Reply::Hello => Value::Okay,
    }
}
