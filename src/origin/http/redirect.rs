//! Which redirects are followed, and how.

use reqwest::header::LOCATION;
use reqwest::{Response, Url};

/// More than any sane service chains, and soon reached by a loop.
pub const MAX_REDIRECTS: usize = 5;

/// One request on the way to a value.
pub struct Hop {
    pub url: Url,
    pub post: bool,
}

impl Hop {
    /// Where `response` sends this request, if it is a redirect that is safe to follow.
    ///
    /// Configured headers would go along to any host, so an origin that has them is never left.
    pub fn next(&self, response: &Response, has_headers: bool) -> Option<Self> {
        let post = match response.status().as_u16() {
            // Browsers turn a POST into a GET after 301 and 302. That would drop the body, and with it the key.
            301 | 302 | 307 | 308 => self.post,
            // The service has read the body, and names the place of its result.
            303 => false,
            _ => return None,
        };
        let url = self.url.join(str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?).ok()?;
        let is_as_secure = url.scheme() == "https" || (url.scheme(), self.url.scheme()) == ("http", "http");
        if url.origin() == self.url.origin() {
            return Some(Self { url: self.with_login(url), post });
        }
        (is_as_secure && !has_headers).then_some(Self { url, post })
    }

    /// A location that names the host in full has lost the user and password of this URL.
    fn with_login(&self, mut url: Url) -> Url {
        // These fail only for URLs without a host.
        let _ = url.set_username(self.url.username());
        let _ = url.set_password(self.url.password());
        url
    }
}
