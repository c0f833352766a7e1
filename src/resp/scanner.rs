//! Finds where replies end, in RESP2 and RESP3, without keeping or decoding them.

/// Any split of the input gives the same boundaries, and each byte is looked at once at most.
#[derive(Debug, Default)]
pub struct Scanner {
    /// Values still to come in the current frame, at any depth. Counting them makes nesting cost nothing.
    values: u64,
    /// Bytes of a bulk's body and terminator still to pass.
    body: usize,
    /// The line being read: its type, and its number so far (`None` once negative).
    line: Option<(u8, Option<u64>)>,
}

#[derive(Debug, PartialEq)]
pub struct Scanned {
    pub bytes: usize,
    /// Frames that ended within `bytes`.
    pub frames: u32,
    /// Where the last of those frames ended.
    pub whole: usize,
}

impl Scanner {
    pub fn is_between_frames(&self) -> bool {
        self.values == 0
    }

    /// Passes over `input` until `most` frames have ended or it runs out. Stops early before a push, unless that is
    /// the first frame.
    #[inline]
    pub fn scan(&mut self, input: &[u8], most: u32) -> Scanned {
        let (mut at, mut frames, mut whole) = (0, 0, 0);
        while at < input.len() && frames < most {
            if self.body == 0 {
                let (kind, number) = match self.line.take() {
                    Some(line) => line,
                    None => {
                        if self.values == 0 {
                            if input[at] == b'>' && at > 0 {
                                break;
                            }
                            self.values = 1;
                        } else if input[at] == b'>' {
                            // Redis before 7.2 may put a push among the replies of EXEC without counting it.
                            self.values = self.values.saturating_add(1);
                        }
                        at += 1;
                        (input[at - 1], Some(0))
                    }
                };
                let (used, number, ended) = rest_of_line(kind, number, &input[at..]);
                at += used;
                if !ended {
                    self.line = Some((kind, number));
                    break;
                }
                let more = match (kind, number) {
                    (b'$' | b'=' | b'!', Some(length)) => {
                        self.body = (length as usize).saturating_add(2);
                        0
                    }
                    (b'*' | b'~' | b'>', Some(count)) => count,
                    (b'%', Some(pairs)) => pairs.saturating_mul(2),
                    // Attributes come before the value that they describe.
                    (b'|', Some(pairs)) => pairs.saturating_mul(2).saturating_add(1),
                    _ => 0,
                };
                self.values = self.values.saturating_add(more);
            }
            let passed = self.body.min(input.len() - at);
            at += passed;
            self.body -= passed;
            if self.body == 0 {
                self.values -= 1;
                if self.values == 0 {
                    (frames, whole) = (frames + 1, at);
                }
            }
        }
        Scanned { bytes: at, frames, whole }
    }
}

/// How many bytes of `input` belong to the line, its number so far, and whether it ended.
#[inline(always)]
fn rest_of_line(kind: u8, mut number: Option<u64>, input: &[u8]) -> (usize, Option<u64>, bool) {
    if kind == b'-' {
        return memchr::memchr(b'\n', input).map_or((input.len(), None, false), |end| (end + 1, None, true));
    }
    for (index, &byte) in input.iter().enumerate() {
        match byte {
            b'0'..=b'9' => number = number.map(|n| n.wrapping_mul(10).wrapping_add(u64::from(byte - b'0'))),
            b'\n' => return (index + 1, number, true),
            b'-' => number = None,
            _ => {}
        }
    }
    (input.len(), number, false)
}
