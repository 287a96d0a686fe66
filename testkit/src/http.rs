//! As much HTTP/1.1 as a server needs for an upgrade and for ILP.

use std::fmt::Display;
use std::io;

use httparse::Status::{Complete, Partial};
use tungstenite::http::StatusCode;

use crate::fault::Fault;
use crate::link::{Link, hang_up};
use crate::request::Request;

const MAX_HEAD_LEN: usize = 64 << 10;

pub(crate) const JSON: &str = "Content-Type: application/json\r\n";

/// Reads the head of the next request.
pub(crate) fn read_head(link: &mut Link<'_>) -> io::Result<Request> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&link.input) {
            Ok(Complete(len)) => {
                let owned = |it: &httparse::Header<'_>| {
                    (it.name.into(), String::from_utf8_lossy(it.value).into())
                };
                let request = Request {
                    method: head.method.unwrap_or_default().into(),
                    path: head.path.unwrap_or_default().into(),
                    headers: head.headers.iter().map(owned).collect(),
                };
                link.input.drain(..len);
                return Ok(request);
            }
            Ok(Partial) if link.input.len() <= MAX_HEAD_LEN => link.read()?,
            Ok(Partial) => return reject(link, 431, "the request's head is too long"),
            Err(error) => return reject(link, 400, format!("malformed request: {error}")),
        }
    }
}

/// Reads the body of `request`, of at most `cap` bytes.
pub(crate) fn read_body(link: &mut Link<'_>, request: &Request, cap: usize) -> io::Result<Vec<u8>> {
    let check = |link: &mut Link<'_>, len: u64| match usize::try_from(len) {
        Ok(len) if len <= cap => Ok(len),
        _ => decline(link, 413),
    };
    if !request.lists("Transfer-Encoding", "chunked") {
        let len = request.header("Content-Length").map_or(Ok(0), str::parse);
        let len = len.or_else(|_| reject(link, 400, "Content-Length is not a number"))?;
        return check(link, len).and_then(|len| link.take(len));
    }
    let mut body = Vec::new();
    loop {
        match httparse::parse_chunk_size(&link.input) {
            Ok(Complete((start, len))) => {
                check(link, len.saturating_add(body.len() as u64))?;
                link.input.drain(..start);
                body.extend(link.take(len as usize)?);
                if link.take(2)? != b"\r\n" {
                    break;
                } else if len == 0 {
                    return Ok(body);
                }
            }
            Ok(Partial) if link.input.len() <= MAX_HEAD_LEN => link.read()?,
            _ => break,
        }
    }
    reject(link, 400, "a chunk is malformed")
}

/// A response. Each of `headers` ends in CRLF. A body is chunked, as the server's are.
pub(crate) fn response(status: u16, headers: &str, body: &str) -> Vec<u8> {
    let body = match body.len() {
        _ if matches!(status, 100..200 | 204 | 304) => "\r\n".into(),
        0 => "Content-Length: 0\r\n\r\n".into(),
        len => format!("Transfer-Encoding: chunked\r\n\r\n{len:x}\r\n{body}\r\n0\r\n\r\n"),
    };
    format!("HTTP/1.1 {status} {}\r\n{headers}{body}", reason(status)).into()
}

fn reason(status: u16) -> &'static str {
    StatusCode::from_u16(status).ok().and_then(|it| it.canonical_reason()).unwrap_or("Unknown")
}

/// Answers in plain text and ends the connection.
fn end_with<T>(link: &mut Link<'_>, status: u16, headers: &str, text: &str) -> io::Result<T> {
    let headers =
        format!("Content-Type: text/plain; charset=utf-8\r\nConnection: close\r\n{headers}");
    link.end_with(&response(status, &headers, text))
}

/// Answers with a bare status and ends the connection.
pub(crate) fn decline<T>(link: &mut Link<'_>, status: u16) -> io::Result<T> {
    end_with(link, status, "", reason(status))
}

/// Ends the connection over a request that breaks the protocol.
pub(crate) fn reject<T>(link: &mut Link<'_>, status: u16, why: impl Display) -> io::Result<T> {
    link.shared.record_violation(&why);
    end_with(link, status, "", &why.to_string())
}

/// Plays `fault` if it needs no more than HTTP. All of those end the connection.
pub(crate) fn play(link: &mut Link<'_>, fault: Option<&Fault>) -> io::Result<()> {
    match fault {
        Some(Fault::Status(status)) => decline(link, *status),
        Some(Fault::Role(role)) => {
            end_with(link, 421, &format!("X-QuestDB-Role: {role}\r\n"), reason(421))
        }
        Some(Fault::Raw(bytes)) => link.end_with(bytes),
        Some(Fault::Silence) => link.drain(),
        Some(Fault::Disconnect) => hang_up(),
        _ => Ok(()),
    }
}
