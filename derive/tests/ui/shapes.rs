use qwp_sender::Record;

#[derive(Record)]
struct Tuple(f64);

#[derive(Record)]
struct Empty {
    #[qwp(skip)]
    price: f64,
}

#[derive(Record)]
enum Order {
    Market,
    Limit(f64),
}

#[derive(Record)]
union Bits {
    price: f64,
}

fn main() {}
