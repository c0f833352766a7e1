//! Finds the matching keys that requests write, and what they do to them.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};

use crate::cache::{KeyList, writes};
use crate::command::{Command, Effect, Kind};
use crate::resp::{Parsed, Request, RequestParser};
use crate::session::context::Context;
use crate::session::state::State;
use crate::telemetry::Obstacle;

/// Later writes of a pipeline are prepared along with the first, up to so many keys and so far.
const MOST_KEYS_AHEAD: usize = 1024;
const MOST_BYTES_AHEAD: usize = 256 * 1024;
/// A delete is part of a fill if a write of its key is among so many requests behind it. So it is, too, if the key is
/// among so many bytes at the start of a request that has not all come, as with a large value.
const REFILL_WITHIN: usize = 16;
const NAME_ROOM: usize = 48;

/// Adds the matching keys that a request writes. `rest` is the input behind it.
#[inline]
pub fn add_written(
    keys: &mut KeyList<Effect>,
    (command, request, rest): (&Command, &Request, &[u8]),
    state: &State,
    cx: &Context,
) {
    // These write in another database than the client's, or in one that is not known.
    let anywhere =
        !state.is_db_known() || command.name == "move" || (command.name == "copy" && request.len() > 4);
    for (key, effect) in command.effects(request, cx.now.epoch_millis) {
        if anywhere {
            keys.extend(cx.view.rules.find_anywhere(key).map(|rule| (rule, key, effect)));
            continue;
        }
        let Some(rule) = cx.view.rules.find(state.db(), key) else { continue };
        if effect == Effect::Delete
            && rule.is_client_filled()
            && request.len() <= REFILL_WITHIN
            && refills(rest, key, cx)
        {
            continue;
        }
        if effect == Effect::Replace && rule.is_stale_at_once(|| command.ttl(request, cx.now.epoch_millis)) {
            rule.metrics.note_obstacle(Obstacle::TtlUnderStaleFor, key);
        }
        keys.push(rule, key, effect);
    }
}

/// Whether the requests at the start of `input` store a key before they read it.
fn refills(mut input: &[u8], key: &[u8], cx: &Context) -> bool {
    let mut parser = RequestParser::default();
    for _ in 0..REFILL_WITHIN {
        let Ok(Parsed::Request(request)) = parser.parse(input, cx.view.request_limits()) else {
            let mut lines = input[..input.len().min(key.len() + NAME_ROOM)].split(|&byte| byte == b'\n');
            let [name, named] = [2, 1].map(|skipped| lines.nth(skipped).unwrap_or_default().trim_ascii_end());
            return named == key && cx.view.map.commands().named(name).stores();
        };
        let command = cx.view.map.commands().find(&request);
        if command.keys(&request).any(|named| named == key) {
            return command.stores();
        }
        input = &input[request.consumed..];
        parser.reset();
    }
    false
}

/// What the writes of a transaction come to, for each key.
pub fn combine(queued: &KeyList<Effect>) -> KeyList<Effect> {
    let (mut places, mut combined) = (HashMap::<_, usize>::default(), Vec::<(_, _, Effect)>::new());
    for (rule, key, effect) in queued.iter() {
        match places.entry((rule.config.db, key)) {
            Entry::Occupied(place) => combined[*place.get()].2 = effect.after(Some(combined[*place.get()].2)),
            Entry::Vacant(place) => {
                place.insert(combined.len());
                combined.push((rule, key, effect.after(None)));
            }
        }
    }
    combined.into_iter().collect()
}

/// The writes at the start of `input` that need something ahead of them, and how many bytes their requests take.
///
/// Sending that early is as good, since the client has sent those writes, so a load that begins later is not older.
/// The search stops at a change of state, and at a write that must undo the load of an earlier read. `read` gives the
/// keys of the reads that are already under way.
pub fn look_ahead<'a>(
    input: &[u8],
    read: impl Iterator<Item = &'a [u8]>,
    state: &State,
    cx: &Context,
) -> (KeyList<Effect>, usize) {
    let (mut keys, mut parser, mut length) = (KeyList::default(), RequestParser::default(), 0);
    let mut read: HashSet<Vec<u8>> = read.take(MOST_KEYS_AHEAD + 1).map(<[u8]>::to_vec).collect();
    let near = &input[..input.len().min(MOST_BYTES_AHEAD)];
    while keys.len().max(read.len()) <= MOST_KEYS_AHEAD
        && let Ok(Parsed::Request(request)) = parser.parse(&near[length..], cx.view.request_limits())
    {
        let (command, mut written) = (cx.view.map.commands().find(&request), KeyList::default());
        add_written(&mut written, (command, &request, &input[length + request.consumed..]), state, cx);
        if command.kind != Kind::Data || written.iter().any(|(_, key, _)| read.contains(key)) {
            break;
        }
        if command.read.is_some() {
            read.extend(command.keys(&request).map(<[u8]>::to_vec));
        }
        keys.extend(
            written.iter().filter(|(rule, key, effect)| writes::before(rule, key, *effect).is_required()),
        );
        length += request.consumed;
        parser.reset();
    }
    (keys, length)
}
