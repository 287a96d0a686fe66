//! The SQL that a sender asks: the columns of a table.

use std::io;

use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::fault::{Event, Fault};
use crate::http::{self, JSON};
use crate::link::Link;
use crate::request::Request;
use crate::sync::lock;

/// Reads requests and answers those for SQL, up to the first that is for anything else.
pub(crate) fn next_other_request(link: &mut Link<'_>) -> io::Result<Request> {
    loop {
        let request = http::read_head(link)?;
        // It may be under any path, as on a server whose console has been moved.
        if !request.target().0.ends_with("/exec") {
            link.count_connection();
            return Ok(request);
        }
        link.has_run_sql = true;
        let response = answer(link, &request)?;
        link.block_during(&Fault::HoldAcks)?;
        if request.lists("Connection", "close") {
            return link.end_with(&response);
        }
        link.write(&response)?;
    }
}

fn answer(link: &mut Link<'_>, request: &Request) -> io::Result<Vec<u8>> {
    let query = request.target().1.split('&').find_map(|pair| pair.strip_prefix("query="));
    let query = query.unwrap_or_default().replace('+', " ");
    let query = percent_decode_str(&query).decode_utf8_lossy();
    let refusal = |words: &str| {
        let body = json!({ "query": query, "error": words, "position": 0 });
        Ok(http::response(400, JSON, &body.to_string()))
    };
    let table = query.strip_prefix("select \"column\", type, designated from table_columns('");
    let Some(table) = table.and_then(|rest| rest.strip_suffix("')")) else {
        return refusal("the testkit does not know this statement");
    };
    link.shared.record_look_up(table);
    let fault = link.fault_at(Event::LookUp(table)).map(|(fault, _)| fault);
    http::play(link, fault.as_ref())?;
    if let Some(Fault::Refuse(_, words)) = fault {
        return refusal(&words);
    }
    let is_authorized = request.is_authorized(&lock(&link.shared.settings));
    if !is_authorized {
        return http::decline(link, 401);
    }
    let Some(columns) = lock(&link.shared.tables).describe(table) else {
        return refusal(&format!("table does not exist [table={table}]"));
    };
    let body = json!({ "query": query, "count": columns.len(), "dataset": columns });
    Ok(http::response(200, JSON, &body.to_string()))
}
