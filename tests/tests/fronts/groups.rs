//! Groups on the senders that are shared.

use std::pin::pin;

use qwp_sender::{AsyncSender, Buffer, Error, RowSink, SharedSender};
use qwp_testkit::Scheme;

use crate::*;

#[test]
fn an_open_group_holds_up_no_flush_no_timer_and_no_other_group() -> Result<(), Error> {
    let server = Receiver::ws();
    let sender = SharedSender::connect(server.conf() + "auto_flush_interval=1;")?;
    let (mut first, mut second) = (sender.group(), sender.group());
    first.write(&job(2))?;
    second.write(&job(1))?;
    sender.write(&job(0))?;
    server.wait_for_rows(1);
    second.commit()?;
    sender.wait(sender.flush()?, PATIENCE)?;
    assert_eq!(steps(&server), [0, 1]);
    sender.wait(first.commit()?, PATIENCE)?;
    assert_eq!(steps(&server), [0, 1, 2]);
    Ok(())
}

#[test]
fn groups_of_many_tasks_arrive_in_order_and_cancelled_ones_never() {
    in_memory_and_on_disk(|keys| {
        let server = Receiver::ws();
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
        let conf = server.conf() + keys + "auto_flush_rows=50;";
        let sender = runtime.block_on(AsyncSender::connect(conf)).unwrap();
        let work = |writer, sender: AsyncSender| async move {
            for event in 0..300 {
                let mut group = sender.group();
                for step in 3 * event..3 * event + 3 {
                    group.write(&Job { writer, step }).unwrap();
                    tokio::task::yield_now().await;
                }
                if event % 3 > 0 {
                    group.commit().await.unwrap();
                }
            }
        };
        let tasks = Vec::from_iter((0..8).map(|it| runtime.spawn(work(it, sender.clone()))));
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        runtime.block_on(sender.close()).unwrap();
        let expected = Vec::from_iter((0..900).filter(|step| step / 3 % 3 > 0));
        (0..8).for_each(|writer| assert_eq!(steps_of(writer, &server.rows()), expected));
    });
}

#[test]
fn a_cancelled_commit_or_append_keeps_nothing() {
    let server = withholding();
    run(async {
        let sender = AsyncSender::connect(server.conf() + TINY_QUEUE + EACH_ROW).await.unwrap();
        sender.write_all([job(0), job(1)]).await.unwrap();
        let (mut group, mut buffer) = (sender.group(), Buffer::new());
        group.write_all([job(8), job(9)]).unwrap();
        buffer.write(&job(2)).unwrap();
        assert_waits(pin!(group.commit())).await;
        assert_waits(pin!(sender.append(&buffer))).await;
        server.heal();
        sender.append(&buffer).await.unwrap();
        sender.close().await.unwrap();
    });
    assert_eq!(steps(&server), [0, 1, 2]);
}

#[test]
fn a_group_that_is_open_at_close_is_refused() -> Result<(), Error> {
    let server = Receiver::ws();
    let sender = SharedSender::connect(server.conf())?;
    let mut group = sender.group();
    group.write(&job(0))?;
    sender.clone().close()?;
    assert_eq!(group.commit().unwrap_err().kind(), qwp_sender::ErrorKind::Closed);
    assert_eq!(server.row_count(), 0);
    Ok(())
}

/// A row with four symbol columns, of which an append copies 4,096 at a time.
fn write_tagged(sink: &mut impl RowSink, step: i64) -> Result<(), Error> {
    let row =
        sink.table("jobs").symbol("a", "x").symbol("b", "x").symbol("c", "x").symbol("d", "x");
    row.column("writer", 0_i64).column("step", step).at_now()
}

#[test]
fn a_group_that_is_copied_in_pieces_arrives_whole() {
    in_memory_and_on_disk(|keys| {
        let server = Receiver::builder(Scheme::Ws).max_message_len(100_000).start().unwrap();
        let sender = SharedSender::connect(server.conf() + keys).unwrap();
        let mut group = sender.group();
        (0..12_000).try_for_each(|step| write_tagged(&mut group, step)).unwrap();
        group.commit().unwrap();
        (12_000..13_000).try_for_each(|step| write_tagged(&mut &sender, step)).unwrap();
        sender.close().unwrap();
        assert_eq!(steps(&server), Vec::from_iter(0..13_000));
    });
}

#[test]
fn a_small_group_across_two_pieces_of_a_buffer_arrives_whole() {
    in_memory_and_on_disk(|keys| {
        let mut buffer = Buffer::new();
        (0..4095).try_for_each(|step| write_tagged(&mut buffer, step)).unwrap();
        let mut group = buffer.group();
        (4095..4098).try_for_each(|step| write_tagged(&mut group, step)).unwrap();
        group.commit().unwrap();

        let server = Receiver::ws();
        let sender = SharedSender::connect(server.conf() + keys).unwrap();
        sender.append(&buffer).unwrap();
        sender.close().unwrap();
        assert_eq!(steps(&server), Vec::from_iter(0..4098));
    });
}
