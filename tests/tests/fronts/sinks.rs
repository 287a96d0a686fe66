//! Code that is written once for every sender, buffer and group, and what it may give them.

use std::collections::{BTreeMap, HashMap};

use qwp_sender::{
    AsyncSender, Batch, Buffer, Error, Fields, Record, RowSink, Sender, SharedSender, Timestamp,
    Value,
};

use crate::*;

#[derive(Record)]
#[qwp(table = "t")]
struct Count {
    n: u64,
}

/// Writes four rows, and has the fifth refused.
fn report(mut sink: impl RowSink) -> Error {
    sink.table("t").symbol("s", "a").column("n", 0_i64).at_now().unwrap();
    sink.table("t").column("n", 9_i64).cancel();
    sink.write_batch(&Batch::new("t").column("n", &[1_i64])).unwrap();
    sink.write_all([2, 3, u64::MAX, 4].map(|n| Count { n })).unwrap_err()
}

#[tokio::test]
async fn one_function_serves_them_all_and_hears_how_many_records_were_kept() {
    let server = Receiver::ws();
    let (mut single, mut buffer) = (Sender::connect(server.conf()).unwrap(), Buffer::new());
    let shared = SharedSender::connect(server.conf()).unwrap();
    let tasks = AsyncSender::connect(server.conf()).await.unwrap();

    let mut errors =
        vec![report(&mut single), report(&shared), report(shared.clone()), report(&mut buffer)];
    let (mut group, mut staged) = (single.group(), tasks.group());
    errors.extend([report(&mut group), report(&mut staged)]);
    group.commit().and(staged.commit().await).unwrap();
    single.append(&buffer).unwrap();
    let records = || [2, 3, u64::MAX].map(|n| Count { n });
    errors.extend(
        [single.write_all(records()), tasks.write_all(records()).await].map(Result::unwrap_err),
    );

    assert!(errors.iter().all(|error| error.kept() == Some(2)), "{errors:?}");
    single.close().and(shared.close()).and(tasks.close().await).unwrap();
    assert_eq!(server.row_count(), 6 * 4 + 2 * 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spawned_task_can_write_records_that_a_closure_borrows() {
    let server = Receiver::ws();
    let sender = AsyncSender::connect(server.conf()).await.unwrap();
    let task = tokio::spawn(async move {
        let counts = Vec::from_iter((0..3).map(|n| Count { n }));
        sender.write_all(counts.iter().map(|count| count.in_table("u"))).await?;
        sender.write_all(counts.iter().filter(|count| count.n > 0)).await?;
        sender.close().await
    });
    task.await.unwrap().unwrap();
    assert_eq!(server.row_count(), 5);
}

#[test]
fn a_map_gives_columns_or_symbols_and_a_decoded_row_is_a_record() {
    #[derive(Record)]
    #[qwp(table = "t")]
    struct Sample<'a> {
        #[qwp(flatten, symbol)]
        tags: &'a HashMap<String, String>,
        #[qwp(flatten)]
        values: Option<BTreeMap<&'a str, Option<f64>>>,
        #[qwp(at)]
        time: Timestamp,
    }
    let (tags, time) = (&[("env".into(), "prod".into())].into(), Timestamp::from_nanos(1));
    let (mut buffer, mut copy) = (Buffer::new(), Buffer::new());
    buffer
        .write(&Sample { tags, values: Some([("load", Some(0.5)), ("idle", None)].into()), time })
        .unwrap();
    let error =
        buffer.write(&Sample { tags, values: Some([("ENV", None)].into()), time }).unwrap_err();
    assert!(error.to_string().contains("given twice"), "{error}");

    let rows = buffer.rows();
    assert_eq!(
        rows[0].cells,
        [("env".into(), Value::Symbol("prod".into())), ("load".into(), Value::F64(0.5))]
    );
    copy.write_all(&rows).unwrap();
    assert_eq!((copy.rows(), rows[0].at), (rows, Some(time)));
}

#[test]
fn a_chain_of_errors_tells_each_cause_once() {
    let server = Receiver::ws();
    server.down();
    let error = Sender::connect(server.conf()).unwrap_err();
    let cause = error.get_ref().unwrap().downcast_ref::<std::io::Error>().unwrap().to_string();
    assert_eq!(format!("{:#}", anyhow::Error::from(error)).matches(&cause).count(), 1);

    let source = || Err(anyhow::anyhow!("sealed").context("no vault").into());
    let builder = qwp_sender::Builder::from_conf(&server.conf()).unwrap().token_source(source);
    let chain = format!("{:#}", anyhow::Error::from(builder.connect().unwrap_err()));
    assert!(chain.ends_with("the token source failed: no vault: sealed"), "{chain}");
}
