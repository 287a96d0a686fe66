//! Asks a host about a table, by SQL on the port that takes the rows.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use super::dial::Dialer;
use super::endpoint::Endpoint;
use super::exchange::{Body, Exchange};
use super::peer;
use super::reply::{Reply, quoting};
use super::stream::Stream;
use crate::schema::Shape;
use crate::session::{ConnectFailure, LookUpEnd};

/// A connection that has answered a query, and can take another.
pub(super) struct SqlConnection {
    stream: Stream,
    endpoint: Endpoint,
}

/// Reads the columns of `table`, on the `kept` connection or else on a new one that it leaves there.
pub(super) fn look_up(
    table: &str,
    kept: &mut Option<SqlConnection>,
    dialer: &mut Dialer<'_>,
) -> LookUpEnd {
    // No name that the buffers take holds a quote, but one from a spool has passed other checks.
    let table = table.replace('\'', "''");
    let sql = format!("select \"column\", type, designated from table_columns('{table}')");
    match query(&sql, kept, dialer) {
        Ok(end) => end,
        Err(ConnectFailure::TurnedAway(error, retry_after)) => {
            LookUpEnd::Blocked(error, retry_after)
        }
        Err(
            ConnectFailure::Transient(error)
            | ConnectFailure::Denied(error)
            | ConnectFailure::Terminal(error)
            | ConnectFailure::WrongRole { error, .. },
        ) => LookUpEnd::Broken(error),
    }
}

fn query(
    sql: &str,
    kept: &mut Option<SqlConnection>,
    dialer: &mut Dialer<'_>,
) -> Result<LookUpEnd, ConnectFailure> {
    let is_used = kept.is_some();
    let SqlConnection { mut stream, endpoint } = match kept.take() {
        Some(connection) => connection,
        None => SqlConnection { endpoint: dialer.endpoint()?, stream: dialer.stream()? },
    };
    let query = utf8_percent_encode(sql, NON_ALPHANUMERIC);
    let target = format!("{}/exec?query={query}", endpoint.base_path);
    let request = || Exchange::new(&endpoint, &target, Body::None);
    let reply = dialer.ask(&mut stream, is_used, request, "GET /exec failed")?;
    // The connection, or the token that it was made with, may have expired.
    if is_used && matches!(reply.status(), 401 | 408) {
        return self::query(sql, kept, dialer);
    }
    let end = read_reply(&reply, &endpoint);
    *kept = reply.keeps_alive.then_some(SqlConnection { stream, endpoint });
    Ok(end)
}

fn read_reply(reply: &Reply, endpoint: &Endpoint) -> LookUpEnd {
    let (status, json) = (reply.status(), reply.json().unwrap_or_default());
    if let Some(shape) = read_shape(&json).filter(|_| status == 200) {
        return LookUpEnd::Found(shape);
    }
    let sql_error = json["error"].as_str().filter(|_| json["query"].is_string());
    let error = peer(format_args!("GET /exec got HTTP {status}"));
    let words = sql_error.map_or_else(|| reply.text(), str::to_owned);
    let error = quoting(error, &words, endpoint.authorization.as_ref());
    match (status, sql_error) {
        (400, Some(words)) if words.starts_with("table does not exist") => {
            LookUpEnd::Found(Shape::of_new_table())
        }
        (400 | 403, Some(_)) => LookUpEnd::Refused(error),
        (500.., _) if !reply.is_busy() => LookUpEnd::Broken(error),
        _ => LookUpEnd::Blocked(error, reply.retry_after()),
    }
}

fn read_shape(answer: &Json) -> Option<Shape> {
    let rows = answer["dataset"].as_array()?.iter();
    let columns = rows.map(|row| Some((row[0].as_str()?, row[1].as_str()?, row[2].as_bool()?)));
    Some(Shape::of(columns.collect::<Option<Vec<_>>>()?))
}
