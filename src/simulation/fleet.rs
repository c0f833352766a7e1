//! The proxies that take clients, and the faults that strike them and Redis.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::chance::{millis, pick};
use super::checks::Trouble;
use super::executor::{now, sleep};
use super::proxy::Proxy;
use super::scenario::Fault;
use super::trace::note;
use super::world::World;
use crate::topology::slot_of;

pub struct Fleet {
    world: Rc<World>,
    proxies: RefCell<Vec<Rc<Proxy>>>,
}

impl Fleet {
    pub fn start(world: &Rc<World>) -> Self {
        let proxies = (0..world.scenario.proxies).map(|_| Proxy::start(world)).collect();
        Self { world: world.clone(), proxies: RefCell::new(proxies) }
    }

    pub fn any(&self) -> Rc<Proxy> {
        pick(&self.proxies.borrow())
    }

    pub fn all(&self) -> Vec<Rc<Proxy>> {
        self.proxies.borrow().clone()
    }

    /// A drain, a migration and a series of reloads take time. The other faults only begin here.
    pub async fn strike(&self, fault: Fault) {
        let World { scenario, redis, checks, loses_reply, .. } = &*self.world;
        let (server, time, troubles) =
            (fastrand::usize(..scenario.servers), millis(10..1000), &checks.troubles);
        note(format_args!("fault: {fault:?}, perhaps of server {server} and for {time:?}"));
        match fault {
            Fault::Drain => {
                // Builders lose their connections, and loads are given up.
                troubles.note(Trouble::Delay, Duration::MAX / 2);
                self.replace_one().drain().await;
            }
            Fault::KillProxy => {
                troubles.note(Trouble::Outage, Duration::ZERO);
                self.replace_one().kill();
            }
            Fault::FreezeProxy => {
                troubles.note(Trouble::Delay, time);
                self.any().freeze(time);
            }
            Fault::FreezeRedis => {
                troubles.note(Trouble::Delay, time);
                redis.process(server).freeze(time);
            }
            Fault::RestartRedis => {
                troubles.note(Trouble::Outage, time);
                checks.old_values.borrow_mut().void_promise();
                redis.restart(server, time);
            }
            Fault::CloseConnection => redis.close_a_connection(),
            Fault::LoseReply => {
                troubles.note(Trouble::Delay, Duration::MAX / 2);
                loses_reply.set(true);
            }
            Fault::ChangeAcl => redis.change_acl(),
            Fault::Reload => {
                let end = now() + time;
                while now() < end {
                    self.any().reload();
                    sleep(millis(5..30)).await;
                }
            }
            Fault::Purge => {
                let (key, checks, sent) = (scenario.random_key(), checks.clone(), now());
                let stamp = checks.history.borrow_mut().stamp();
                checks.history.borrow_mut().purge_sent(&key);
                self.any().purge(key.clone(), move || {
                    checks.history.borrow_mut().purge_acknowledged(&key, stamp);
                    checks.old_values.borrow_mut().invalidated(&key, sent, sent);
                });
            }
            Fault::MigrateSlot => {
                let slot = slot_of(scenario.random_key().as_bytes());
                redis.migrate(slot, |pause| troubles.note(Trouble::Delay, pause)).await;
            }
        }
    }

    /// Starts a new proxy in the place of one, and gives the old one.
    fn replace_one(&self) -> Rc<Proxy> {
        let place = fastrand::usize(..self.world.scenario.proxies);
        // A value in doubt needs one proxy that has heard of the doubt and stays. The first is taken for that one.
        if place == 0 || self.world.scenario.lost_wake_ups {
            self.world.checks.old_values.borrow_mut().void_promise();
        }
        std::mem::replace(&mut self.proxies.borrow_mut()[place], Proxy::start(&self.world))
    }
}
