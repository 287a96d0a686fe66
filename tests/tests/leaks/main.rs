//! Counts the threads and descriptors of the whole process, so it is the only test in it.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use qwp_sender::Builder;
use qwp_testkit::{Fault, Receiver, When};

fn threads_and_descriptors() -> [usize; 2] {
    ["/proc/self/task", "/proc/self/fd"].map(|dir| std::fs::read_dir(dir).unwrap().count())
}

#[test]
fn ten_thousand_senders_leave_no_thread_or_descriptor() {
    let (ws, udp, down, denying) =
        (Receiver::ws(), Receiver::udp(), Receiver::ws(), Receiver::ws());
    down.down();
    denying.always(When::connect(), Fault::Status(401));
    let builder = |conf: String| Builder::from_conf(&conf).unwrap();
    let in_vain = "initial_connect_retry=async;close_flush_timeout_millis=0;";
    let kinds = [
        (builder(ws.conf()), true),
        (builder(ws.conf()).on_event(drop).token_source(|| Ok("token".into())), true),
        (builder(udp.conf()), true),
        (builder(down.conf() + in_vain), true),
        (builder(denying.conf()).on_event(drop), false),
    ];

    let make_and_drop = |count| {
        for (builder, connects) in kinds.iter().cycle().take(count) {
            let sender = builder.connect();
            assert_eq!(sender.is_ok(), *connects, "{sender:?}");
            if let Ok(mut sender) = sender {
                sender.table("t").column("n", 1).at_now().unwrap();
            }
        }
    };
    // The receivers have started all their lasting threads once a row is in.
    make_and_drop(kinds.len());
    udp.wait_for_rows(1);

    let before = threads_and_descriptors();
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| make_and_drop(500));
        }
    });

    // A thread is listed for a moment after its last act, and no event marks its end.
    let started = Instant::now();
    while threads_and_descriptors().iter().zip(before).any(|(&now, before)| now > before) {
        let now = threads_and_descriptors();
        assert!(started.elapsed() < Duration::from_secs(30), "{before:?} became {now:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
