//! Decides whether a request may be sent at all. Redis alone judges who a client is, so the proxy asks it.

use super::context::Context;
use super::gate::Wait;
use super::pipeline::Pipeline;
use crate::resp::{RequestParser, frame};

const DENIED: &[u8] = b"-DENIED herdgate listens beyond loopback and Redis asks for no password. \
    Give Redis a password, or set allow_unprotected = true.\r\n";

/// What has been found out about the present request alone.
#[derive(Default)]
enum Finding {
    #[default]
    Nothing,
    /// Redis does not take the client for authenticated, and will refuse the request itself.
    Unauthenticated,
    /// It is not sent, and this is its reply.
    Refused(Vec<u8>),
}

/// Why a request does not go on.
pub enum Stop {
    Wait(Wait),
    /// The client is closed with these words.
    Close(Vec<u8>),
}

pub struct Admission {
    /// The client may be served only if Redis asks it for a password, and that is not known yet.
    needs_password: bool,
    finding: Finding,
}

impl Admission {
    pub fn new(needs_password: bool) -> Self {
        Self { needs_password, finding: Finding::Nothing }
    }

    /// Applies protected mode, and Redis's small limits before authentication, to a client that Redis has not served
    /// yet. `parser` has seen the start of its request.
    #[cold]
    pub fn check(
        &self,
        parser: &RequestParser,
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<(), Stop> {
        match (&self.finding, parser.unauthenticated_error()) {
            (Finding::Unauthenticated, Some(excess)) => Err(Stop::Close(excess.reply())),
            (Finding::Nothing, excess) if self.needs_password || excess.is_some() => {
                Err(Stop::Wait(pipeline.probe(cx)))
            }
            _ => Ok(()),
        }
    }

    /// Whether Redis takes the client for authenticated. If that is not known, Redis is asked first.
    #[inline]
    pub fn is_authenticated(&self, pipeline: &mut Pipeline, cx: &mut Context) -> Result<bool, Wait> {
        match self.finding {
            _ if pipeline.state().is_accepted() => Ok(true),
            Finding::Unauthenticated => Ok(false),
            _ => Err(pipeline.probe(cx)),
        }
    }

    /// Takes the start of any reply. One that is not an error shows that Redis serves the client.
    #[inline]
    pub fn observe(&self, reply: &[u8], pipeline: &mut Pipeline) {
        if !pipeline.state().is_accepted() && !self.needs_password && !frame::is_error(reply) {
            pipeline.accept();
        }
    }

    /// Takes the reply to a probe. If the client must be closed, gives the words for that.
    pub fn probed(&mut self, reply: &[u8], pipeline: &mut Pipeline) -> Option<&'static [u8]> {
        if reply.starts_with(b"-NOAUTH") {
            (self.needs_password, self.finding) = (false, Finding::Unauthenticated);
        } else if frame::is_error(reply)
            && !reply.starts_with(b"-NOPERM")
            && !reply.starts_with(b"-ERR unknown")
        {
            self.refuse(reply.to_vec());
        } else if self.needs_password {
            tracing::warn!("refused a client: Redis asks for no password, and allow_unprotected is not set");
            return Some(DENIED);
        } else {
            pipeline.accept();
        }
        None
    }

    /// Has the present request answered with this error, and not sent.
    pub fn refuse(&mut self, error: Vec<u8>) {
        self.finding = Finding::Refused(error);
    }

    #[inline]
    pub fn refusal(&self) -> Option<&[u8]> {
        if let Finding::Refused(error) = &self.finding { Some(error) } else { None }
    }

    /// Forgets what held for the request that is now done with.
    #[inline]
    pub fn note_request(&mut self) {
        self.finding = Finding::Nothing;
    }
}
