//! With `sf_append_deadline_millis=0` a full queue refuses rows at once, and counts them.

use qwp_sender::{Batch, Buffer, Error, ErrorKind, RowSink, Sender, SharedSender, TryWriteError};

use crate::*;

const KEYS: &str = "sf_append_deadline_millis=0;sf_max_total_bytes=4k;auto_flush_rows=10;";

/// The server acks nothing meanwhile, so a call that waited for room would never end. Returns the
/// steps that were kept.
fn overfill(sink: &mut impl RowSink, writer: i64) -> Vec<i64> {
    let is_kept = |&step: &i64| {
        let kept = match step % 2 {
            0 => sink.write(&Job { writer, step }),
            _ => sink.table("jobs").column("writer", writer).column("step", step).at_now(),
        };
        kept.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::QueueFull)).is_ok()
    };
    (0..10_000).filter(is_kept).collect()
}

#[track_caller]
fn assert_full<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert_eq!(result.unwrap_err().kind(), ErrorKind::QueueFull);
}

/// One refusal of each kind of write, for 1 + 2 + 3 + 4 rows, and of a flush.
macro_rules! try_everything {
    ($sender:ident) => {
        assert_full($sender.table("jobs").column("step", 0).at_now());
        assert_full($sender.write_batch(&Batch::new("jobs").column("step", &[0_i64; 2][..])));
        let mut buffer = Buffer::new();
        buffer.write_all((0..3).map(job)).unwrap();
        assert_full($sender.append(&buffer));
        let mut group = $sender.group();
        group.write_all((0..4).map(job)).unwrap();
        assert_full(group.commit());
        assert_full($sender.flush());
    };
}

#[test]
fn a_sender_drops_rows_while_the_queue_is_full_and_takes_them_again_afterwards() {
    let server = withholding();
    let mut sender = Sender::connect(server.conf() + KEYS).unwrap();
    let mut kept = overfill(&mut sender, 0);
    try_everything!(sender);
    assert_eq!(sender.stats().rows_dropped, 10_000 - kept.len() as u64 + 10);
    server.heal();
    eventually(|| sender.write(&job(10_000)).is_ok());
    kept.push(10_000);
    sender.close().unwrap();
    assert_eq!(steps(&server), kept);
}

#[test]
fn a_shared_sender_does_so_for_each_thread() {
    let server = withholding();
    let sender = SharedSender::connect(server.conf() + KEYS).unwrap();
    let mut kept = vec![overfill(&mut &sender, 0)];
    try_everything!(sender);
    std::thread::scope(|scope| {
        let sender = &sender;
        let threads =
            Vec::from_iter((1..8).map(|it| scope.spawn(move || overfill(&mut &*sender, it))));
        kept.extend(threads.into_iter().map(|thread| thread.join().unwrap()));
    });
    assert_eq!(sender.stats().rows_dropped, 80_000 - kept.concat().len() as u64 + 10);
    server.heal();
    sender.close().unwrap();
    (0..8).for_each(|writer| assert_eq!(steps_of(writer, &server.rows()), kept[writer as usize]));
}

#[test]
fn a_bad_row_is_not_counted_as_dropped() {
    let server = Receiver::ws();
    let mut sender = Sender::connect(server.conf() + KEYS).unwrap();
    sender.table("jobs").column("", 0).at_now().unwrap_err();
    assert_eq!((sender.stats().rows_refused, sender.stats().rows_dropped), (1, 0));
}

#[test]
fn an_async_write_is_refused_without_yielding_and_try_write_is_counted() {
    let server = withholding();
    run(async {
        let sender = tasks::connect(&server, KEYS).await;
        while sender.write(&job(0)).await.is_ok() {}
        let (record, mut context) =
            (job(0), std::task::Context::from_waker(std::task::Waker::noop()));
        let write = std::pin::pin!(tokio::task::unconstrained(sender.write(&record)));
        let Poll::Ready(refused) = write.poll(&mut context) else { panic!("it has waited") };
        assert_full(refused);
        assert!(matches!(sender.try_write(job(0)), Err(TryWriteError::Full(_))));
        assert_eq!(sender.stats().rows_dropped, 3);
        server.heal();
    });
}

#[test]
fn try_write_turns_no_row_away_while_a_spool_has_room() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    run(async {
        let keys = format!("auto_flush_rows=10;sf_dir={};", dir.path().display());
        let sender = tasks::connect(&server, &keys).await;
        (0..20_000).for_each(|step| sender.try_write(job(step)).unwrap());
        sender.close().await.unwrap();
    });
    assert_eq!(steps(&server), Vec::from_iter(0..20_000));
}

/// A dead-letter handler holds up the I/O thread, so whatever reaches the spool meanwhile is the
/// caller's own work.
#[test]
fn only_an_explicit_flush_writes_to_the_spool_on_the_callers_thread() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    server.once(When::row(|_| true), Fault::Refuse(qwp_sender::Status::PARSE_ERROR, "no".into()));
    let keys = "sf_append_deadline_millis=0;auto_flush_rows=10;auto_flush_interval=off;";
    let builder = qwp_sender::Builder::from_conf(&(server.conf() + keys)).unwrap();
    let gate = std::sync::Arc::new(std::sync::Barrier::new(2));
    let theirs = gate.clone();
    let builder = builder.sf_dir(dir.path()).on_dead_letter(move |_| {
        theirs.wait();
        theirs.wait();
    });
    let mut sender = builder.connect().unwrap();
    sender.write(&job(-1)).unwrap();
    sender.flush().unwrap();

    gate.wait();
    sender.write_all((0..95).map(job)).unwrap();
    let before = (sender.stats().rows_pending, sender.stats().rows_flushed);
    sender.flush().unwrap();
    let after = (sender.stats().rows_pending, sender.stats().rows_flushed);
    gate.wait();
    assert_eq!([before, after], [(95, 1), (0, 96)]);

    sender.write_all((95..105).map(job)).unwrap();
    assert_eq!(steps_of(0, &server.wait_for_rows(105)), Vec::from_iter(0..105));
}
