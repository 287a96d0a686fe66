//! Records, column handles, and the types that go into columns.

mod foreign;
mod handles;
mod records;
mod tables;
mod types;

use qwp_sender::{ColumnValue, Error, ErrorKind, Sender, SharedSender, Value};
use qwp_testkit::Receiver;

/// The receiver, once a sender has done `work` and closed. Only `work` and the close flush.
fn after(work: impl FnOnce(&mut Sender)) -> Receiver {
    let server = Receiver::ws();
    let mut sender = Sender::connect(server.conf() + "auto_flush=off;").unwrap();
    work(&mut sender);
    sender.close().unwrap();
    server
}

/// What arrives for `value`, from a plain row and from a shared sender's alike.
fn sent(value: impl ColumnValue) -> Result<Option<Value<'static>>, Error> {
    let server = Receiver::ws();
    let mut sender = Sender::connect(server.conf()).unwrap();
    let shared = SharedSender::connect(server.conf()).unwrap();
    let kept = sender.table("t").column("id", 1).column("v", &value).at_now();
    let staged = shared.table("t").column("id", 1).column("v", &value).at_now();
    sender.close().unwrap();
    shared.close().unwrap();

    assert_eq!(kept.as_ref().map_err(Error::kind), staged.as_ref().map_err(Error::kind));
    let rows = server.rows();
    assert_eq!(rows.len(), if kept.is_ok() { 2 } else { 0 });
    assert_eq!(rows.first(), rows.last());
    kept.map(|()| rows[0].get("v").cloned())
}

#[track_caller]
fn assert_arrives(value: impl ColumnValue, expected: Value<'static>) {
    assert_eq!(sent(value).unwrap(), Some(expected));
}

#[track_caller]
fn assert_refused(value: impl ColumnValue, cause: &str) {
    let error = sent(value).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidRow);
    assert_eq!((error.table(), error.column()), (Some("t"), Some("v")));
    assert!(error.to_string().contains(cause), "{error}");
}
