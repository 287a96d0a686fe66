//! While a table is not known, a wrong type must not lock out the right one.

use std::sync::Barrier;

use qwp_protocol::{ColumnType, Kind};
use qwp_sender::{
    Array, AsyncSender, Batch, Buffer, ColumnHandle, Error, ErrorKind, GeoHash, Record, Sender,
    SharedSender, Value,
};
use qwp_testkit::{Receiver, Scheme};

use crate::rig::*;

const GOOD: Value<'static> = Value::F64(1.5);

fn stray() -> Value<'static> {
    Value::Text("n/a".into())
}

/// A right and a wrong value: by type, by a geohash's precision, and by an array's rank.
fn pairs() -> [[Value<'static>; 2]; 3] {
    let array = |shape: &[usize]| Value::Array(Array::new(shape, &[1.0, 2.0]).into_owned());
    let hash = |bits| Value::GeoHash(GeoHash::new(1, bits));
    [[GOOD, stray()], [hash(10), hash(15)], [array(&[2]), array(&[1, 2])]]
}

#[derive(Record)]
#[qwp(table = "t")]
struct Quote {
    px: Value<'static>,
    n: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Row,
    Record,
    Batch,
    Group,
    Append,
}

const WAYS: [Way; 5] = [Way::Row, Way::Record, Way::Batch, Way::Group, Way::Append];

/// Writes a [`Quote`] to any sender. `$wait` finishes a call that the async one awaits.
macro_rules! write_quote {
    ($sender:expr, $way:expr, $quote:expr, $wait:expr) => {{
        let Quote { px, n } = $quote;
        match $way {
            Way::Row => $wait($sender.table("t").column("px", px).column("n", n).at_now()),
            Way::Record => $wait($sender.write($quote)),
            Way::Batch => {
                let (px, n) = ([px.clone()], [*n]);
                $wait($sender.write_batch(&Batch::new("t").column("px", &px).column("n", &n)))
            }
            Way::Group => {
                let mut group = $sender.group();
                group.write($quote).and_then(|()| $wait(group.commit()).map(drop))
            }
            Way::Append => {
                let mut buffer = Buffer::new();
                buffer.write($quote).and_then(|()| $wait($sender.append(&buffer)))
            }
        }
    }};
}

enum Front {
    Plain(Box<Sender>),
    Shared(SharedSender),
    Tasks(AsyncSender, tokio::runtime::Runtime),
}

impl Front {
    fn all(conf: &str) -> [Self; 3] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        [
            Self::Plain(Sender::connect(conf).unwrap().into()),
            Self::Shared(SharedSender::connect(conf).unwrap()),
            Self::Tasks(runtime.block_on(AsyncSender::connect(conf)).unwrap(), runtime),
        ]
    }

    fn write(&mut self, way: Way, quote: &Quote) -> Outcome {
        match self {
            Self::Plain(sender) => write_quote!(sender, way, quote, std::convert::identity),
            Self::Shared(sender) => write_quote!(sender, way, quote, std::convert::identity),
            Self::Tasks(sender, runtime) => {
                write_quote!(sender, way, quote, |it| runtime.block_on(it))
            }
        }
    }

    fn close(self) -> Outcome {
        match self {
            Self::Plain(sender) => sender.close(),
            Self::Shared(sender) => sender.close(),
            Self::Tasks(sender, runtime) => runtime.block_on(sender.close()),
        }
    }

    /// Plays `script`, where `g` is a good row, `s` a stray and `|` a flush. Returns it with each
    /// refused row in upper case, and the numbers of the others.
    fn play(&mut self, script: &str, way: Way, pair: &[Value<'static>; 2]) -> (String, Vec<i64>) {
        let (mut played, mut kept) = (String::new(), Vec::new());
        for (n, step) in (0..).zip(script.to_lowercase().chars()) {
            let outcome = match (step, &mut *self) {
                ('|', Self::Plain(sender)) => sender.flush().map(drop),
                ('|', Self::Shared(sender)) => sender.flush().map(drop),
                ('|', Self::Tasks(sender, runtime)) => runtime.block_on(sender.flush()).map(drop),
                _ => self.write(way, &Quote { px: pair[usize::from(step == 's')].clone(), n }),
            };
            kept.extend((outcome.is_ok() && step != '|').then_some(n));
            played.push(if outcome.is_ok() { step } else { step.to_ascii_uppercase() });
            outcome.err().inspect(assert_is_conflict);
        }
        (played, kept)
    }
}

fn assert_is_conflict(error: &Error) {
    assert_eq!((error.kind(), error.column()), (ErrorKind::InvalidRow, Some("px")), "{error}");
    assert!(error.to_string().contains("pending rows have the type"), "{error}");
}

const SCRIPTS: [&str; 8] = [
    // A stray among good rows.
    "gSgSgSg",
    "ggg|gSgSg",
    // A stray that comes first costs one good row.
    "sGggSg",
    "g|sGgSg",
    // A run of them costs no more than that.
    "sssGgg",
    "gSsssGgg",
    "sG|sGgg",
    "sGsGsGgg",
];

/// A server that converts what it gets to text.
fn lenient(scheme: Scheme) -> Receiver {
    let receiver = Receiver::builder(scheme).values_as_sent().start().unwrap();
    receiver.create_column("t", "px", Kind::of(ColumnType::Varchar));
    receiver
}

fn numbers(receiver: &Receiver, count: usize) -> Vec<i64> {
    let number = |row: &qwp_sender::DecodedRow| match row.get("n") {
        Some(&Value::I64(n)) => n,
        other => panic!("{other:?}"),
    };
    receiver.wait_for_rows(count);
    receiver.rows().iter().map(number).collect()
}

/// Rows that come together are never strays, or one wrong row could keep out any number.
fn expected(script: &str, way: Way, is_shared: bool) -> String {
    let come_together = matches!(way, Way::Batch | Way::Append) || (way == Way::Group && is_shared);
    if come_together { script.to_lowercase() } else { script.to_owned() }
}

#[test]
fn each_sender_refuses_the_same_rows() {
    let receiver = Receiver::ws();
    receiver.down();
    let keys = "initial_connect_retry=async;close_flush_timeout_millis=0;";
    let conf = receiver.conf() + MANUAL + keys;
    for (script, way) in SCRIPTS.into_iter().flat_map(|it| WAYS.map(|way| (it, way))) {
        for pair in pairs() {
            for (index, mut front) in Front::all(&conf).into_iter().enumerate() {
                let expected = expected(script, way, index > 0);
                assert_eq!(front.play(script, way, &pair).0, expected, "{way:?} {index} {pair:?}");
                front.close().unwrap_err();
            }
        }
    }
}

#[test]
fn the_kept_rows_arrive_in_order_on_each_transport() {
    let setups =
        [(Scheme::Ws, ""), (Scheme::Ws, "transaction=on;"), (Scheme::Udp, ""), (Scheme::Http, "")];
    // Over HTTP a server converts only text to text.
    let pair = [Value::Symbol("good".into()), stray()];
    for ((scheme, keys), way) in setups.into_iter().flat_map(|it| WAYS.map(|way| (it, way))) {
        let receiver = lenient(scheme);
        let unchecked = if scheme == Scheme::Udp { "" } else { UNCHECKED };
        let sender = Sender::connect(receiver.conf() + MANUAL + keys + unchecked).unwrap();
        let script = &*expected("sGggSgggg|sssGgSg|gSg|", way, false);
        let mut front = Front::Plain(sender.into());
        let (played, kept) = front.play(script, way, &pair);
        assert_eq!((&*played, numbers(&receiver, kept.len())), (script, kept), "{scheme:?}");
        assert_eq!(receiver.violations(), [""; 0]);
    }
}

#[test]
fn without_the_check_every_row_goes_to_the_server_in_one_message() {
    let script = "gsgggsssgs|";
    for (way, index) in WAYS.into_iter().flat_map(|way| [0, 1, 2].map(|index| (way, index))) {
        let receiver = lenient(Scheme::Ws);
        let front = &mut Front::all(&(receiver.conf() + MANUAL + "check_types=off;"))[index];
        let (played, kept) = front.play(script, way, &[GOOD, stray()]);
        assert_eq!((&*played, numbers(&receiver, kept.len())), (script, kept));
        assert_eq!(receiver.wait_for_messages(1).len(), 1);
    }
}

fn write(sender: &mut Sender, px: Value<'static>) -> Outcome {
    sender.write(&Quote { px, n: 0 })
}

fn rig(keys: &str) -> Rig {
    let rig = Rig::with(Scheme::Ws, 1 << 20, keys);
    rig.receiver.create_column("t", "px", Kind::of(ColumnType::Varchar));
    rig
}

#[test]
fn a_stray_that_is_wrong_in_two_columns_costs_one_row() -> Outcome {
    let sender = &mut Rig::new(Scheme::Ws).sender;
    sender.table("t").column("px", "n/a").column("qty", "n/a").at_now()?;
    let mut good = || sender.table("t").column("px", 1.5).column("qty", 2).at_now().is_ok();
    assert_eq!([good(), good(), good()], [false, true, true]);
    sender.clear();
    Ok(())
}

#[test]
fn an_integer_among_doubles_is_no_stray_unless_no_double_equals_it() -> Outcome {
    let mut rig = Rig::new(Scheme::Ws);
    for px in [Value::F64(20.5), Value::I32(21), Value::I64(-22), Value::F64(23.5)] {
        write(&mut rig.sender, px)?;
    }
    assert_is_conflict(&write(&mut rig.sender, Value::I64((1 << 53) + 1)).unwrap_err());
    assert_eq!(rig.sender.pending().bytes, 4 * 16);
    let prices = Vec::from_iter(rig.rows().iter().map(|row| row.get("px").cloned().unwrap()));
    assert_eq!(prices, [20.5, 21.0, -22.0, 23.5].map(Value::F64));
    assert_eq!(qwp_protocol::Message::decode(&rig.messages()[0], 0).unwrap().blocks.len(), 1);
    Ok(())
}

#[test]
fn a_change_of_type_in_a_group_that_is_rolled_back_leaves_no_trace() -> Outcome {
    let px = ColumnHandle::new("px")?;
    let [mut rig, mut twin] = [rig(MANUAL), rig(MANUAL)];
    write(&mut rig.sender, stray())?;
    write(&mut twin.sender, stray())?;
    let mut group = rig.sender.group();
    assert_is_conflict(&group.table("t").column(&px, 1.5).at_now().unwrap_err());
    group.table("t").column(&px, 1.5).symbol("new", "x").at_now()?;
    assert_is_conflict(&group.table("t").column(&px, true).at_now().unwrap_err());
    group.cancel();

    assert_eq!(rig.sender.pending(), twin.sender.pending());
    for Rig { sender, .. } in [&mut rig, &mut twin] {
        assert_is_conflict(&sender.table("t").column(&px, true).at_now().unwrap_err());
        sender.table("t").column(&px, "more").at_now()?;
    }
    assert_eq!(rig.messages(), twin.messages());
    Ok(())
}

#[test]
fn each_wrong_value_keeps_out_one_group_at_most_if_groups_end_at_their_first_error() -> Outcome {
    let sender = &mut Rig::new(Scheme::Ws).sender;
    sender.table("t").column("px", "n/a").column("qty", "n/a").at_now()?;
    let mut good = || -> Outcome {
        let mut group = sender.group();
        group.table("t").column("px", 1.5).at_now()?;
        group.table("t").column("qty", 2).at_now()?;
        group.commit().map(drop)
    };
    assert_eq!([good(), good(), good()].map(|kept| kept.is_ok()), [false, false, true]);
    sender.clear();
    Ok(())
}

#[test]
fn a_row_with_another_fault_does_not_count_as_a_stray() -> Outcome {
    let Rig { sender, .. } = &mut Rig::new(Scheme::Ws);
    write(sender, GOOD)?;
    for doom in crate::rollback::Doom::ALL {
        doom.end(sender.table("t").column("px", "n/a"), None);
    }
    assert_is_conflict(&write(sender, stray()).unwrap_err());
    Ok(())
}

#[test]
fn a_stray_costs_eight_threads_at_most_one_row_each() -> Outcome {
    let receiver = lenient(Scheme::Ws);
    let (sender, start) = (SharedSender::connect(receiver.conf())?, Barrier::new(8));
    let work = || {
        start.wait();
        let stray = sender.write(&Quote { px: stray(), n: 0 });
        let refused = (0..1000).filter(|&n| sender.write(&Quote { px: GOOD, n }).is_err()).count();
        assert!(refused <= 1, "{refused}");
        1000 - refused + usize::from(stray.is_ok())
    };
    let kept: usize = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(work)).into_iter().map(|it| it.join().unwrap()).sum()
    });
    sender.close()?;
    assert_eq!(receiver.row_count(), kept);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_stray_costs_eight_tasks_at_most_one_row_in_all() -> Outcome {
    for (keys, has_history) in [("", false), ("", true), (MANUAL, false), (MANUAL, true)] {
        let receiver = lenient(Scheme::Ws);
        let sender = AsyncSender::connect(receiver.conf() + keys).await?;
        if has_history {
            sender.table("t").column("px", 1.5).at_now().await?;
            sender.flush().await?;
        }
        sender.table("t").column("px", "n/a").at_now().await?;
        let tasks = [(); 8].map(|()| {
            let sender = sender.clone();
            tokio::spawn(async move {
                let mut refused = 0;
                for _ in 0..1000 {
                    refused +=
                        usize::from(sender.table("t").column("px", 1.5).at_now().await.is_err());
                }
                refused
            })
        });
        let mut refused = 0;
        for task in tasks {
            refused += task.await.unwrap();
        }
        sender.wait(sender.flush().await?, PATIENCE).await?;
        assert!(refused <= 1, "{refused}");
        assert_eq!(receiver.row_count(), 8001 + usize::from(has_history) - refused);
    }
    Ok(())
}
