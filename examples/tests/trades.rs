//! Runs the main example as a user would.

use std::process::Command;

#[test]
fn it_reports_rows_rate_bytes_and_the_rolled_back_row() {
    let output = Command::new(env!("CARGO_BIN_EXE_trades")).env_remove("QDB_CLIENT_CONF").output();
    let output = output.unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success());
    for expected in [
        "decoded 1000000 rows",
        "1000000 delivered",
        "rows/s",
        "bytes:",
        "column \"Price\": the column is given twice",
    ] {
        assert!(report.contains(expected), "{expected:?} is not in {report}");
    }
}
