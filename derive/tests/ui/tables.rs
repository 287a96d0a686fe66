use qwp_sender::{Decimal, Record, Table, Timestamp};

#[derive(Record)]
struct Untyped {
    price: Decimal,
}

#[derive(Record)]
struct Id {
    #[qwp(key)]
    id: i64,
}

#[derive(Record)]
struct Timeless {
    #[qwp(flatten)]
    id: Id,
}

#[derive(Record)]
struct ArrayKey {
    #[qwp(key)]
    book: Vec<f64>,
    #[qwp(at)]
    time: Timestamp,
}

#[derive(Record)]
struct Capacity {
    #[qwp(capacity = 100)]
    note: String,
}

#[derive(Record)]
struct Clash {
    #[qwp(rename = "Time")]
    other: Timestamp,
    #[qwp(at)]
    time: Timestamp,
}

fn main() {
    let _ = Table::of::<Untyped>();
    let _ = Table::of::<Timeless>();
    let _ = Table::of::<ArrayKey>();
    let _ = Table::of::<Capacity>();
    let _ = Table::of::<Clash>();
}
