//! Either side is killed, and with DEDUP the table ends with exactly the rows written.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;

const DEDUP: &str = "dedup upsert keys(ts)";
const ROWS: i64 = 20_000;

fn write_in_flushes(sender: &mut Sender, table: &str, numbers: Range<i64>) {
    for start in numbers.step_by(100) {
        write(sender, table, start..start + 100);
        sender.flush().unwrap();
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_server_is_killed_and_restarted() {
    let mut server = Server::start(&[]);
    server.create("t", "n long", DEDUP);
    let backoff = "reconnect_max_backoff_millis=500;";
    let mut sender = Sender::connect(server.conf() + backoff).unwrap();
    write(&mut sender, "t", 0..1000);
    deliver(&mut sender).unwrap();
    write_in_flushes(&mut sender, "t", 1000..ROWS / 2);
    server.kill_and_restart();
    write_in_flushes(&mut sender, "t", ROWS / 2..ROWS);
    deliver(&mut sender).unwrap();
    assert!(sender.stats().reconnects > 0);
    assert_numbers(&server, "t", 0..ROWS);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_client_is_killed_with_a_spool() {
    const CHILD_CONF: &str = "QUESTDB_TEST_CHILD_CONF";
    if let Ok(conf) = std::env::var(CHILD_CONF) {
        let mut sender = Sender::connect(conf).unwrap();
        write_in_flushes(&mut sender, "spooled", 0..ROWS);
        println!("\nflushed");
        // Until it is killed, or its parent is gone.
        return drop(std::io::stdin().lines().next());
    }

    SHARED.create("spooled", "n long", DEDUP);
    let spool = tempfile::tempdir().unwrap();
    let conf = format!("{}sf_dir={};", SHARED.conf(), spool.path().display());
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "the_client_is_killed_with_a_spool"])
        .env(CHILD_CONF, &conf)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let has_flushed = lines.any(|line| line.unwrap() == "flushed");
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(has_flushed);

    Sender::connect(conf).unwrap().close().unwrap();
    assert_numbers(&SHARED, "spooled", 0..ROWS);
}
