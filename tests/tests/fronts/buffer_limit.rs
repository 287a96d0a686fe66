//! With auto-flush on, `max_buf_size` causes a flush and refuses only what could never fit.

use qwp_sender::{Batch, Builder, Decimal, ErrorKind, Fields, RowWriter, Timestamp};

use crate::*;

const NO_TRIGGERS: &str = "auto_flush_rows=off;auto_flush_interval=off;max_buf_size=1k;";

struct Padded(i64);

impl Fields for Padded {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        row.column("writer", 0_i64).column("step", self.0).column("pad", "x".repeat(300));
    }
}

#[test]
fn every_front_flushes_before_the_limit_refuses_a_row_or_a_batch() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let builder = Builder::from_conf(&(server.conf() + NO_TRIGGERS + store)).unwrap();
        let numbers = [1_i64; 100];
        let batch = Batch::new("batches").column("n", &numbers);
        let too_large = Batch::new("batches").column("n", &numbers).column("m", &numbers);
        macro_rules! exercise {
            ($sender:ident, $steps:expr $(, $await:tt)?) => {
                for step in $steps {
                    $sender.write(&Padded(step).in_table("jobs"))$(.$await)?.unwrap();
                    $sender.table("rows").column("pad", "x".repeat(700)).at_now()$(.$await)?.unwrap();
                    $sender.write_batch(&batch)$(.$await)?.unwrap();
                    // Rows count as pending until the I/O thread has them in the spool.
                    eventually(|| $sender.pending().bytes <= 1024);
                }
                let refused = $sender.write_batch(&too_large)$(.$await)?.unwrap_err();
                assert_eq!(refused.kind(), ErrorKind::BufferFull);
                $sender.close()$(.$await)?.unwrap();
            };
        }
        let mut sender = builder.connect().unwrap();
        exercise!(sender, 0..10);
        let sender = builder.connect_shared().unwrap();
        exercise!(sender, 10..20);
        run(async {
            let sender = builder.connect_async().await.unwrap();
            exercise!(sender, 20..30, await);
        });
        assert_eq!((steps(&server), server.row_count()), (Vec::from_iter(0..30), 30 * 102));
    });
}

#[test]
fn the_row_that_causes_the_flush_arrives_as_it_was_written() {
    let [limited, unlimited] = [NO_TRIGGERS, "auto_flush_rows=1;"].map(|keys| {
        let server = Receiver::ws();
        let cents = qwp_testkit::Kind { ty: qwp_testkit::ColumnType::Decimal64, param: 2 };
        server.create_column("t", "d", cents);
        let mut sender = qwp_sender::Sender::connect(server.conf() + keys).unwrap();
        for n in 0..20_u8 {
            // Each row brings a new symbol, a new column and another scale, and fills the buffer.
            let row = sender.table("t").symbol("old", "known").symbol("new", format!("s{n}"));
            let row = row.column(format!("c{n}"), true).column("none", None::<f64>);
            let row =
                row.column("d", Decimal::from_i64(7, 2 - n % 3)).column("pad", "x".repeat(600));
            row.at(Timestamp::from_micros(n.into())).unwrap();
        }
        sender.close().unwrap();
        let sorted = |mut row: Row| {
            row.cells.sort_by(|a, b| a.0.cmp(&b.0));
            format!("{row:?}")
        };
        Vec::from_iter(server.rows().into_iter().map(sorted))
    });
    assert_eq!((limited.len(), limited), (20, unlimited));
}

#[test]
fn a_refused_row_runs_the_age_trigger() {
    let server = Receiver::ws();
    let mut sender = qwp_sender::Sender::connect(server.conf() + "auto_flush_interval=5;").unwrap();
    let refusals: [fn(&mut qwp_sender::Sender) -> bool; 3] = [
        |sender| sender.table("").column("n", 1).at_now().is_err(),
        |sender| sender.write(&job(0).in_table("")).is_err(),
        |sender| sender.write_batch(&Batch::new("").column("n", &[1])).is_err(),
    ];
    for is_refused in refusals {
        sender.write(&job(0)).unwrap();
        eventually(|| is_refused(&mut sender) && sender.pending().rows == 0);
    }
}
