//! Records that make no valid table are still records.

use qwp_sender::{Buffer, Decimal, Fields, Record, Timestamp};

#[derive(Record)]
struct Quote<'a, 'b> {
    price: Decimal,
    venue: &'a str,
    #[qwp(rename = "time")]
    note: &'b str,
    #[qwp(at)]
    time: Timestamp,
}

fn main() {
    let quote = Quote { price: Decimal::from_i64(1, 0), venue: "x", note: "y", time: Timestamp::now() };
    Buffer::new().write(&quote.in_table("quotes")).unwrap();
}
