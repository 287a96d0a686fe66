//! The whole sender, through its public API, against a plain model.
//!
//! A seed draws a [`Plan`]. [`run`] plays it with a real sender and a [`server`], and notes in a
//! [`history`] what each call said. [`promises`] and [`bad_rows`] then compare that with what
//! arrived.
//!
//! To cover a new call, add a [`plan::Step`], draw it, play it in [`writer`], [`groups`] or
//! [`receipts`], and check what it promises.

mod bad_rows;
mod front;
mod groups;
mod history;
mod plan;
mod promises;
mod receipts;
mod row;
mod run;
mod server;
mod writer;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{env, thread};

use plan::{Ending, Front, Plan};
use qwp_testkit::Scheme;
use qwp_tests::PATIENCE;

/// The seeds to run, unless `QWP_SEEDS` gives one, or a range such as `0..10000`.
const SEEDS: Range<u64> = 0..300;
const DIRTY_SEEDS: Range<u64> = 0..60;
/// Plans spend much of their time waiting, so several run at once.
const THREADS: usize = 4;
const MAX_FAILURES: usize = 10;

#[test]
fn drawn_plans_keep_the_promises() {
    play_seeds(SEEDS, Plan::draw);
}

#[test]
fn dirty_plans_keep_the_promises() {
    play_seeds(DIRTY_SEEDS, Plan::draw_dirty);
}

fn play_seeds(default: Range<u64>, draw: fn(u64) -> Plan) {
    let seeds = env::var("QWP_SEEDS").map_or(default, |text| {
        let number = |text: &str| text.parse().expect("QWP_SEEDS is neither N nor N..M");
        match text.split_once("..") {
            Some((start, end)) => number(start)..number(end),
            None => number(&text)..number(&text) + 1,
        }
    });
    play_all(seeds.map(|seed| (format!("QWP_SEEDS={seed}"), draw(seed))), THREADS);
}

#[test]
fn close_and_drop_outwait_a_server_that_is_slow_but_moving() {
    let plans = Front::ALL.into_iter().flat_map(|front| {
        [Ending::Close, Ending::Drop]
            .map(|ending| (format!("{front:?} {ending:?}"), Plan::with_backlog(front, ending)))
    });
    play_all(plans, 2 * Front::ALL.len());
}

#[test]
fn large_plans_keep_the_promises() {
    let plans = [
        Plan::large(Front::Single, Scheme::Ws, false, false),
        Plan::large(Front::Shared, Scheme::Ws, true, false),
        Plan::large(Front::Async, Scheme::Ws, false, true),
        Plan::large(Front::Async, Scheme::Http, true, false),
    ];
    let named = plans.into_iter().enumerate().map(|(index, plan)| (format!("large {index}"), plan));
    play_all(named, 2);
}

/// Plays the plans, and names each that fails.
fn play_all(plans: impl Iterator<Item = (String, Plan)> + Send, threads: usize) {
    let (plans, failures) = (Mutex::new(plans), Mutex::new(Vec::new()));
    let next =
        || plans.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < MAX_FAILURES);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some((name, plan)) = next() {
                    if let Err(why) = play(&name, plan.clone()) {
                        failures.lock().unwrap().push(format!("{name} {why}: {plan:?}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// Plays a plan on a thread of its own, so that one that hangs is a failure too.
fn play(name: &str, plan: Plan) -> Result<(), &'static str> {
    let (passed, outcome) = mpsc::channel();
    let job = move || {
        let history = run::run(&plan);
        promises::check(&plan, &history);
        bad_rows::check(&plan, &history);
        _ = passed.send(());
    };
    thread::Builder::new().name(name.into()).spawn(job).unwrap();
    outcome.recv_timeout(2 * PATIENCE).map_err(|error| match error {
        RecvTimeoutError::Timeout => "never ended",
        RecvTimeoutError::Disconnected => "failed",
    })
}
