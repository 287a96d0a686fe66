use qwp_sender::{Record, Timestamp};

#[derive(Record)]
struct Stamp {
    #[qwp(at)]
    time: Timestamp,
}

#[derive(Record)]
struct Origin<'a> {
    host: &'a str,
    #[qwp(flatten)]
    stamp: Stamp,
}

#[derive(Record)]
struct TwoTimes<'a> {
    #[qwp(at)]
    time: Timestamp,
    #[qwp(flatten)]
    origin: Option<Origin<'a>>,
}

#[derive(Record)]
struct Target {
    #[qwp(rename = "Host")]
    name: String,
}

#[derive(Record)]
struct TwoHosts<'a> {
    #[qwp(flatten)]
    origin: &'a Origin<'a>,
    #[qwp(flatten)]
    target: Target,
}

fn main() {}
