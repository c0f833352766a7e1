//! Ends keys by the lists that loads and writes keep of them: a rule's index, and the other spellings of a key.

use bb8_redis::redis::{self, ToRedisArgs};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::source::Source;
use crate::cache::{self, List, Script, side_key};
use crate::topology::slot_of;
use crate::upstream::{CallError, Purpose};

/// Members in one step: enough to fill a pipeline, too few to hold Redis up.
const PAGE: usize = 500;
/// Members that are tested at a time for whether their keys are gone. Redis finds its expired keys by such a sample.
const SAMPLE: usize = 20;
/// As many commands as the connections for clearing carry at a time.
const CONCURRENT_LISTS: usize = 32;
/// The score of the empty member in an index that holds all of its rule's keys.
const COMPLETE: &str = "inf";

static SCRIPT: Script = Script::new(include_str!("lists.lua"));
static IS_GONE: Script =
    Script::new("return redis.call('PTTL', KEYS[1]) == -2 and redis.call('PTTL', KEYS[2]) == -2");

/// A key and its score.
type Member = (Vec<u8>, String);

/// Invalidates these keys, their folded forms, and all that are listed beside those.
pub async fn end_every_spelling(
    source: &Source,
    rule: usize,
    mut keys: HashSet<Bytes>,
) -> Result<(), CallError> {
    let lists: HashMap<_, _> =
        keys.iter().filter_map(|key| List::spellings(source.rule(rule), key)).collect();
    let pattern = &source.plan().rules[rule].pattern;
    keys.extend(lists.keys().filter(|folded| pattern.matches(folded)).map(|it| Bytes::copy_from_slice(it)));
    let end = move |list| async move { KeyList { source, rule, list }.end(&|_| true).await };
    let others =
        stream::iter(lists.into_values()).map(Ok).try_for_each_concurrent(CONCURRENT_LISTS, end).boxed();
    tokio::try_join!(source.invalidate(rule, keys), others).map(drop)
}

/// Spares a scan of all Redis when a rule is cleared.
pub struct Index<'a>(KeyList<'a>);

/// Shows, if it is still in an index after a scan, that the index was not evicted meanwhile.
pub struct ScanMarker(i32);

impl<'a> Index<'a> {
    /// `None` if the rule keeps no index.
    pub fn of(source: &'a Source, rule: usize) -> Option<Self> {
        Some(Self(KeyList { source, rule, list: List::index(source.rule(rule))? }))
    }

    /// Invalidates the wanted keys that the index names. Returns whether those were all, which they need not be if the
    /// index was ever evicted or flushed.
    pub async fn clear(&self, wanted: &(impl Fn(&[u8]) -> bool + Sync)) -> Result<bool, CallError> {
        // A marker before shows that no scan was still to end keys, and one after that none was evicted in the middle.
        let was_complete = self.is_complete().await?;
        self.0.end(wanted).await?;
        Ok(was_complete && self.is_complete().await?)
    }

    /// Comes before a scan that clears the whole rule. Every key that exists afterwards was listed since.
    pub async fn begin_scan(&self) -> Result<ScanMarker, CallError> {
        let marker = fastrand::i32(..0);
        self.0.run(("begin", marker)).await.map(|_| ScanMarker(marker))
    }

    pub async fn complete(&self, marker: ScanMarker) -> Result<(), CallError> {
        self.0.run(("complete", marker.0)).await.map(drop)
    }

    /// Drops the members whose time is over, and those whose keys were deleted or evicted before it. It goes on from
    /// `cursor` for as long as over a quarter of a sample are gone, and returns where to go on the next time.
    pub async fn tidy(&self, mut cursor: u64) -> Result<u64, CallError> {
        self.0.run("expire").await?;
        loop {
            let (next, members) = self.0.page(cursor, SAMPLE).await?;
            let (sampled, are_gone) =
                (members.len(), join_all(members.iter().map(|it| self.is_gone(&it.0))).await);
            let gone: Vec<_> = members.into_iter().zip(are_gone).filter(|it| it.1).map(|it| it.0).collect();
            self.0.forget(&gone).await?;
            if next == 0 || gone.len() * 4 <= sampled {
                return Ok(next);
            }
            cursor = next;
        }
    }

    pub async fn is_complete(&self) -> Result<bool, CallError> {
        Ok(self.0.run("forget").await?.as_deref() == Some(COMPLETE))
    }

    /// Whether the key has neither a value nor the record of a load. In doubt, as during a migration, it has.
    async fn is_gone(&self, key: &[u8]) -> bool {
        let (source, slot) = (self.0.source, slot_of(key));
        let record = side_key(source.rule(self.0.rule).key_prefix(), slot, 'l', key);
        let call = IS_GONE.call(Purpose::Scan, self.0.db(), slot, &[key, &record], None::<u8>);
        cache::send(source.topology(), &call).await.unwrap_or(false)
    }
}

struct KeyList<'a> {
    source: &'a Source,
    rule: usize,
    list: List,
}

impl KeyList<'_> {
    /// Invalidates the wanted keys, and takes them off the list.
    async fn end(&self, wanted: &(impl Fn(&[u8]) -> bool + Sync)) -> Result<(), CallError> {
        let mut cursor = 0;
        loop {
            let (next, mut members) = self.page(cursor, PAGE).await?;
            members.retain(|(key, _)| wanted(key));
            // In this order, so that a reader that dies in between leaves the keys for the next.
            let keys: Vec<_> = members.iter().map(|(key, _)| Bytes::copy_from_slice(key)).collect();
            self.source.invalidate(self.rule, keys).await?;
            self.forget(&members).await?;
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    async fn page(&self, cursor: u64, size: usize) -> Result<(u64, Vec<Member>), CallError> {
        let scan = redis::cmd("ZSCAN").arg(&self.list.name).arg(cursor).arg("COUNT").arg(size).take();
        let (next, mut members): (u64, Vec<Member>) =
            self.source.topology().run(Purpose::Scan, self.db(), self.list.slot, &scan).await?;
        members.retain(|(key, _)| !key.is_empty());
        Ok((next, members))
    }

    async fn forget(&self, members: &[Member]) -> Result<(), CallError> {
        if members.is_empty() { Ok(()) } else { self.run(("forget", members)).await.map(drop) }
    }

    async fn run(&self, args: impl ToRedisArgs) -> Result<Option<String>, CallError> {
        let call = SCRIPT.call(Purpose::Scan, self.db(), self.list.slot, &[&self.list.name], args);
        cache::send(self.source.topology(), &call).await
    }

    fn db(&self) -> u32 {
        self.source.plan().rules[self.rule].db
    }
}
