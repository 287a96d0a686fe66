//! A warm sender allocates nothing for a row, and its memory follows its use.

mod counting;

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Mutex, PoisonError};

use counting::{allocations, live_bytes};
use qwp_sender::{Array, Buffer, ColumnHandle, Decimal, Sender, SharedSender, Timestamp};
use qwp_testkit::{Receiver, Scheme};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The tests share one count of live bytes, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

/// Runs `test` on each transport, with a peer that keeps no rows.
fn on_both_transports(test: impl Fn(Scheme, &mut Sender)) {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let receiver = Receiver::builder(Scheme::Ws).max_message_len(64 * KIB).on_row(drop).start();
    let (receiver, unread) =
        (receiver.unwrap(), UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let udp = format!("udp::addr={};max_datagram_size=60000;", unread.local_addr().unwrap());
    for (scheme, conf) in [(Scheme::Ws, receiver.conf()), (Scheme::Udp, udp)] {
        println!("{scheme:?}");
        let mut sender =
            Sender::connect(conf + "auto_flush_rows=off;auto_flush_interval=3600000;").unwrap();
        test(scheme, &mut sender);
        sender.close().unwrap();
    }
}

fn deliver(sender: &mut Sender) {
    qwp_tests::settle(sender).unwrap();
}

/// Small flushes, enough for a sender to see what it no longer needs.
fn carry_on(sender: &mut Sender) {
    for _ in 0..40 {
        sender.table("t").column("text", "small").at_now().unwrap();
        deliver(sender);
    }
}

/// How much more is held after `work` than before it.
fn growth(sender: &mut Sender, work: impl FnOnce(&mut Sender)) -> usize {
    carry_on(sender);
    let before = live_bytes();
    work(sender);
    let growth = live_bytes().saturating_sub(before);
    println!("{growth} bytes more");
    growth
}

#[test]
fn a_warm_sender_allocates_nothing_for_a_row() {
    let symbols = ["buy", "sell", "a symbol too long to be kept inline"];
    let handle = ColumnHandle::new("handled").unwrap();
    let batch = |sender: &mut Sender| {
        for n in 0..600 {
            let row = sender.table(["a", "b", "A"][n % 3]).symbol("side", symbols[n % 7 % 3]);
            let row = match n % 4 {
                0 => row.column("price", 1.5).column(&handle, Decimal::from_i64(15, 1)),
                1 => row.column(&handle, None::<Decimal>).column("PRICE", 2.5),
                2 => row.column("note", "text").column("grid", Array::new(&[1, 2], &[1.0, 2.0])),
                _ => row,
            };
            match n % 50 {
                49 => row.symbol("side2", "never kept").cancel(),
                _ => row.symbol("side2", "buy").at(Timestamp::from_nanos(n as i64)).unwrap(),
            }
        }
    };
    on_both_transports(|_, sender| {
        // Long enough to pass the sender's regular look for memory to give back.
        for round in 0..40 {
            let count = allocations(|| batch(sender));
            assert!(round < 2 || count == 0, "{count} allocations in round {round}");
            let count = allocations(|| _ = sender.flush().unwrap());
            assert!(round < 2 || count < 10, "{count} allocations in flush {round}");
            if round == 0 {
                deliver(sender);
            }
        }
    });
}

#[test]
fn one_huge_batch_is_not_held_for_ever() {
    let text = "x".repeat(20 * KIB);
    // The larger is given back at once, the smaller in time.
    for rows in [1000, 200] {
        on_both_transports(|_, sender| {
            let held = growth(sender, |sender| {
                (0..rows).for_each(|_| sender.table("t").column("text", &text).at_now().unwrap());
                carry_on(sender);
            });
            assert!(held < MIB, "{held}");
        });
    }
}

#[test]
fn a_huge_batch_that_is_cleared_is_given_back_at_once() {
    let text = "x".repeat(20 * KIB);
    for clear in [Sender::clear, |sender: &mut Sender| sender.clear_table("t")] {
        on_both_transports(|_, sender| {
            let held = growth(sender, |sender| {
                (0..200).for_each(|_| sender.table("t").column("text", &text).at_now().unwrap());
                clear(sender);
            });
            assert!(held < 64 * KIB, "{held}");
        });
    }
}

#[test]
fn ten_thousand_tables_used_once_are_not_held_for_ever() {
    let use_once = |sender: &mut Sender| {
        (1..10_000).for_each(|n| sender.table(&format!("t{n}")).column("n", n).at_now().unwrap());
        carry_on(sender);
    };
    on_both_transports(|scheme, sender| {
        if scheme == Scheme::Udp {
            let held = growth(sender, use_once);
            return assert!(held < 512 * KIB, "{held}");
        }
        // The receiver remembers each table too, so count only what `clear` finds to give back.
        use_once(sender);
        let before = live_bytes();
        sender.clear();
        let held = before.saturating_sub(live_bytes());
        assert!(held < 256 * KIB, "{held}");
    });
}

#[test]
fn tables_that_are_cleared_one_by_one_do_not_pile_up() {
    assert_does_not_pile_up(|sender, name| {
        sender.table(name).column("n", 1).at_now().unwrap();
        sender.clear_table(name);
    });
}

#[test]
fn rolled_back_columns_do_not_pile_up() {
    assert_does_not_pile_up(|sender, name| sender.table("t").column(name, name).cancel());
}

#[test]
fn rolled_back_tables_do_not_pile_up() {
    assert_does_not_pile_up(|sender, name| _ = sender.table(name).column("text", name));
}

#[test]
fn tables_of_rolled_back_groups_do_not_pile_up() {
    assert_does_not_pile_up(|sender, name| {
        sender.group().table(name).column("text", name).at_now().unwrap();
    });
}

#[test]
fn rolled_back_symbols_do_not_pile_up() {
    assert_does_not_pile_up(|sender, name| {
        sender.table("t").symbol("s", name).at(Timestamp::from_micros(-1)).unwrap_err();
    });
}

/// Runs `step` with ever new names, beside a pending row and without a flush.
fn assert_does_not_pile_up(step: impl Fn(&mut Sender, &str)) {
    on_both_transports(|_, sender| {
        let held = growth(sender, |sender| {
            sender.table("t").column("text", "pending").at_now().unwrap();
            (0..5000).for_each(|n| step(sender, &format!("name_{n:040}")));
        });
        assert!(held < 64 * KIB, "{held}");
        assert_eq!(sender.pending().rows, 1);
    });
}

#[test]
fn a_cleared_buffer_allocates_nothing_for_its_next_rows_and_groups() {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut buffer, text) = (Buffer::new(), "x".repeat(KIB));
    let mut fill = || {
        for n in 0..10_000 {
            let mut group = buffer.group();
            group.table("a").symbol("s", "known").column("n", n).at_now().unwrap();
            group.table("b").column("text", &text).at_now().unwrap();
            if n % 10 > 0 {
                group.commit().unwrap();
            }
        }
        buffer.clear();
    };
    fill();
    assert_eq!(allocations(|| (0..20).for_each(|_| fill())), 0);
}

#[test]
fn clearing_a_table_that_no_group_touches_leaves_the_groups_where_they_are() {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut buffer = Buffer::new();
    for n in 0..1000 {
        let mut group = buffer.group();
        group.table("grouped").column("n", n).at_now().unwrap();
        group.commit().unwrap();
        buffer.table("loose").column("n", n).at_now().unwrap();
    }
    assert_eq!(allocations(|| buffer.clear_table("loose")), 0);
    assert_eq!(buffer.pending().rows, 1000);
}

#[test]
fn many_threads_cost_no_more_memory_and_no_more_bytes_on_the_wire_than_one() {
    const SYMBOLS: usize = 6400;
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // Each thread writes all the symbols, or else only its share, so that each is new.
    for are_shared in [true, false] {
        let [one, many] = [1, 64].map(|threads: usize| {
            let receiver = Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap();
            let (before, sender) = (live_bytes(), SharedSender::connect(receiver.conf()).unwrap());
            let write = |thread: usize| {
                for row in (thread..16 * SYMBOLS).step_by(threads) {
                    let symbol = if are_shared { row / threads % (SYMBOLS / 4) } else { row };
                    sender.table("t").symbol("s", format!("{symbol:020}")).at_now().unwrap();
                }
            };
            std::thread::scope(|scope| {
                (0..threads).for_each(|thread| _ = scope.spawn(move || write(thread)));
            });
            sender.wait(sender.flush().unwrap(), qwp_tests::PATIENCE).unwrap();
            [live_bytes().saturating_sub(before), sender.stats().bytes_sent as usize]
        });
        println!("{one:?} and {many:?}");
        assert!(many[0] < one[0] + 4 * MIB && many[1] < one[1] + one[1] / 10);
    }
}
