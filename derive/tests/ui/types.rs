use qwp_sender::Record;

#[derive(Record)]
struct Wrong {
    column: Vec<String>,
    #[qwp(symbol)]
    symbol: u32,
    #[qwp(at)]
    time: i64,
    #[qwp(flatten)]
    flattened: f64,
}

fn main() {}
