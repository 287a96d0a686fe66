//! The head of a response behind which the stream goes on in another protocol.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use super::{network, peer};
use crate::error::Error;

const MAX_LEN: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
/// The most that is kept of a header's value, since it may end up in an error.
const MAX_VALUE_CHARS: usize = 100;
/// The longest that a peer can ask the sender to stay away.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Head {
    pub status: u16,
    headers: Vec<(String, String)>,
    /// What came behind it in the same read.
    pub rest: Vec<u8>,
}

/// Gathers a [`Head`] from a stream that never blocks.
#[derive(Default)]
pub(super) struct HeadReader(Vec<u8>);

impl HeadReader {
    /// `WouldBlock` until all of it has come. The inner error is that of an answer that is not HTTP.
    pub fn poll(&mut self, stream: &mut impl Read) -> io::Result<Result<Head, Error>> {
        let mut chunk = [0; 4096];
        while self.0.len() < MAX_LEN {
            match stream.read(&mut chunk)? {
                0 => return Err(io::Error::other("the server closed the connection")),
                len => self.0.extend_from_slice(&chunk[..len]),
            }
            if let Some(parsed) = self.parse().transpose() {
                return Ok(parsed.map_err(|cause| network("the answer is not HTTP", cause)));
            }
        }
        Ok(Err(peer(format_args!("the response is longer than {MAX_LEN} bytes"))))
    }

    fn parse(&self) -> Result<Option<Head>, httparse::Error> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(len) = response.parse(&self.0)? else { return Ok(None) };
        let headers = response.headers.iter().map(|header| {
            let value = String::from_utf8_lossy(header.value);
            (header.name.to_owned(), value.trim().chars().take(MAX_VALUE_CHARS).collect())
        });
        let (status, rest) = (response.code.unwrap_or(0), self.0[len..].to_vec());
        Ok(Some(Head { status, headers: headers.collect(), rest }))
    }
}

impl Head {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    /// Whether the list in the headers called `name` holds `token`.
    pub fn lists(&self, name: &str, token: &str) -> bool {
        let mut tokens = self.values(name).flat_map(|list| list.split(','));
        tokens.any(|other| other.trim().eq_ignore_ascii_case(token))
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.headers.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        Vec::from_iter(named.map(|(_, value)| value.as_str())).into_iter()
    }
}

/// Whether a status says that there are too many requests for now. nginx says so with 503.
pub(super) fn is_busy(status: u16) -> bool {
    matches!(status, 429 | 503)
}

/// The pause that a `Retry-After` header asks for, in seconds or with a date.
pub(super) fn retry_after(value: Option<&str>) -> Duration {
    let value = value.unwrap_or_default().trim();
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    let pause = value.parse().ok().map(Duration::from_secs).or_else(until);
    pause.unwrap_or_default().min(MAX_RETRY_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_cap() {
        let seconds = |value: &str| retry_after(Some(value)).as_secs_f64().round();
        let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(30));
        assert!((20.0..=30.0).contains(&seconds(&soon)));
        assert_eq!(["3", " 7 ", "86400"].map(seconds), [3.0, 7.0, 60.0]);
        assert_eq!(["", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(seconds), [0.0; 4]);
    }
}
