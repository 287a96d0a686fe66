use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use qwp_sender::{
    Cell, ColumnValue, ErrorKind, Fields, Record, RowWriter, Sender, Timestamp, Value,
};

use crate::after;

const TIME: Timestamp = Timestamp::from_micros(1_700_000_000_000_000);

#[derive(Record)]
#[qwp(table = "trades")]
struct Trade<'a> {
    #[qwp(symbol)]
    symbol: &'a str,
    #[qwp(at)]
    time: Option<Timestamp>,
    side: Side,
    #[qwp(flatten)]
    venue: Option<Venue<'a>>,
    #[qwp(rename = "amount €")]
    size: u64,
    r#type: Option<Cow<'a, str>>,
    #[qwp(skip)]
    _local: std::sync::Mutex<()>,
}

#[derive(Record, Clone, Copy)]
enum Side {
    #[qwp(rename = "buy")]
    Buy,
    Sell = 7,
}

#[derive(Record)]
struct Venue<'a> {
    #[qwp(symbol, rename = "venue")]
    name: Option<String>,
    book: &'a [f64],
}

fn trade(size: u64) -> Trade<'static> {
    let (time, side) = (Some(TIME), Side::Buy);
    Trade { symbol: "BTC", time, side, venue: None, size, r#type: None, _local: ().into() }
}

fn random_trades() -> impl Iterator<Item = Trade<'static>> {
    let mut rng = fastrand::Rng::with_seed(6);
    (0..300).map(move |index| Trade {
        symbol: ["BTC", "ETH", "SOL"][rng.usize(..3)],
        time: (rng.u8(..9) > 0).then(|| Timestamp::from_micros(index)),
        side: if rng.bool() { Side::Buy } else { Side::Sell },
        venue: rng.bool().then(|| Venue {
            name: rng.bool().then(|| format!("v{}", rng.u8(..4))),
            book: &[1.0, 2.0, 3.0][..rng.usize(1..4)],
        }),
        r#type: rng.bool().then(|| "limit".into()),
        ..trade(rng.u64(..1000))
    })
}

#[test]
fn a_record_gives_the_bytes_of_the_fluent_api() {
    let derived = after(|sender| sender.write_all(random_trades()).unwrap());
    let fluent = after(|sender| {
        for trade in random_trades() {
            let side = if matches!(trade.side, Side::Buy) { "buy" } else { "Sell" };
            let mut row =
                sender.table("trades").symbol("symbol", trade.symbol).symbol("side", side);
            if let Some(venue) = trade.venue {
                row = row.symbol("venue", venue.name).column("book", venue.book);
            }
            row.column("amount €", trade.size).column("type", trade.r#type).at(trade.time).unwrap();
        }
    });
    assert_eq!(derived.row_count(), 300);
    assert_eq!(derived.messages(), fluent.messages());
}

#[test]
fn the_table_can_be_chosen_at_the_call() {
    let server = after(|sender| {
        sender.write(&Venue { name: None, book: &[1.0] }.in_table("venues")).unwrap();
        sender.write(&trade(1).in_table("audit")).unwrap();
        let error = sender.write(&trade(1).in_table("a/b")).unwrap_err();
        assert_eq!((error.kind(), error.table()), (ErrorKind::InvalidRow, Some("a/b")));
    });
    let mut tables: Vec<_> = server.rows().into_iter().map(|row| row.table).collect();
    tables.sort();
    assert_eq!(tables, ["audit", "venues"]);
}

#[derive(Record)]
#[qwp(table = "samples")]
struct Sample<V, Tag: ?Sized, Extra, Skipped, const N: usize>
where
    V: Copy,
{
    value: Option<V>,
    #[qwp(symbol)]
    tag: Box<Tag>,
    window: [f64; N],
    #[qwp(flatten)]
    extra: Extra,
    #[qwp(skip)]
    _skipped: Skipped,
}

fn sample<V: Copy, Extra>(value: V, extra: Extra) -> Sample<V, str, Extra, fn(), 2> {
    Sample { value: Some(value), tag: "x".into(), window: [1.0, 2.0], extra, _skipped: || {} }
}

#[test]
fn generic_fields_get_their_bounds_and_skipped_ones_need_none() {
    let rows = after(|sender| {
        sender.write(&sample(1.5, trade(3))).unwrap();
        sender.write(&sample(true, None::<Venue>).in_table("flags")).unwrap();
    })
    .rows();
    let row = |table| rows.iter().find(|row| row.table == table).unwrap();
    assert_eq!(row("samples").get("value"), Some(&Value::F64(1.5)));
    assert_eq!(row("samples").get("amount €"), Some(&Value::I64(3)));
    assert_eq!(row("samples").at, Some(TIME));
    assert_eq!(row("flags").get("value"), Some(&Value::Bool(true)));
    assert_eq!(row("flags").get("tag"), Some(&Value::Symbol("x".into())));
    assert_eq!((row("flags").cells.len(), row("flags").at), (3, None));
}

#[test]
fn an_enum_is_a_symbol_wherever_it_goes() {
    let server = after(|sender| {
        let row = sender.table("t").column("a", Side::Buy).symbol("b", Some(Side::Sell));
        row.column("c", None::<Side>).at_now().unwrap();
    });
    let symbol = |name: &str, text: &'static str| (name.to_owned(), Value::Symbol(text.into()));
    assert_eq!(server.rows()[0].cells, [symbol("a", "buy"), symbol("b", "Sell")]);
}

#[test]
fn records_can_be_boxed_shared_and_of_mixed_types() {
    let mixed: Vec<Box<dyn Record>> =
        vec![Box::new(Arc::new(trade(1))), Box::new(sample(1.5, Box::new(trade(2))))];
    assert_eq!(after(|sender| sender.write_all(&mixed).unwrap()).row_count(), 2);
}

/// The messages for two good trades, with `between` run before and between them.
fn messages_around(between: impl Fn(&mut Sender)) -> Vec<Vec<u8>> {
    let write = |sender: &mut Sender| {
        for size in 0..2 {
            between(sender);
            sender.write(&trade(size)).unwrap();
        }
    };
    after(write).messages()
}

#[test]
fn a_record_that_fails_halfway_leaves_no_trace() {
    let messages = messages_around(|sender| {
        let (venue, pending) = (Venue { name: Some("new".into()), book: &[1.0] }, sender.pending());
        let bad = Trade { symbol: "unseen", venue: Some(venue), ..trade(u64::MAX) };
        let error = sender.write(&bad).unwrap_err();
        assert_eq!((error.table(), error.column()), (Some("trades"), Some("amount €")));
        assert_eq!(sender.pending(), pending);
    });
    assert_eq!(messages, messages_around(|_| {}));
}

#[test]
fn a_record_that_panics_halfway_leaves_no_trace() {
    #[derive(Record)]
    #[qwp(table = "trades")]
    struct Doomed {
        #[qwp(symbol)]
        symbol: &'static str,
        fresh: i64,
        bomb: Bomb,
    }

    struct Bomb;

    impl ColumnValue for Bomb {
        fn write(&self, _: Cell<'_>) {
            panic!("on purpose");
        }
    }

    let messages = messages_around(|sender| {
        let doomed = Doomed { symbol: "unseen", fresh: 1, bomb: Bomb };
        catch_unwind(AssertUnwindSafe(|| sender.write(&doomed))).unwrap_err();
    });
    assert_eq!(messages, messages_around(|_| {}));
}

#[test]
fn write_all_keeps_the_records_before_the_one_that_fails() {
    let server = after(|sender| {
        sender.write_all([1, 2, u64::MAX, 4].map(trade)).unwrap_err();
    });
    assert_eq!(server.row_count(), 2);
}

#[test]
fn clashes_that_the_compiler_cannot_see_refuse_the_row() {
    #[derive(Record)]
    #[qwp(table = "t")]
    struct Outer {
        id: i64,
        #[qwp(at)]
        time: Timestamp,
        #[qwp(flatten)]
        inner: ByHand,
    }

    struct ByHand(fn(&mut RowWriter<'_>));

    impl Fields for ByHand {
        fn write_fields(&self, row: &mut RowWriter<'_>) {
            self.0(row);
        }
    }

    let clashes = [
        ByHand(|row| _ = row.at(TIME)),
        ByHand(|row| _ = row.column("ID", 2)),
        ByHand(|row| _ = row.column("timestamp", TIME)),
    ];
    let server = after(|sender| {
        for inner in clashes {
            let error = sender.write(&Outer { id: 1, time: TIME, inner }).unwrap_err();
            assert!(error.to_string().contains("twice"), "{error}");
        }
    });
    assert_eq!(server.row_count(), 0);
}

/// The derived code must not lean on the prelude, or on names that a macro's caller can see.
#[test]
fn the_derive_works_inside_a_macro_and_beside_shadowed_names() {
    #[allow(dead_code, non_camel_case_types)]
    mod odd {
        struct Option;
        struct Some;
        struct str;
        const CACHE: u8 = 0;

        macro_rules! record {
            ($($field:ident: $ty:ty),*) => {
                #[derive(qwp_sender::Record)]
                #[qwp(table = "t")]
                pub struct Made { $(pub $field: $ty),* }
            };
        }
        record!(row: i64, kind: Kind);

        #[derive(qwp_sender::Record)]
        pub enum Kind {
            r#fn,
        }
    }

    let server =
        after(|sender| sender.write(&odd::Made { row: 1, kind: odd::Kind::r#fn }).unwrap());
    assert_eq!(server.rows()[0].get("kind"), Some(&Value::Symbol("fn".into())));
}
