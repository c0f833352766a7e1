//! Finds the matching keys that requests write.

use foldhash::HashSet;

use crate::command::{Command, Kind};
use crate::resp::{Parsed, Request, RequestParser};
use crate::session::context::View;
use crate::session::keys::Keys;
use crate::session::state::State;

/// Later writes of a pipeline are revoked along with the first, up to so many keys and so far.
const MOST_KEYS_AHEAD: usize = 1024;
const MOST_BYTES_AHEAD: usize = 256 * 1024;

/// Adds the matching keys that a request writes.
#[inline]
pub fn add_written(keys: &mut Keys, command: &Command, request: &Request, state: &State, view: &View) {
    // These write in another database than the client's, or in one that is not known.
    let anywhere =
        !state.is_db_known() || command.name == "move" || (command.name == "copy" && request.len() > 4);
    for key in command.written_keys(request) {
        if anywhere {
            keys.extend(view.rules.find_anywhere(key).map(|rule| (rule, key)));
        } else if let Some(rule) = view.rules.find(state.db(), key) {
            keys.push(rule, key);
        }
    }
}

/// The keys that the requests at the start of `input` write, and how many bytes those requests take.
///
/// Revoking them early is as good, since the client has sent those writes, so a load that begins later is not older.
/// The search stops at a change of state, and at a write that must undo the load of an earlier read. `read` gives the
/// keys of the reads that are already under way.
pub fn look_ahead<'a>(
    input: &[u8],
    read: impl Iterator<Item = &'a [u8]>,
    state: &State,
    view: &View,
) -> (Keys, usize) {
    let (mut keys, mut parser, mut length) = (Keys::default(), RequestParser::default(), 0);
    let mut read: HashSet<Vec<u8>> = read.take(MOST_KEYS_AHEAD + 1).map(<[u8]>::to_vec).collect();
    let input = &input[..input.len().min(MOST_BYTES_AHEAD)];
    while keys.len().max(read.len()) <= MOST_KEYS_AHEAD
        && let Ok(Parsed::Request(request)) = parser.parse(&input[length..], view.request_limits())
    {
        let (command, mut written) = (view.map.commands().find(&request), Keys::default());
        add_written(&mut written, command, &request, state, view);
        match command.kind {
            Kind::Get | Kind::Mget => read.extend(command.keys(&request).map(<[u8]>::to_vec)),
            Kind::Data if !written.iter().any(|(_, key)| read.contains(key)) => keys.extend(written.iter()),
            _ => break,
        }
        length += request.consumed;
        parser.reset();
    }
    (keys, length)
}
