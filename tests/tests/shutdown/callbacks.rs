//! A callback that uses its own sender gets an answer at once. Every limit here outlasts the test.

use std::sync::{Arc, Mutex, OnceLock, mpsc};

use qwp_sender::{Fields, RowWriter, State};

use super::*;

const FOR_EVER: Duration = Duration::from_secs(3600);

fn patient(server: &Receiver, keys: &str) -> Builder {
    builder(server, keys).sf_append_deadline(FOR_EVER).close_flush_timeout(FOR_EVER)
}

/// A sender whose dead-letter handler gives it to `handle`, and the results of that.
fn with_handler<T: Send + 'static>(
    builder: Builder,
    handle: impl Fn(&SharedSender) -> T + Send + Sync + 'static,
) -> (SharedSender, mpsc::Receiver<T>) {
    let (own, (post, results)) = (Arc::new(OnceLock::new()), mpsc::channel());
    let theirs = own.clone();
    let builder = builder.on_dead_letter(move |_| drop(post.send(handle(theirs.wait()))));
    (own.get_or_init(|| builder.connect_shared().unwrap()).clone(), results)
}

#[test]
fn a_handler_that_writes_during_close_costs_no_good_row() {
    let server = Receiver::ws();
    refuse_row(&server, 5);
    let (sender, results) =
        with_handler(patient(&server, "auto_flush=off;"), |own| own.write(&Numbered { n: -1 }));
    sender.write_all(rows(0..100)).unwrap();
    assert_eq!(sender.close().unwrap_err().kind(), ErrorKind::SetAside);
    assert_eq!(results.try_recv().unwrap().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(received(&server), Vec::from_iter((0..5).chain(6..100)));
}

#[test]
fn a_handler_can_write_but_never_waits_for_room_or_for_an_ack() {
    let server = Receiver::ws();
    refuse_row(&server, 0);
    let keys = "auto_flush_rows=1;auto_flush_interval=off;sf_max_total_bytes=1;";
    let (sender, results) = with_handler(patient(&server, keys), |own| {
        let waited = own.wait(own.flush().unwrap(), FOR_EVER);
        let [first, second] = [1, 2].map(|n| own.write(&Numbered { n }));
        [waited, first, second, own.flush().map(drop)].map(|it| it.map_err(|it| it.kind()))
    });
    sender.write(&Numbered { n: 0 }).unwrap();
    let full = Err(ErrorKind::QueueFull);
    assert_eq!(results.recv_timeout(PATIENCE), Ok([Err(ErrorKind::Misuse), Ok(()), full, full]));
    sender.close().unwrap_err();
    assert_eq!(received(&server), [1]);
}

#[test]
fn a_handler_that_closes_its_sender_leaves_it_closing_in_the_background() {
    let server = Receiver::ws();
    refuse_row(&server, 0);
    let (sender, results) = with_handler(patient(&server, ""), |own| own.clone().close());
    sender.write_all(rows(0..50)).and_then(|()| sender.flush()).unwrap();
    let error = results.recv_timeout(PATIENCE).unwrap().unwrap_err();
    assert!(error.to_string().contains("background"), "{error}");
    eventually(|| sender.stats().state == State::Closed);
    assert_eq!(sender.close().unwrap_err().kind(), ErrorKind::SetAside);
    assert_eq!(received(&server), Vec::from_iter(1..50));
}

#[test]
fn a_handler_may_drop_its_sender() {
    for front in AnySender::FRONTS {
        let server = Receiver::ws();
        refuse_row(&server, 0);
        let held = Arc::new(Mutex::new(None));
        let theirs = held.clone();
        let builder = patient(&server, "auto_flush=off;");
        let mut guard = held.lock().unwrap();
        let sender = guard.insert(front(builder.on_dead_letter(move |_| {
            let sender = theirs.lock().unwrap().take();
            drop(sender);
        })));
        sender.write(0..50).unwrap();
        sender.flush();
        sender.write(50..60).unwrap();
        drop(guard);
        assert_eq!(server.wait_for_rows(59).len(), 59);
    }
}

#[test]
fn a_token_source_cannot_wait_for_the_connection_that_waits_for_it() {
    let (server, own, (post, results)) =
        (Receiver::ws(), Arc::new(OnceLock::<SharedSender>::new()), mpsc::channel());
    let theirs = own.clone();
    let builder = patient(&server, "initial_connect_retry=async;").token_source(move || {
        let own = theirs.wait();
        own.write(&Numbered { n: 0 })?;
        post.send(own.wait(own.flush()?, FOR_EVER))?;
        Ok("token".into())
    });
    let sender = own.get_or_init(|| builder.auth_timeout(FOR_EVER).connect_shared().unwrap());
    assert_eq!(results.recv_timeout(PATIENCE).unwrap().unwrap_err().kind(), ErrorKind::Misuse);
    sender.clone().close().unwrap();
    assert_eq!(received(&server), [0]);
}

/// A record whose own code makes a call.
struct Calling<F>(F);

impl<F: Fn()> Fields for Calling<F> {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        self.0();
        row.column("n", 7_i64);
    }
}

#[test]
fn a_record_that_uses_the_sender_which_writes_it_gets_an_error() {
    let (server, runtime) = (Receiver::ws(), runtime());
    let shared = patient(&server, "").connect_shared().unwrap();
    let other = patient(&server, "").connect_shared().unwrap();
    let record = Calling(|| {
        let calls =
            [shared.write(&Numbered { n: 0 }), shared.flush().map(drop), shared.clone().close()];
        assert_eq!(calls.map(|it| it.unwrap_err().kind()), [ErrorKind::Misuse; 3]);
        other.write(&Numbered { n: 1 }).unwrap();
    });
    shared.write(&record.in_table("t")).unwrap();
    [other, shared].into_iter().for_each(|sender| sender.close().unwrap());

    let sender = runtime.block_on(patient(&server, "").connect_async()).unwrap();
    let record = Calling(|| assert!(sender.try_write(Numbered { n: 0 }).is_err()));
    runtime.block_on(sender.write(&record.in_table("t"))).unwrap();
    runtime.block_on(sender.close()).unwrap();
    assert_eq!(received(&server), [1, 7, 7]);
}
