//! No failure lets a row overtake another of its table, and a bad one that looks like the server's
//! fault costs only itself, its group or its transaction.

use qwp_sender::State;

use super::*;

/// One whose rows have spent their retries after four tries.
fn impatient(server: &Receiver) -> Builder {
    let is_http = server.conf().starts_with("http");
    let keys = if is_http {
        "retry_timeout=1;retry_max_backoff_millis=10;"
    } else {
        "poison_min_escalation_window_millis=0;"
    };
    quick(&(server.conf() + keys)).auto_flush_rows(10)
}

#[test]
fn rows_keep_their_order_through_a_time_in_which_every_write_fails() {
    for scheme in [Scheme::Ws, Scheme::Http] {
        // The server recovers after a different number of tries each time.
        for failures in 6..16 {
            let server = Receiver::builder(scheme).start().unwrap();
            server.always(any_row(), refuse(Status::WRITE_ERROR));
            let (mut sender, letters) = with_letters(impatient(&server));
            write(&mut sender, "t", 0..100);
            qwp_tests::eventually(|| sender.stats().failures.transient >= failures);
            assert_eq!(sender.stats().state, State::Stalled);
            server.heal();
            qwp_tests::eventually(|| sender.stats().rows_queued == 0);
            assert_received(&server, 0..100);
            assert_eq!(dead_numbers(&letters), [0; 0]);
        }
    }
}

#[test]
fn the_bad_row_is_found_wherever_it_lies_and_however_the_server_fails_on_it() {
    let on_ws = [refuse(Status::WRITE_ERROR), Fault::Close(1011), Fault::Reply(vec![0])];
    let cases = on_ws.map(|fault| (Scheme::Ws, fault));
    for (scheme, fault) in cases.into_iter().chain([(Scheme::Http, refuse(Status::INTERNAL_ERROR))])
    {
        for (bad, is_transaction) in [(0, false), (17, false), (0, true), (29, true)] {
            let server = Receiver::builder(scheme).start().unwrap();
            server.always(at_row(bad), fault.clone());
            let (mut sender, letters) =
                with_letters(impatient(&server).transaction(is_transaction));
            for numbers in [0..30, 30..40] {
                write(&mut sender, "t", numbers);
                sender.flush().unwrap();
            }
            qwp_tests::eventually(|| sender.stats().rows_queued == 0);
            let dead = if is_transaction { 0..30 } else { bad..bad + 1 };
            assert_received(&server, (0..40).filter(|n| !dead.contains(n)));
            assert_eq!(dead_numbers(&letters), Vec::from_iter(dead), "{scheme:?} {fault:?}");
        }
    }
}
