//! Runs the main example as a user would.

use std::io::Write;
use std::process::{Command, Output};

use qwp_sender::{Timestamp, Value};
use qwp_testkit::Receiver;

const HEADER: &str = "symbol,side,price,amount,timestamp\n";
const ROW: &str = "BTC-USD,sell,25741.02,0.5,2023-09-05T16:00:01.281719Z\n";

fn run(file: &[u8], conf: Option<String>) -> Output {
    let mut csv = tempfile::NamedTempFile::new().unwrap();
    csv.write_all(file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_trades"));
    command
        .arg(csv.path())
        .env_remove("QDB_CLIENT_CONF")
        .envs(conf.map(|conf| ("QDB_CLIENT_CONF", conf)));
    command.output().unwrap()
}

#[test]
fn it_reports_rows_rate_bytes_and_the_rolled_back_row() {
    let output = run((HEADER.to_owned() + &ROW.repeat(2500)).as_bytes(), None);
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success());
    for expected in [
        "decoded 2500 rows",
        "2500 delivered",
        "rows/s",
        "bytes:",
        "column \"Price\": the column is given twice",
    ] {
        assert!(report.contains(expected), "{expected:?} is not in {report}");
    }
}

#[test]
fn the_usual_forms_of_a_file_give_the_same_row() {
    let plain = format!("{HEADER}{ROW}");
    let forms = [
        plain.clone().into_bytes(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
        format!("Trades\n\n{}\n;;;;\n", plain.replace(',', ";")).into_bytes(),
        format!("\u{feff}{}", plain.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        b"Timestamp, Amount, Price, Side, Symbol\n2023-09-05 18:00:01.281719+02:00, 0.5, 25741.02, sell, BTC-USD".into(),
    ];
    for form in forms {
        let receiver = Receiver::ws();
        assert!(run(&form, Some(receiver.conf())).status.success());
        let [row] = &receiver.rows()[..] else { panic!("expected one row") };
        assert_eq!(row.get("symbol"), Some(&Value::Symbol("BTC-USD".into())));
        assert_eq!(row.get("price"), Some(&Value::F64(25741.02)));
        assert_eq!(row.at, Some(Timestamp::from_micros(1_693_929_601_281_719)));
    }
}

#[test]
fn a_bad_file_sends_nothing_and_names_line_and_cause() {
    let third = |row: String| format!("{HEADER}{ROW}{row}").into_bytes();
    let cases = [
        (third(ROW.replace("0.5", "half")), "line 3: amount \"half\" is not a number"),
        (
            third(format!("\n\n{}", ROW.replace("0.5", "\"0,5\""))),
            "line 5: amount \"0,5\" is not a number",
        ),
        (third(ROW.replace('Z', "")), "line 3: timestamp"),
        (third(ROW.replace("2023", "1969")), "line 3: timestamp"),
        (third("BTC-USD,sell\n".into()), "line 3: it has 2 fields"),
        ([HEADER.as_bytes(), b"\xE9"].concat(), "line 2: the text is not UTF-8"),
        (HEADER.replace("price", "cost").into_bytes(), "line 1: the header has no column price"),
        (Vec::new(), "line 1: the header has no column symbol"),
    ];
    let receiver = Receiver::ws();
    for (file, expected) in cases {
        let output = run(&file, Some(receiver.conf()));
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && complaint.contains(expected),
            "{expected:?} is not in {complaint}"
        );
    }
    assert_eq!(receiver.row_count(), 0);
}
