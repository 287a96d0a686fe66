//! The session and the WebSocket protocol against a model server, on a virtual clock.
//!
//! A seed fixes a [`Plan`] and all that happens under it. The [`Model`] follows each row on its
//! own, and every step must agree with it. `QWP_SEED=n` runs one seed.

mod model;
mod plan;
mod server;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use model::Model;
use plan::{Plan, Theme};
use world::World;

const SEEDS_PER_THEME: u64 = 2000;

/// Runs every seed of a theme, and returns in how many of them `is_notable` held at the end.
fn simulate(theme: Theme, is_notable: impl Fn(&Model) -> bool) -> u64 {
    let chosen = std::env::var("QWP_SEED").ok().map(|seed| seed.parse().expect("QWP_SEED"));
    let mut notable = 0;
    for seed in chosen.map_or(0..SEEDS_PER_THEME, |seed| seed..seed + 1) {
        let run = || is_notable(&World::new(Plan::draw(theme, seed)).run().borrow());
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(it_is) => notable += u64::from(it_is),
            Err(_) => panic!("{theme:?} failed with QWP_SEED={seed}"),
        }
    }
    if chosen.is_some() { SEEDS_PER_THEME } else { notable }
}

#[test]
fn a_fault_of_the_whole_server_sets_nothing_aside() {
    assert!(simulate(Theme::Outage, |model| model.has_stalled) > 500);
}

#[test]
fn a_few_bad_rows_cost_only_themselves() {
    assert!(simulate(Theme::FewBadRows, |model| model.dead > 0) > 1500);
}

#[test]
fn a_bad_table_costs_no_other() {
    assert!(simulate(Theme::BadTable, |model| model.untried > 0) > 500);
}

#[test]
fn a_frame_full_of_bad_rows_takes_at_most_32_reconnects() {
    let reaches_the_limit = |model: &Model| model.refusals.values().any(|&count| count == 32);
    assert!(simulate(Theme::ManyBadRows, reaches_the_limit) > 50);
}

#[test]
fn every_row_is_accounted_for_whatever_happens() {
    assert!(simulate(Theme::Anything, |model| model.discarded > 0) > 200);
}

#[test]
fn an_aborted_transaction_is_discarded_and_costs_no_other() {
    assert!(simulate(Theme::Aborts, |model| model.discarded > 0 && model.acked > 0) > 500);
}
