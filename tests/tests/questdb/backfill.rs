//! The backfill example is killed again and again, and ends with exactly its file's rows.

#[expect(dead_code, reason = "the test takes the place of its `main`")]
#[path = "../../../examples/examples/arrow_backfill.rs"]
mod example;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use clap::Parser;
use example::{Options, ROWS_PER_BATCH, backfill, write_sample};

use super::*;

const ROWS: usize = 50_000;
const CHILD_CONF: &str = "QUESTDB_TEST_CHILD_CONF";

fn options(folder: &Path) -> Options {
    let [file, checkpoint] = ["in.parquet", "checkpoint"].map(|it| folder.join(it));
    let [file, checkpoint] = [&file, &checkpoint].map(|it| it.to_str().unwrap());
    let flags = ["--table", "backfilled", "--symbol", "symbol", "--checkpoint", checkpoint];
    Options::parse_from(["", file].into_iter().chain(flags))
}

/// Stops with one batch in the checkpoint, one more acknowledged, and a third on its way.
fn run_until_killed(conf: &str, folder: &Path) {
    let mut first = None;
    let stall = |acked, _| {
        if acked == *first.get_or_insert(acked) + 2 * ROWS_PER_BATCH {
            println!("\nstalled at {acked}");
            // Until it is killed, or its parent is gone.
            drop(std::io::stdin().lines().next());
        }
    };
    backfill(conf, &options(folder), stall).unwrap();
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_backfill_resumes_after_a_kill() {
    if let Ok(conf) = std::env::var(CHILD_CONF) {
        return run_until_killed(&conf, Path::new("."));
    }
    let dedup = "dedup upsert keys(ts, source_file, source_row)";
    SHARED.create("backfilled", "source_file symbol, source_row long", dedup);
    let folder = tempfile::tempdir().unwrap();
    write_sample(&folder.path().join("in.parquet"), ROWS).unwrap();

    for batches in 2..5 {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "the_backfill_resumes_after_a_kill"])
            .env(CHILD_CONF, SHARED.conf())
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let stalled = lines.find(|line| line.starts_with("stalled"));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(stalled, Some(format!("stalled at {}", batches * ROWS_PER_BATCH)));
    }
    assert_eq!(backfill(&SHARED.conf(), &options(folder.path()), |_, _| ()).unwrap(), ROWS);

    assert_eq!(SHARED.select("count()", "backfilled"), json!([[ROWS]]));
    let stored = SHARED.sql(
        "select source_row, symbol, price, cast(ts as long) from backfilled order by source_row",
    );
    for (row, stored) in stored.as_array().unwrap().iter().enumerate() {
        let symbol = ["BTC-USD", "ETH-USD", "SOL-USD"][row % 3];
        let price = 100.0 + (row % 1000) as f64 / 8.0;
        assert_eq!(*stored, json!([row, symbol, price, 1_704_067_200_000_000 + row / 2 * 1000]));
    }
    let column = "select type from table_columns('backfilled') where \"column\" = 'symbol'";
    assert_eq!(SHARED.sql(column), json!([["SYMBOL"]]));
}
