//! What only a process of its own can show: a pause, and a program without a subscriber.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use qwp_sender::Sender;

use super::*;

/// Runs the calling test again, where [`as_child`] then gives it `conf` and `role`.
fn child(conf: &str, role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env("SHUTDOWN_TEST_CONF", conf).env("SHUTDOWN_TEST_ROLE", role);
    command
}

fn as_child() -> Option<(Sender, String)> {
    let role = std::env::var("SHUTDOWN_TEST_ROLE").ok()?;
    Some((Sender::connect(std::env::var("SHUTDOWN_TEST_CONF").unwrap()).unwrap(), role))
}

#[test]
fn a_pause_of_the_process_does_not_count_against_close() {
    if let Some((mut sender, _)) = as_child() {
        sender.write_all(rows(0..3)).unwrap();
        println!("closing");
        return sender.close().unwrap();
    }
    let server = Receiver::ws();
    server.always(When::connect(), Fault::Status(503));
    let conf = server.conf() + "initial_connect_retry=async;reconnect_max_backoff_millis=200;";
    let mut process = child(&conf, "").stdout(Stdio::piped()).spawn().unwrap();
    let (id, mut output) = (process.id(), BufReader::new(process.stdout.take().unwrap()).lines());
    let signal = |name| {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {id}")])
                .status()
                .unwrap()
                .success()
        )
    };
    output.find(|line| line.as_ref().unwrap().contains("closing")).unwrap().unwrap();
    server.wait_for_connections(server.connections() + 1);
    signal("STOP");
    std::thread::sleep(Duration::from_secs(6));
    signal("CONT");
    server.wait_for_connections(server.connections() + 2);
    server.heal();
    assert!(process.wait().unwrap().success());
    assert_eq!(received(&server), [0, 1, 2]);
}

struct Printer;

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        println!("logged: {}", record.args());
    }

    fn flush(&self) {}
}

#[test]
fn a_drop_that_loses_rows_tells_log_or_else_standard_error() {
    if let Some((mut sender, role)) = as_child() {
        if role == "logs" {
            log::set_logger(&Printer).unwrap();
            log::set_max_level(log::LevelFilter::Warn);
        }
        return sender.write_all(rows(i64::from(role == "clean")..3)).unwrap();
    }
    let server = Receiver::ws();
    refuse_row(&server, 0);
    for (role, lines) in [("logs", [1, 0]), ("plain", [0, 1]), ("clean", [0, 0])] {
        let output = child(&server.conf(), role).output().unwrap();
        let count =
            |bytes| String::from_utf8(bytes).unwrap().matches("dropped without `close`").count();
        assert_eq!([output.stdout, output.stderr].map(count), lines, "{role}");
    }
}
