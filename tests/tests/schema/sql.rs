//! The program's own statements.

use std::time::Duration;

use qwp_sender::{AsyncSender, InitialConnect, SqlType, Table};

use super::*;

fn reply(body: &str) -> Fault {
    Fault::Raw(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into())
}

#[test]
fn values_come_as_the_server_spells_them() {
    let server = Receiver::ws();
    let text = |text: &str| Some(text.to_owned());
    server.once(
        When::look_up(),
        reply(r#"{"dataset":[[0.12345678901234568,1.0E300,null,"null",true,[1.0,2.0],"\",é"]]}"#),
    );
    let row = [
        text("0.12345678901234568"),
        text("1.0E300"),
        None,
        text("null"),
        text("true"),
        text("[1.0,2.0]"),
        text("\",é"),
    ];
    assert_eq!(sql(&server, "q"), [row]);

    server.once(When::look_up(), reply("{\"dataset\":[[\"\"\",\"a\0\\\"\",\"\\\",\"\"]]}"));
    assert_eq!(sql(&server, "q"), [[text("\""), text("a\0\""), text("\\"), text("")]]);
}

#[test]
fn a_failure_names_its_cause() {
    let server = Receiver::ws();
    let sender = connect(&server, "");
    let failure = |statement: &str| sender.handle().sql(statement).unwrap_err();
    assert_says(
        &failure("select v from nowhere"),
        ErrorKind::Sql,
        &["position 14", "table does not exist"],
    );
    assert_says(&failure(&"x".repeat(100_000)), ErrorKind::Sql, &["too long"]);
    server
        .once(When::look_up(), reply(&format!("{{\"dataset\":[{}[1]]}}", "[1],".repeat(300_000))));
    assert_says(&failure("q"), ErrorKind::Sql, &["1048576 bytes", "LIMIT"]);
    server.once(When::look_up(), Fault::Status(401));
    assert_says(&failure("q"), ErrorKind::NotAllowed, &["401"]);

    let statements = server.statements().len();
    server.once(When::look_up(), Fault::Disconnect);
    assert_eq!(
        (failure("insert").kind(), server.statements().len()),
        (ErrorKind::Connection, statements + 1)
    );

    server.always(When::look_up(), Fault::Silence);
    let error = connect(&server, "sql_timeout_millis=50;").handle().sql("q").unwrap_err();
    assert_says(&error, ErrorKind::Timeout, &["sql_timeout_millis"]);
    assert_says(
        &connect(&Receiver::udp(), "").handle().sql("q").unwrap_err(),
        ErrorKind::Misuse,
        &["udp"],
    );
}

#[test]
fn after_a_statement_the_tables_are_read_anew() {
    for server in servers("LONG") {
        let mut sender = connect(&server, "");
        refusal_at_once(&mut sender, |sender| write(sender, "t", 0.5));
        sender.handle().sql("alter table t alter column v type double").unwrap();
        write(&mut sender, "t", 0.5).unwrap();
        settle(&mut sender).unwrap();

        sender.handle().sql("alter table t alter column v type long").unwrap();
        write(&mut sender, "t", 1.5).unwrap();
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["does not fit LONG"]);
    }
}

#[tokio::test]
async fn a_statement_waits_for_the_declared_tables_and_works_after_close() {
    let server = Receiver::ws();
    server.down();
    let builder = builder(&server).table(Table::new("t").column("v", SqlType::LONG));
    let builder = builder.initial_connect_retry(InitialConnect::Background);
    let sender: AsyncSender =
        builder.reconnect_max_backoff(Duration::from_millis(100)).connect_async().await.unwrap();
    let (rows, ()) = tokio::join!(sender.sql("select max(v) from t"), async { server.up() });
    assert_eq!(rows.unwrap(), [[None]]);

    sender.table("t").column("v", 7).at_now().await.unwrap();
    let (receipt, handle) = (sender.flush().await.unwrap(), sender.handle());
    sender.wait_visible(receipt, PATIENCE).await.unwrap();
    sender.close().await.unwrap();
    handle.wait_visible(receipt, PATIENCE).unwrap();
    assert_eq!(handle.sql("select max(v) from t").unwrap(), [[Some("7".to_owned())]]);
}
