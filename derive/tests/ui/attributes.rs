use qwp_sender::Record;

#[derive(Record)]
struct Fields {
    #[qwp(symbl)]
    unknown: String,
    #[qwp(symbol, symbol)]
    repeated: String,
    #[qwp(rename)]
    no_text: f64,
    #[qwp(symbol = "side")]
    text: String,
    #[qwp(at, symbol)]
    conflicting: qwp_sender::Timestamp,
}

#[derive(Record)]
#[qwp(table = "sides")]
enum WithTable {
    Buy,
}

fn main() {}
