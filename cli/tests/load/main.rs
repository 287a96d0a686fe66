//! `qwp load`, run as a user would, and what the table holds afterwards.

mod csv;
mod jsonl;
mod parquet;

use std::io::Write;
use std::process::{Command, Stdio};

use qwp_testkit::{Fault, Receiver, Row, Status, Value, When};
use tempfile::TempDir;

/// A server, and a folder in which the tool runs.
struct Site {
    server: Receiver,
    dir: TempDir,
}

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Site {
    fn of(server: Receiver) -> Self {
        Self { server, dir: TempDir::new().unwrap() }
    }

    fn new() -> Self {
        Self::of(Receiver::ws())
    }

    fn command(&self, file: &str, flags: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_qwp"));
        command.current_dir(&self.dir).env("QDB_CLIENT_CONF", self.server.conf());
        command.args(["load", file, "--table", "t"]).args(flags);
        command
    }

    fn run(&self, file: &str, flags: &[&str]) -> Run {
        let output = self.command(file, flags).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Run { code: output.status.code().unwrap(), stdout, stderr }
    }

    fn load(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> Run {
        std::fs::write(self.dir.path().join("file"), content).unwrap();
        self.run("file", flags)
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.dir.path().join(file)).unwrap()
    }

    /// Each row as its time, and its cells that are not null in the order of their names.
    fn rows(&self) -> Vec<String> {
        let line = |row: &Row| {
            let cells = row.cells.iter().filter(|(_, value)| !value.reads_as_null());
            let mut words = Vec::from_iter(
                cells.map(|(name, value)| format!("{}={value}", name.to_lowercase())),
            );
            words.sort();
            words.splice(..0, row.at.map(|time| time.to_string()));
            words.join(" ")
        };
        self.server.rows().iter().map(line).collect()
    }
}

impl Run {
    #[track_caller]
    fn assert(&self, code: i32, words: &[&str]) {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.code == code && words.iter().all(|word| all.contains(word)),
            "{}: {all}",
            self.code
        );
    }
}

/// The time of row `n`, as the tool's tests write it and as it prints.
fn time(n: i64) -> String {
    qwp_sender::Timestamp::from_micros(1_735_689_600_000_000 + n).to_string()
}

/// A header and `rows` rows of `timestamp,n`.
fn numbered(rows: i64) -> String {
    String::from_iter(
        ["timestamp,n\n".to_owned()]
            .into_iter()
            .chain((0..rows).map(|n| format!("{},{n}\n", time(n)))),
    )
}

#[test]
fn a_pipe_that_stays_open_is_delivered_as_it_comes() {
    for (head, row) in [("n,m\n", "1,2\n"), ("", "{\"n\":1}\n")] {
        let site = Site::new();
        let mut command = site.command("-", &[]);
        let mut tool = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut pipe = tool.stdin.take().unwrap();
        pipe.write_all(head.as_bytes()).unwrap();
        for rows in 1..=3 {
            pipe.write_all(row.as_bytes()).unwrap();
            site.server.wait_for_rows(rows);
        }
        drop(pipe);
        assert_eq!(tool.wait_with_output().unwrap().stdout, b"3 rows read, 3 stored, 0 refused\n");
    }
}

#[test]
fn with_keys_a_second_load_repeats_no_row() {
    let site = Site::new();
    site.load(numbered(10), &["--key", "N"]).assert(0, &[]);
    site.load(numbered(30), &["--key", "n"]).assert(0, &["30 stored"]);
    assert_eq!(site.rows(), Vec::from_iter((0..30).map(|n| format!("{} n={n}", time(n)))));
    site.load("n\n1\n", &["--key", "n"]).assert(2, &["--time"]);
    site.load(numbered(1), &["--key", "timestamp"]).assert(2, &["DEDUP keys"]);
}

#[test]
fn a_row_that_the_server_refuses_is_reported_and_kept() {
    let site = Site::new();
    let is_bad = When::row(|row| row.get("n") == Some(&Value::I64(5)));
    site.server.always(is_bad, Fault::Refuse(Status::SCHEMA_MISMATCH, "not five".into()));
    let run = site.load(numbered(10), &["--rejects", "bad"]);
    run.assert(3, &["not five", &time(5), "10 rows read, 9 stored, 1 refused"]);
    site.server.heal();
    site.run("bad", &[]).assert(0, &["1 stored"]);
    assert_eq!(site.rows()[9], format!("{} n=5", time(5)));
}

#[test]
fn it_fails_if_its_rows_cannot_be_seen_or_sent() {
    let site = Site::new();
    site.load(numbered(1), &[]).assert(0, &[]);
    site.server.suspend_table("t", "the disk is full");
    site.load(numbered(1), &[]).assert(4, &["the disk is full"]);
    site.load(numbered(1), &["--to", "udp::addr=127.0.0.1:9;"]).assert(2, &["udp"]);
    site.run("absent.csv", &[]).assert(1, &["absent.csv"]);
}

#[test]
fn scripts_get_json() {
    let run = Site::new().load(numbered(3) + "never,4\n", &["--json"]);
    let lines = run.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    let [bad, total]: [serde_json::Value; 2] = Vec::from_iter(lines).try_into().unwrap();
    assert_eq!((run.code, &bad["line"]), (3, &5.into()));
    assert_eq!([&total["rows_read"], &total["rows_stored"], &total["rows_refused"]], [4, 3, 1]);
}

#[test]
fn over_http_a_row_of_nulls_is_stored_too() {
    for content in [
        "ts,v\n2025-01-01,1\n2025-01-02,\n",
        "{\"ts\":\"2025-01-01\",\"v\":1}\n{\"ts\":\"2025-01-02\"}",
    ] {
        let site = Site::of(Receiver::http());
        site.load(content, &[]).assert(0, &["2 stored"]);
        assert_eq!(site.rows()[1], "2025-01-02T00:00:00.000000Z");
    }
}
