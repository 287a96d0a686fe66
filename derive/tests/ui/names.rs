use qwp_sender::{Record, Timestamp};

#[derive(Record)]
#[qwp(table = "a/b")]
struct BadTable {
    price: f64,
}

#[derive(Record)]
struct BadColumns {
    #[qwp(rename = "bid.price")]
    bid: f64,
    #[qwp(rename = "")]
    ask: f64,
    size: f64,
    #[qwp(rename = "SIZE")]
    amount: f64,
}

#[derive(Record)]
struct TwoTimes {
    #[qwp(at)]
    sent: Timestamp,
    #[qwp(at)]
    received: Timestamp,
}

#[derive(Record)]
struct TimeByName {
    #[qwp(at)]
    sent: Timestamp,
    timestamp: Timestamp,
}

#[derive(Record)]
enum SameSymbol {
    Buy,
    #[qwp(rename = "Buy")]
    Bid,
}

fn main() {}
