//! Streams a million made-up trades to the server that `QDB_CLIENT_CONF` names. Without that
//! variable they go to a receiver inside this program.
//!
//! ```text
//! cargo run --release -p qwp-examples
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use qwp_examples::Target;
use qwp_sender::{Sender, Timestamp};
use qwp_testkit::Scheme;

struct Trade {
    symbol: &'static str,
    side: &'static str,
    price: f64,
    amount: f64,
    time: Timestamp,
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    if std::env::args_os().len() > 1 {
        return Err("this program takes no arguments; `qwp load` loads a file".into());
    }
    let trades = made_up(1_000_000);
    let target = Target::from_env_or(Scheme::Ws)?;
    let mut sender = Sender::connect(&target.conf)?;

    // A bad row costs that row alone: it is rolled back, and the sender goes on.
    let refusal = sender.table("trades").column("price", 1.0).column("Price", 2.0).at_now().err();

    let start = Instant::now();
    for trade in &trades {
        sender
            .table("trades")
            .symbol("symbol", trade.symbol)
            .symbol("side", trade.side)
            .column("price", trade.price)
            .column("amount", trade.amount)
            .at(trade.time)?;
    }
    let receipt = sender.flush()?;
    let writing = start.elapsed().as_secs_f64();
    sender.wait(receipt, Duration::from_secs(120))?;
    let (seconds, stats) = (start.elapsed().as_secs_f64(), sender.stats());
    sender.close()?;

    let (rows, bytes) = (stats.rows_acked, stats.bytes_sent);
    match &target.embedded {
        Some(receiver) => println!(
            "to:          an embedded receiver, which decoded {} rows",
            receiver.row_count()
        ),
        None => println!("to:          {}", stats.host.as_deref().unwrap_or("QDB_CLIENT_CONF")),
    }
    println!("rows:        {rows} delivered in {seconds:.3} s");
    println!("written at:  {:.0} rows/s, up to the last flush", rows as f64 / writing);
    println!(
        "stored at:   {:.0} rows/s, the receiving side's work included",
        rows as f64 / seconds
    );
    println!("bytes:       {bytes} sent, {:.1} a row", bytes as f64 / rows.max(1) as f64);
    println!("rolled back: {}", refusal.ok_or("the bad row was not refused")?);
    Ok(())
}

fn made_up(count: i64) -> Vec<Trade> {
    const MARKETS: [(&str, f64); 4] =
        [("BTC-USD", 64_000.0), ("ETH-USD", 3_100.0), ("SOL-USD", 145.0), ("XRP-USD", 0.5)];
    let mut random = fastrand::Rng::with_seed(1);
    let start = Timestamp::now().as_micros() - count * 100;
    let trade = |index| {
        let (symbol, price) = MARKETS[random.usize(..MARKETS.len())];
        Trade {
            symbol,
            side: if random.bool() { "buy" } else { "sell" },
            price: price * (0.99 + random.f64() / 50.0),
            amount: random.f64(),
            time: Timestamp::from_micros(start + index * 100 + random.i64(0..100)),
        }
    };
    (0..count).map(trade).collect()
}
