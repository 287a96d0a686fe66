//! The hot pieces alone, 1,000 rows at a time.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use qwp_benches::Child;
use qwp_benches::sink::{self, Sink};
use qwp_benches::workload::{self, Fluent, POOL};
use qwp_protocol::{Block, Column, ColumnType, Flags, Kind, Message, encode, gorilla};
use qwp_sender::Sender;

const ROWS: usize = 1000;

fn main() -> anyhow::Result<()> {
    if let Some(role) = Child::role() {
        return sink::serve(&role);
    }
    let mut criterion = Criterion::default().configure_from_args();
    buffer(&mut criterion, "trades", workload::trades(POOL))?;
    buffer(&mut criterion, "cpu", workload::cpu())?;
    buffer(&mut criterion, "logs", workload::logs())?;
    buffer(&mut criterion, "multi", workload::routed(POOL, 50))?;
    wire(&mut criterion);
    criterion.final_summary();
    Ok(())
}

/// Rows into table buffers. Only the writing is timed, and the flush after it is not.
fn buffer(criterion: &mut Criterion, name: &str, pool: &[impl Fluent]) -> anyhow::Result<()> {
    let sink = Sink::start("ws")?;
    let mut sender = Sender::connect(format!("ws::addr={};auto_flush=off;", sink.addr))?;
    let mut batches = pool.chunks_exact(ROWS).cycle();
    let mut time = |batch: &[_]| {
        let start = std::time::Instant::now();
        batch.iter().try_for_each(|row| Fluent::write(row, &mut sender)).expect("a valid row");
        let elapsed = start.elapsed();
        sender.flush().expect("a sink that keeps up");
        elapsed
    };
    let mut group = criterion.benchmark_group("buffer");
    group.throughput(Throughput::Elements(ROWS as u64)).bench_function(name, |bencher| {
        bencher.iter_custom(|count| batches.by_ref().take(count as usize).map(&mut time).sum());
    });
    Ok(())
}

/// Timestamps and whole messages, to and from the wire format.
fn wire(criterion: &mut Criterion) {
    let trades = workload::trades(ROWS);
    let words = |word: fn(&workload::Trade) -> [u8; 8]| trades.iter().flat_map(word).collect();
    let times: Vec<u8> = words(|trade| trade.time.ticks().to_le_bytes());
    let mut packed = Vec::new();
    assert!(gorilla::encode(&times, &mut packed));

    let column = |name, ty: ColumnType, values: Vec<u8>| Column {
        name,
        kind: Kind::of(ty),
        nulls: Default::default(),
        count: ROWS,
        values: values.into(),
        ends: Default::default(),
        dictionary: None,
    };
    let sides = trades.iter().map(|trade| u8::from(trade.side == "sell")).collect();
    let columns = vec![
        column("side", ColumnType::Symbol, sides),
        column("price", ColumnType::Double, words(|trade| trade.price.to_le_bytes())),
        column("amount", ColumnType::Double, words(|trade| trade.amount.to_le_bytes())),
        column("", ColumnType::Timestamp, times.clone()),
    ];
    let block = Block { table: "trades", rows: ROWS, columns };
    let encode_message = |out: &mut Vec<u8>| {
        out.clear();
        let flags = Flags { defer_commit: false, gorilla: true, delta_dictionary: true };
        let start = encode::begin(out, flags, 1);
        encode::delta(out, 0, ["buy", "sell"].into_iter());
        black_box(&block).encode(out, true);
        encode::finish(out, start);
    };
    let (mut message, mut out) = (Vec::new(), Vec::new());
    encode_message(&mut message);
    let decode = || Message::decode(black_box(&message), 0).expect("a valid message");

    let mut group = criterion.benchmark_group("wire");
    group.throughput(Throughput::Elements(ROWS as u64));
    group.bench_function("gorilla/encode", |bencher| {
        bencher.iter(|| {
            out.clear();
            gorilla::encode(black_box(&times), &mut out)
        });
    });
    group.bench_function("gorilla/decode", |bencher| {
        bencher.iter(|| gorilla::decode(black_box(&packed), ROWS));
    });
    group.bench_function("message/encode", |bencher| bencher.iter(|| encode_message(&mut out)));
    group.bench_function("message/decode", |bencher| bencher.iter(decode));
    group.bench_function("message/decode-rows", |bencher| {
        bencher.iter(|| decode().rows().map(black_box).count());
    });
}
