use qwp_sender::{Record, Timestamp};

#[derive(Record)]
#[qwp(partition_by = "minute")]
struct Partition {
    value: f64,
}

#[derive(Record)]
#[qwp(ttl = "36 hours")]
struct PartOfADay {
    value: f64,
}

#[derive(Record)]
struct Fields {
    #[qwp(type = "DECIMAL(4,5)")]
    scale: f64,
    #[qwp(symbol, type = "LONG")]
    symbol: String,
    #[qwp(symbol, capacity = 1)]
    capacity: String,
    #[qwp(at, type = "DATE")]
    time: Timestamp,
}

fn main() {}
