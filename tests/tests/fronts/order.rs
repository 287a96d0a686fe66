//! If one write returned before another began, its row comes first. All settings are the defaults.

use std::sync::{Arc, Mutex};
use std::thread;

use qwp_sender::{AsyncSender, SharedSender};
use tokio::task::JoinSet;

use crate::*;

#[test]
fn a_thread_that_is_spawned_and_joined_writes_between_its_parents_rows() {
    let server = Receiver::ws();
    let sender = SharedSender::connect(server.conf()).unwrap();
    sender.write(&job(0)).unwrap();
    thread::scope(|scope| _ = scope.spawn(|| sender.write(&job(1)).unwrap()));
    sender.write(&job(2)).unwrap();
    sender.close().unwrap();
    assert_eq!(steps(&server), [0, 1, 2]);
}

#[test]
fn threads_write_in_the_order_of_the_programs_own_mutex() {
    let server = Receiver::ws();
    let (sender, steps_left) = (SharedSender::connect(server.conf()).unwrap(), Mutex::new(0..));
    let work = || {
        for _ in 0..2500 {
            let mut turn = steps_left.lock().unwrap();
            sender.write(&job(turn.next().unwrap())).unwrap();
            drop(turn);
            thread::yield_now();
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    sender.close().unwrap();
    assert_eq!(steps(&server), Vec::from_iter(0..10_000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_write_in_the_order_of_the_programs_own_mutex() {
    let server = Receiver::ws();
    let sender = AsyncSender::connect(server.conf()).await.unwrap();
    let steps_left = Arc::new(tokio::sync::Mutex::new(0..));
    let work = |_| {
        let (sender, steps_left) = (sender.clone(), steps_left.clone());
        async move {
            for _ in 0..200 {
                let mut turn = steps_left.lock().await;
                sender.write(&job(turn.next().unwrap())).await.unwrap();
            }
        }
    };
    JoinSet::from_iter((0..50).map(work)).join_all().await;
    sender.close().await.unwrap();
    assert_eq!(steps(&server), Vec::from_iter(0..10_000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_task_that_moves_between_workers_keeps_its_order_on_a_shared_sender() {
    let server = Receiver::ws();
    let sender = SharedSender::connect(server.conf()).unwrap();
    let task = tokio::spawn(async move {
        for step in 0..2000 {
            sender.write(&job(step)).unwrap();
            tokio::task::spawn_blocking(|| ()).await.unwrap();
        }
        sender.close().unwrap();
    });
    task.await.unwrap();
    assert_eq!(steps(&server), Vec::from_iter(0..2000));
}
