//! A connection that takes ILP over HTTP.

use std::io;

use qwp_protocol::ilp::END_OF_PROBE;
use qwp_protocol::limits::MAX_NAME_LEN;
use qwp_protocol::{ColumnType, Kind, Row, Status, Value};
use serde_json::json;

use crate::fault::{Event, Fault};
use crate::http::{self, JSON};
use crate::lines::Lines;
use crate::link::{Link, hang_up};
use crate::request::Request;
use crate::settings::Settings;
use crate::sync::lock;
use crate::tables::{Refusal, Tables, UsedTables};
use crate::{convert, sql};

/// Serves requests until the connection ends.
pub(crate) fn serve(link: &mut Link<'_>, settings: &Settings) -> io::Result<()> {
    let mut request = read_request(link)?;
    if let Some((fault, _)) = link.fault_at(Event::Connect) {
        let response = play(link, fault, Some(0))?;
        return link.end_with(&response);
    }
    let mut used = UsedTables::default();
    loop {
        let body = http::read_body(link, &request, settings.max_message_len)?;
        let response = match (request.method.as_str(), request.target().0) {
            ("GET", "/settings") if !settings.ilp_versions.is_empty() => {
                let config = json!({
                    "line.proto.support.versions": settings.ilp_versions,
                    "cairo.max.file.name.length": MAX_NAME_LEN,
                });
                http::response(200, JSON, &json!({ "config": config }).to_string())
            }
            ("POST", "/write" | "/api/v2/write") if request.is_authorized(settings) => {
                write(link, settings, &mut used, &request, &body)?
            }
            ("POST", "/write" | "/api/v2/write") => return http::decline(link, 401),
            _ => http::response(404, "Content-Type: text/plain\r\n", "Not Found\r\n"),
        };
        link.block_during(&Fault::HoldAcks)?;
        if request.lists("Connection", "close") {
            return link.end_with(&response);
        }
        link.write(&response)?;
        request = read_request(link)?;
    }
}

fn read_request(link: &mut Link<'_>) -> io::Result<Request> {
    sql::next_other_request(link).inspect(|request| link.shared.record_request(request))
}

fn write(
    link: &mut Link<'_>,
    settings: &Settings,
    used: &mut UsedTables,
    request: &Request,
    body: &[u8],
) -> io::Result<Vec<u8>> {
    let precision = match request.target().1.split('&').find_map(|it| it.strip_prefix("precision="))
    {
        None | Some("n" | "ns") => 1,
        Some("u" | "us") => 1_000,
        Some("ms") => 1_000_000,
        Some("s") => 1_000_000_000,
        Some(other) => return http::reject(link, 400, format!("unknown precision {other:?}")),
    };
    let version = settings.ilp_versions.iter().copied().max().unwrap_or(1);
    let fault = take_lines(link, used, Lines { rest: body, version, precision });
    link.shared.record_message(body);
    match fault {
        Some((fault, row)) => play(link, fault, row.map(|row| row + 1)),
        None => Ok(http::response(204, "", "")),
    }
}

/// Commits all the lines, or returns what is to happen instead and any row to blame.
fn take_lines(
    link: &mut Link<'_>,
    used: &mut UsedTables,
    mut lines: Lines<'_>,
) -> Option<(Fault, Option<usize>)> {
    let shared = link.shared;
    let (mut rows, mut time_kinds, mut malformed) = (Vec::new(), Vec::new(), None);
    while !lines.rest.is_empty() && malformed.is_none() {
        let is_end_of_probe = lines.rest == END_OF_PROBE;
        match lines.next_line() {
            Ok((row, time_kind)) => {
                used.add(&row.table);
                rows.push(row);
                time_kinds.push(time_kind);
            }
            // A client ends a request so on purpose, to have its rows checked and none stored.
            Err(why) if is_end_of_probe => {
                malformed = Some(shared.refuse(Refusal::new(Status::PARSE_ERROR, why)))
            }
            Err(why) => {
                malformed = Some(shared.refuse(Refusal::violation(Status::PARSE_ERROR, why)))
            }
        }
    }
    let fault = link.fault_at(Event::Message(&rows)).map(|(fault, row)| (fault, Some(row)));
    // A bad line that comes before the line of a scripted refusal is reported in its place.
    let reached = match fault {
        None | Some((Fault::DisconnectAfterCommit, _)) => rows.len(),
        Some((Fault::Refuse(..), Some(row))) => row,
        Some(_) => return fault,
    };
    for (index, (row, time_kind)) in rows[..reached].iter_mut().zip(time_kinds).enumerate() {
        if let Err(refusal) = check(&mut lock(&shared.tables), row, time_kind) {
            return Some((shared.refuse(refusal), Some(index)));
        }
    }
    match (&fault, malformed) {
        (Some((Fault::Refuse(..), _)), _) => {}
        (_, Some(refusal)) => return Some((refusal, Some(rows.len()))),
        (_, None) => {
            let allowed = lock(&shared.tables).check_permission(used, &mut rows);
            shared.commit(rows);
            if let Err(refusal) = allowed {
                return Some((shared.refuse(refusal), None));
            }
        }
    }
    fault
}

/// Checks a row against its table, creating what is missing.
fn check(tables: &mut Tables, row: &mut Row, time_kind: Option<Kind>) -> Result<(), Refusal> {
    let table = tables.open(&row.table, time_kind);
    // The server reports a fault in the designated column as an internal error.
    let internal = |mut refusal: Refusal| {
        refusal.status = Status::INTERNAL_ERROR;
        refusal
    };
    for (name, value) in row.cells.extract_if(.., |(name, _)| table.is_designated(name)) {
        let Value::Timestamp(time) = value else {
            return Err(internal(table.mismatch(
                &name,
                value.kind(),
                Kind::of(ColumnType::Timestamp),
            )));
        };
        row.at = Some(time);
    }
    row.at.map_or(Ok(()), |time| table.check_time(time)).map_err(internal)?;

    // The server stores a geohash that is too short, or spelt in bits, as null with no error.
    row.cells.retain(|(name, value)| match (value, table.column(name)) {
        (Value::Text(text), Some(Kind { ty: ColumnType::GeoHash, param: bits })) => {
            !text.starts_with("##") && 5 * text.len() >= bits.into()
        }
        _ => true,
    });
    row.cells.iter().try_for_each(|(name, value)| {
        let kind = value.kind();
        if matches!(value, Value::Decimal(_)) && table.column(name).is_none() {
            let text = format!(
                "table: {}, column: {name}; a decimal column cannot be created automatically",
                row.table
            );
            return Err(Refusal::new(Status::INTERNAL_ERROR, text));
        }
        let target = table.column_or_create(name, kind);
        if convert::ilp_fits(value, kind, target) {
            Ok(())
        } else {
            Err(table.mismatch(name, kind, target))
        }
    })?;
    table.convert(row);
    Ok(())
}

/// The response to a refusal of `line`. Any other fault ends the connection.
fn play(link: &mut Link<'_>, fault: Fault, line: Option<usize>) -> io::Result<Vec<u8>> {
    http::play(link, Some(&fault))?;
    let Fault::Refuse(status, text) = fault else { return hang_up() };
    let (status, code) = match status {
        Status::SCHEMA_MISMATCH | Status::PARSE_ERROR => (400, "invalid"),
        Status::SECURITY_ERROR => (403, "unauthorized"),
        _ => (500, "internal error"),
    };
    let id = link.shared.record(|log| {
        log.last_refusal = Some(text.clone());
        format!("testkit-{}", log.message_count)
    });
    let mut error = json!({ "code": code, "message": text, "errorId": id });
    if let Some(line) = line {
        error["line"] = line.into();
    }
    Ok(http::response(status, JSON, &error.to_string()))
}
