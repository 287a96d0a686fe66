//! The `qwp` binary, run as an operator would.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use qwp_sender::{Builder, InitialConnect, Sender, Table, Timestamp};
use qwp_testkit::{Fault, Receiver, Status, Value, When};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

const HOSTILE: &str = "a\u{1b}[2J\n\u{9b}\u{202e}z";

/// Until it has started, a child process shares the sockets of every test, and so keeps their
/// servers from going down and up.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An `sf_dir` whose default slot holds 30 trades and 3 quotes, in three frames.
struct Site {
    dir: TempDir,
    receiver: Receiver,
    _turn: MutexGuard<'static, ()>,
}

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

fn tool() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_qwp"));
    command.env_remove("QDB_CLIENT_CONF");
    command
}

impl Site {
    fn new(start: fn() -> Receiver) -> Self {
        let (_turn, receiver) = (take_turn(), start());
        receiver.down();
        let site = Self { dir: TempDir::new().unwrap(), receiver, _turn };
        let mut sender = site.owner();
        for frame in 0..3 {
            for n in frame * 10..frame * 10 + 10i64 {
                sender.table("trades").column("n", n).at(Timestamp::from_micros(n)).unwrap();
            }
            sender.table("quotes").column("note", HOSTILE).at_now().unwrap();
            sender.flush().unwrap();
        }
        site
    }

    fn builder(&self) -> Builder {
        let builder = Builder::from_conf(&self.receiver.conf()).unwrap().sf_dir(self.dir.path());
        let builder = builder.close_flush_timeout(Duration::ZERO);
        builder.initial_connect_retry(InitialConnect::Background)
    }

    fn owner(&self) -> Sender {
        self.builder().auto_flush(false).connect().unwrap()
    }

    fn segment(&self) -> PathBuf {
        let paths =
            self.dir.path().join("default").read_dir().unwrap().map(|it| it.unwrap().path());
        paths.into_iter().find(|path| path.extension().is_some_and(|it| it == "seg")).unwrap()
    }

    /// Runs the tool in the `sf_dir`, with the application's connect string in its environment.
    fn run(&self, args: &str) -> Run {
        let conf = format!("{}sf_dir={};", self.receiver.conf(), self.dir.path().display());
        let mut command = tool();
        command.current_dir(&self.dir).env("QDB_CLIENT_CONF", conf).args(args.split(' '));
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let is_unsafe = |char: char| (char.is_control() && char != '\n') || char == '\u{202e}';
        assert!(
            !stdout.contains(is_unsafe) && !stderr.contains(is_unsafe),
            "{stdout:?} {stderr:?}"
        );
        Run { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Drains the slot to a server that refuses quotes, which leaves three dead letters.
    fn with_dead_letters() -> Self {
        let site = Self::new(Receiver::ws);
        let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, format!("no quotes {HOSTILE}"));
        site.receiver.always(When::row(|row| row.table == "quotes"), refusal);
        site.receiver.up();
        site.run("drain default").expect(3, "30 rows delivered, 3 rows set aside, 0 rows left");
        site
    }
}

impl Run {
    #[track_caller]
    fn expect(&self, code: i32, text: &str) -> &Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(self.code == code && all.contains(text), "exit code {} with:\n{all}", self.code);
        self
    }

    fn objects(&self) -> Vec<Json> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[test]
fn show_gives_backlog_age_tables_and_owner() {
    let site = Site::new(Receiver::ws);
    site.run("show default").expect(0, "33 rows").expect(0, "trades  30 rows").expect(0, " ago)");
    site.run("show --quick .").expect(0, "33 rows");
    let _owner = site.owner();
    let report = &site.run("show default --json").objects()[0];
    assert_eq!(report["tables"], json!({ "quotes": 3, "trades": 30 }));
    assert_eq!([&report["in_use"], &report["damage"]], [&json!(true), &json!([])]);
    site.run("drain default").expect(5, "in use");
}

#[test]
fn verify_counts_damage_and_drain_delivers_the_rest() {
    let site = Site::new(Receiver::ws);
    site.run("verify default").expect(0, "intact; 33 rows");
    let mut bytes = std::fs::read(site.segment()).unwrap();
    bytes[80] ^= 1;
    std::fs::write(site.segment(), bytes).unwrap();
    std::fs::create_dir(site.dir.path().join("a")).unwrap();
    std::fs::write(site.dir.path().join("a/sf-1.sfa"), "").unwrap();

    site.run("verify .").expect(3, "11 rows lost").expect(3, "another QuestDB client");
    site.receiver.up();
    site.run("drain default")
        .expect(3, "22 rows delivered, 11 rows set aside")
        .expect(3, "checksum");
    site.run("verify default").expect(0, "intact; 0 rows");
}

#[test]
fn drain_keeps_the_rows_until_a_server_confirms_them() {
    let site = Site::new(Receiver::ws);
    site.run("drain default").expect(4, &site.receiver.addr().to_string());
    site.receiver.always(When::message(), Fault::Silence);
    site.receiver.up();
    site.run("drain default --timeout 1").expect(4, "33 rows left");
    site.receiver.heal();
    let outcome = &site.run("--json drain default").expect(0, "").objects()[0];
    assert_eq!([&outcome["rows_delivered"], &outcome["rows_left"]], [33, 0]);
    assert_eq!(site.receiver.row_count(), 33);
}

#[test]
fn dead_letters_are_listed_and_printed_with_their_text_escaped() {
    let site = Site::with_dead_letters();
    site.run("dead list default").expect(0, "no quotes a\\u{1b}[2J\\n");
    site.run("dead print default 2").expect(0, r#"quotes  note="a\u{1b}[2J\n\u{9b}\u{202e}z""#);
    let ids = site.run("dead list default --json").objects().into_iter().map(|it| it["id"].clone());
    assert_eq!(Vec::from_iter(ids), [1, 2, 3]);
    let letter = site.run("dead list default --json").objects().remove(0);
    assert_eq!([&letter["status"], &letter["table"]], ["SCHEMA_MISMATCH", "quotes"]);
    let rows = site.run("dead print default --all --json").objects();
    assert_eq!((rows.len(), &rows[0]["columns"]), (3, &json!({ "note": HOSTILE })));
    site.run("dead print default 9").expect(1, "no intact dead letter 9");
}

#[test]
fn dead_letters_are_retried_and_deleted_beside_a_running_sender() {
    let site = Site::with_dead_letters();
    let _owner = site.owner();
    site.run("dead retry default --all").expect(3, "letter 3: kept");
    site.receiver.heal();
    site.run("dead retry default 2").expect(0, "letter 2: 1 row delivered");
    assert_eq!(site.receiver.row_count(), 31);
    site.run("dead delete default").expect(2, "required");
    site.run("dead delete default 1 2").expect(1, "1 letter deleted").expect(1, "1 id not found");
    site.run("dead delete default --all").expect(0, "1 letter deleted");
    site.run("dead list default").expect(0, "no dead letters");
}

#[test]
fn dead_letters_are_summed_up_and_chosen_by_table() {
    let site = Site::new(Receiver::ws);
    for n in [3, 14, 15, 26] {
        let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, format!("cannot cast \"v{n}\""));
        site.receiver.always(When::row(move |row| row.get("n") == Some(&Value::I64(n))), refusal);
    }
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, format!("no quotes {HOSTILE}"));
    site.receiver.always(When::row(|row| row.table == "quotes"), refusal);
    site.receiver.up();
    site.run("drain default").expect(3, "7 rows set aside");

    site.run("dead list default --summary").expect(0, "trades  4        4     0 ");
    let kinds = site.run("dead list default --summary --json").objects();
    let kinds = Json::from_iter(kinds.iter().map(|it| json!([it["tables"], it["letters"]])));
    assert_eq!(kinds, json!([[["trades"], 4], [["quotes"], 3]]));
    let count = |args: &str| site.run(&format!("dead {args} --json")).expect(0, "").objects().len();
    assert_eq!(count("list default --table QUOTES"), 3);
    assert_eq!(count("list default --table quotes --table trades"), 7);
    assert_eq!(count("list default --summary --table trades"), 1);
    assert_eq!(count("print default --table trades"), 4);
    assert_eq!(count("print default 1 2 3 4 5 6 7 --table quotes"), 3);
    site.run("dead list default --table other").expect(0, "no dead letters");

    site.receiver.heal();
    assert_eq!(count("retry default --table trades"), 4);
    assert_eq!(site.receiver.row_count(), 30);
    site.run("dead delete default --all --table trades").expect(0, "0 letters deleted");
    site.run("dead delete default 99 --table quotes").expect(1, "no intact dead letter 99");
    site.run("dead delete default --table quotes").expect(0, "3 letters deleted");
}

#[test]
fn a_retry_sends_in_bulk_and_loses_no_row_if_it_is_killed() {
    let site = Site::new(Receiver::ws);
    // A refused transaction becomes a letter for each frame, and a batch takes 1,000.
    let mut sender = site.builder().transaction(true).auto_flush_rows(1).connect().unwrap();
    (0..1500_i64).for_each(|n| sender.table("bad").column("n", n).at_now().unwrap());
    sender.close().unwrap_err();
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into());
    site.receiver.always(When::row(|row| row.table == "bad"), refusal);
    site.receiver.up();
    site.run("drain default").expect(3, "33 rows delivered, 1,500 rows set aside");
    site.receiver.heal();

    let (post, reached) = std::sync::mpsc::channel();
    let sent = site.receiver.messages().len();
    let mut rows = 0;
    let is_in_second_batch = move |_: &_| {
        rows += 1;
        rows > 1000 && post.send(()).is_ok()
    };
    site.receiver.always(When::row(is_in_second_batch), Fault::Silence);
    let mut command = tool();
    command.current_dir(&site.dir).args(["dead", "retry", "default", "--all", "--to"]);
    let mut child = command.arg(site.receiver.conf()).stdout(Stdio::null()).spawn().unwrap();
    reached.recv_timeout(Duration::from_secs(60)).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(site.run("dead print default --all --json").objects().len(), 500);

    site.receiver.heal();
    site.run("dead retry default --all").expect(0, "delivered");
    site.run("dead list default").expect(0, "no dead letters");
    let rows = site.receiver.rows().into_iter().filter(|row| row.table == "bad");
    assert_eq!(BTreeSet::from_iter(rows.map(|row| row.cells[0].1.to_string())).len(), 1500);
    assert!(site.receiver.messages().len() - sent <= 3);
}

#[test]
fn a_retry_puts_no_old_value_over_a_newer_one() {
    let site = Site::new(Receiver::ws);
    site.receiver.up();
    let table = Table::new("prices").symbol("id").key("id");
    let mut sender = site.builder().table(table).connect().unwrap();
    let mut write = |id: &str, price: i64| {
        sender
            .table("prices")
            .symbol("id", id)
            .column("price", price)
            .at(Timestamp::from_secs(1))
            .unwrap();
        let receipt = sender.flush().unwrap();
        sender.wait(receipt, Duration::MAX).is_ok()
    };
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "bad".into());
    site.receiver.always(When::row(|row| row.table == "prices"), refusal);
    assert!(!write("a", 1) && !write("b", 1));
    site.receiver.heal();
    assert!(write("a", 2));
    let prices =
        || Vec::from_iter(site.receiver.rows().iter().filter_map(|row| row.get("price").cloned()));

    site.run("dead retry default --all")
        .expect(3, "these keys by now")
        .expect(3, "1 row delivered");
    assert_eq!(prices(), [Value::I64(2), Value::I64(1)]);
    site.run("dead retry default --all --overwrite").expect(0, "1 row delivered");
    assert_eq!(prices(), [Value::I64(1), Value::I64(1)]);
}

#[test]
fn a_wrong_path_is_explained_and_nothing_is_created() {
    let site = Site::new(Receiver::ws);
    site.run("drain .").expect(1, "name one of its slots");
    site.run("drain typo").expect(1, "typo");
    assert_eq!(site.run("show typo --json").objects()[0]["exit"], 1);
    assert!(!site.dir.path().join("typo").exists());
    site.run(&format!("drain default --to udp::addr={};", site.receiver.addr()))
        .expect(2, "`sf_dir`");
    std::fs::rename(site.dir.path().join("default"), site.dir.path().join("a.bak")).unwrap();
    site.run("drain a.bak").expect(1, "rename it first");
}

#[test]
fn a_secret_is_never_printed() {
    let site = Site::new(Receiver::ws);
    let conf = format!("{}username=u;password=hunter2", site.receiver.conf());
    for (args, code) in [
        (format!("drain default --to {conf}"), 4),
        (format!("drain default --to={conf};;x;colour=1"), 2),
        (format!("drain default {conf}"), 2),
        (format!("drain default --too={conf}"), 2),
        (format!("drain --to {conf} --to {conf} default"), 2),
        (format!("show {conf}"), 2),
        (format!("show default --to={conf}"), 2),
        (format!("dead retry default {conf}"), 2),
    ] {
        let run = site.run(&args);
        assert!(!(run.expect(code, "").stdout.clone() + &run.stderr).contains("hunter2"), "{args}");
    }
}

#[test]
fn listen_prints_what_a_program_sends() {
    let _turn = take_turn();
    let mut command = tool();
    command.args(["listen", "--bind", "127.0.0.1:0", "--rows", "1"]);
    let mut listener = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let greeting = BufReader::new(listener.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let mut sender = Sender::connect(greeting.rsplit(' ').next().unwrap()).unwrap();
    let row = sender.table("t").symbol("s", "a\nb").column("v", 1.5);
    row.at(Timestamp::from_micros(0)).unwrap();
    sender.close().unwrap();

    let output = listener.wait_with_output().unwrap();
    let expected = "1970-01-01T00:00:00.000000Z  t  s=\"a\\nb\"  v=1.5\n";
    assert_eq!(
        (output.status.code(), &*String::from_utf8_lossy(&output.stdout)),
        (Some(0), expected)
    );
}

#[test]
fn a_slot_is_drained_and_its_letters_retried_over_http() {
    let site = Site::new(Receiver::http);
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "no quotes".into());
    site.receiver.always(When::row(|row| row.table == "quotes"), refusal);
    site.receiver.up();
    site.run("drain default").expect(3, "30 rows delivered, 3 rows set aside");
    site.receiver.heal();
    site.run("dead retry default --all").expect(0, "letter 3: 1 row delivered");
    assert_eq!(site.receiver.row_count(), 33);
}
