//! `qwp load` is killed again and again, and ends with exactly its file's rows.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

const ROWS: usize = 60_000;

/// `scripts/questdb-suite` builds it.
fn tool() -> Command {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("qwp");
    let mut command = Command::new(path);
    command.env("QDB_CLIENT_CONF", SHARED.conf()).stdin(Stdio::piped()).stdout(Stdio::null());
    command.args(["load", "-", "--table", "loaded", "--time-unit", "ms", "--key", "id"]);
    command
}

/// Two rows share each time.
fn file(rows: usize) -> String {
    let row = |n| format!("{};{n};s{};{},5\n", 1_704_067_200_000 + n / 2, n % 3, n % 1000);
    String::from_iter(["ts;id;symbol;price\n".to_owned()].into_iter().chain((0..rows).map(row)))
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_load_with_keys_ends_with_each_row_once_however_often_it_is_killed() {
    for rows in [ROWS / 4, ROWS / 2] {
        let mut load = tool().spawn().unwrap();
        load.stdin.as_ref().unwrap().write_all(file(rows).as_bytes()).unwrap();
        let count = || SHARED.exec("select count() from loaded")["dataset"][0][0].as_u64();
        while count() < Some(rows as u64 * 3 / 4) {
            assert!(load.try_wait().unwrap().is_none());
        }
        load.kill().unwrap();
        load.wait().unwrap();
    }
    let mut load = tool().spawn().unwrap();
    load.stdin.take().unwrap().write_all(file(ROWS).as_bytes()).unwrap();
    assert!(load.wait().unwrap().success());

    // Nothing here waits for the server to apply them.
    let stored = SHARED.sql("select id, symbol, price, cast(ts as long) from loaded order by id");
    let row = |n| {
        let micros = 1_704_067_200_000_000 + n / 2 * 1000;
        json!([n, format!("s{}", n % 3), (n % 1000) as f64 + 0.5, micros])
    };
    assert!(stored == Json::from_iter((0..ROWS).map(row)));
}
