//! Handles, and what errors, dead letters and stats tell.

use std::time::Instant;

use super::*;

#[test]
fn a_handle_works_from_another_thread_and_outlives_its_sender() {
    fn shareable<T: Clone + Send + Sync + 'static>(it: T) -> T {
        it
    }
    for front in FRONTS {
        let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
        server.once(When::message(), Fault::Refuse(Status::SECURITY_ERROR, "not yet".into()));
        let builder = quick(&server).sf_dir(dir.path());
        let mut sender = front.connect(&builder);
        let (handle, receipt) = (shareable(sender.handle()), sender.send(0..2));
        sender.write(2..5);
        assert_eq!(stats(&handle).rows_pending, if front == Front::Single { 0 } else { 3 });

        let theirs = handle.clone();
        let operator = std::thread::spawn(move || {
            assert_eq!(kind(theirs.wait(receipt, PATIENCE)), Some(ErrorKind::NotAllowed));
            theirs.resume();
            theirs.wait(receipt, PATIENCE)
        });
        operator.join().unwrap().unwrap();
        drop(sender);
        assert_eq!((stats(&handle).state, stats(&handle).rows_acked), (State::Closed, 5));
        handle.wait(receipt, PATIENCE).unwrap();
        // The slot is free.
        front.connect(&builder).close().unwrap();
    }
}

#[test]
fn errors_letters_and_stats_give_the_status_and_the_table() {
    for scheme in [Scheme::Ws, Scheme::Http] {
        let (server, expected) = (picky(scheme), (Some(Status::SCHEMA_MISMATCH), Some("t")));
        let halt = Front::Single.connect(&quick(&server)).deliver(-1..1).unwrap_err();
        assert_eq!((halt.status(), halt.table()), expected);

        let (builder, letters) = with_letters(quick(&server));
        let mut sender = Front::Single.connect(&builder);
        assert_eq!(stats(&sender.handle()).last_error, None);
        let loss = sender.deliver(-1..1).unwrap_err();
        assert_eq!((loss.status(), loss.table()), expected);
        let letter = letters.try_recv().unwrap();
        assert_eq!(((letter.status(), letter.table()), letter.receipts()), (expected, &[][..]));
        sender.deliver(1..2).unwrap();
        let last = stats(&sender.handle()).last_error.unwrap();
        assert_eq!((last.status(), last.table()), expected);
    }
}

#[test]
fn stats_give_the_age_of_the_oldest_queued_row() {
    let server = picky(Scheme::Ws);
    let mut sender = Front::Single.connect(&halting(&server));
    let handle = sender.handle();
    let age = || stats(&handle).oldest_queued_age;
    assert_eq!(age(), None);
    sender.send(-1..0);
    eventually(|| age() > Some(MOMENT));
    let before_second = Instant::now();
    sender.send(-2..-1);
    assert!(age() > Some(MOMENT));

    await_halt(&handle);
    handle.discard();
    await_halt(&handle);
    assert!(age().unwrap() <= before_second.elapsed());
    handle.discard();
    assert_eq!(kind(sender.deliver(0..0)), Some(ErrorKind::Discarded));
    assert_eq!(age(), None);
}

#[test]
fn stats_count_the_rows_that_were_refused_as_they_were_written() {
    #[derive(qwp_sender::Record)]
    #[qwp(table = "t")]
    struct Text {
        n: &'static str,
    }

    #[derive(qwp_sender::Record)]
    #[qwp(table = "t")]
    struct Flag {
        n: bool,
    }

    let server = picky(Scheme::Ws);
    for front in FRONTS {
        let mut sender = front.connect(&quick(&server));
        sender.write(0..3);
        let mut refusals = 2;
        match &mut sender {
            Any::Single(it) => {
                it.table("t").column("n", "text").at_now().unwrap_err();
                it.write(&Flag { n: true }).unwrap_err();
            }
            Any::Shared(it) => {
                it.table("t").column("n", "text").at_now().unwrap_err();
                it.write(&Flag { n: true }).unwrap_err();
            }
            Any::Async(it) => front::RUNTIME.block_on(async {
                it.table("t").column("n", "text").at_now().await.unwrap_err();
                it.write(&Flag { n: true }).await.unwrap_err();
                assert!(it.try_write(Text { n: "text" }).is_err());
                refusals += 1;
            }),
        }
        let stats = stats(&sender.handle());
        assert_eq!((stats.rows_refused, stats.rows_flushed), (refusals, 0));
    }
}

#[test]
fn during_a_halt_rows_are_queued_unless_fail_on_halt_is_set() {
    for (front, fails) in FRONTS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&halting(&server).fail_on_halt(fails));
        server.down();
        let receipt = sender.send(-1..0);
        sender.write(0..1);
        server.up();
        sender.wait(receipt).unwrap_err();

        for error in [sender.try_write(1).err(), sender.flush().err()] {
            let told = error.map(|it| (it.kind(), it.to_string().contains("negative")));
            assert_eq!(told, fails.then_some((ErrorKind::Refused, true)));
        }
        sender.handle().discard();
        assert_eq!(kind(sender.deliver(2..3)), Some(ErrorKind::Discarded));
        assert_eq!(numbers(&server.rows()), if fails { vec![0, 2] } else { vec![0, 1, 2] });
    }
}

#[test]
fn with_fail_on_halt_close_still_spools_the_pending_rows() {
    let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
    let builder = quick(&server).sf_dir(dir.path()).fail_on_halt(true);
    let mut sender = Front::Single.connect(&builder.clone().sf_max_dead_letter_bytes(1));
    server.down();
    let receipt = sender.send(-1..0);
    sender.write(0..3);
    server.up();
    sender.wait(receipt).unwrap_err();
    assert_eq!(sender.close().unwrap_err().rows(), Some(4));
    assert_eq!(kind(Front::Single.connect(&builder).close()), Some(ErrorKind::SetAside));
    assert_eq!(numbers(&server.rows()), [0, 1, 2]);
}
