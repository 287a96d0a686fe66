//! The SQL that a sender makes, and the simplest that its users do.

mod change;
mod select;
mod tokens;

use std::io;

use percent_encoding::percent_decode_str;
use serde_json::json;
use tokens::{Refusal, Tokens};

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
    let refusal = |Refusal { words, position }| {
        let body = json!({ "query": query, "error": words, "position": position });
        Ok(http::response(400, JSON, &body.to_string()))
    };
    let mut tokens = Tokens::of(&query);
    let table = tokens.clone().argument_of("table_columns");
    link.shared.record_statement(&query, table);
    let fault = link.fault_at(Event::LookUp(table.unwrap_or_default())).map(|(fault, _)| fault);
    http::play(link, fault.as_ref())?;
    if let Some(Fault::Refuse(_, words)) = fault {
        return refusal(Refusal { words, position: 0 });
    }
    let is_authorized = request.is_authorized(&lock(&link.shared.settings));
    if !is_authorized {
        return http::decline(link, 401);
    }
    let body = if tokens.eat("select") {
        let rows = select::run(&mut tokens, link.shared);
        rows.map(|rows| json!({ "query": query, "count": rows.len(), "dataset": rows }))
    } else {
        change::run(&mut tokens, link.shared).map(|()| json!({ "ddl": "OK" }))
    };
    body.map_or_else(refusal, |body| Ok(http::response(200, JSON, &body.to_string())))
}
