//! Tells the frames that Redis sends unasked from replies, and counts a connection's subscriptions.

use crate::command::Family;
use crate::resp::frame;

/// Redis's notice that one subscription began or ended.
#[derive(Debug, Clone, Copy)]
pub struct Confirmation {
    pub family: Family,
    /// Subscriptions left: to shards, or to channels and patterns together.
    count: u32,
}

impl Confirmation {
    pub fn parse(notice: &[u8]) -> Option<Self> {
        let mut elements = frame::elements(notice);
        let family = match frame::bulk(elements.next()?)? {
            b"subscribe" | b"unsubscribe" => Family::Channels,
            b"psubscribe" | b"punsubscribe" => Family::Patterns,
            b"ssubscribe" | b"sunsubscribe" => Family::Shards,
            _ => return None,
        };
        Some(Self { family, count: frame::integer(elements.nth(1)?)?.try_into().ok()? })
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Subscriptions([u32; 3]);

impl Subscriptions {
    #[inline]
    pub fn any(&self) -> bool {
        self.0 != [0; 3]
    }

    pub fn of(&self, family: Family) -> u32 {
        self.0[family as usize]
    }

    pub(super) fn note(&mut self, Confirmation { family, count }: Confirmation) {
        self.0[family as usize] = count.saturating_sub(match family {
            Family::Channels => self.of(Family::Patterns),
            Family::Patterns => self.of(Family::Channels),
            Family::Shards => 0,
        });
    }
}

/// Holds only on a subscribed RESP2 connection, where no reply can look like this.
pub(super) fn is_message(array: &[u8]) -> bool {
    matches!(
        frame::elements(array).next().and_then(frame::bulk),
        Some(b"message" | b"pmessage" | b"smessage")
    )
}

/// A line of MONITOR starts with a time, as no status reply does.
pub(super) fn is_monitor_line(line: &[u8]) -> bool {
    matches!(line, [b'+', b'0'..=b'9', ..])
}
