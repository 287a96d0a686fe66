//! The session, with the WebSocket protocol or the HTTP link, against a model server, on a virtual clock.
//!
//! A seed fixes a [`Plan`] and all that happens under it. The [`Model`] follows each row on its
//! own, and every step must agree with it. `QWP_SEED=n` runs one seed, and `QWP_SEEDS=n` that many
//! of each theme.

mod http;
mod model;
mod plan;
mod server;
mod websocket;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use model::Model;
use plan::{Plan, Theme};
use world::World;

/// Runs a theme with `seeds` seeds, and returns in what percentage `is_notable` held at the end.
fn simulate(theme: Theme, seeds: u64, is_notable: impl Fn(&Model) -> bool) -> u64 {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let (chosen, seeds) = (number("QWP_SEED"), number("QWP_SEEDS").unwrap_or(seeds));
    let mut notable = 0;
    for seed in chosen.map_or(0..seeds, |seed| seed..seed + 1) {
        let run = || is_notable(&World::new(Plan::draw(theme, seed)).run().borrow());
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(it_is) => notable += u64::from(it_is),
            Err(_) => panic!("{theme:?} failed with QWP_SEED={seed}"),
        }
    }
    if chosen.is_some() { 100 } else { 100 * notable / seeds }
}

#[test]
fn a_failure_that_names_no_row_sets_none_aside_that_shared_its_request() {
    for (theme, seed) in
        [(Theme::FewBadRows, 19395), (Theme::BadTable, 32131), (Theme::ManyBadRows, 760)]
    {
        World::new(Plan::draw(theme, seed)).run();
    }
}

#[test]
fn only_the_first_of_many_rows_that_cause_an_http_500_spends_its_retries() {
    let model = World::new(Plan::draw(Theme::ManyBadRows, 30816)).run();
    let Model { dead, refusals, .. } = *model.borrow();
    assert!(dead > 1000 && (refusals as u64) < 3 * dead, "{refusals} refusals for {dead} rows");
}

#[test]
fn a_fault_of_the_whole_server_sets_nothing_aside() {
    assert!(simulate(Theme::Outage, 2000, |model| model.has_stalled) > 25);
}

#[test]
fn a_few_bad_rows_cost_only_themselves() {
    assert!(simulate(Theme::FewBadRows, 2000, |model| model.dead > 0) > 75);
}

#[test]
fn a_bad_table_costs_no_other() {
    assert!(simulate(Theme::BadTable, 300, |model| model.dead > 64) > 2);
}

#[test]
fn bad_rows_cost_only_themselves_at_any_share() {
    let takes_one_refusal_each = |model: &Model| {
        let bad = model.rows.iter().filter(|row| row.is_bad).count();
        bad >= 20 && model.refusals <= bad + bad / 2
    };
    assert!(simulate(Theme::ManyBadRows, 200, takes_one_refusal_each) > 12);
}

#[test]
fn every_row_is_accounted_for_whatever_happens() {
    assert!(simulate(Theme::Anything, 2000, |model| model.discarded > 0) > 10);
}

#[test]
fn an_aborted_transaction_is_discarded_and_costs_no_other() {
    assert!(simulate(Theme::Aborts, 2000, |model| model.discarded > 0 && model.acked > 0) > 25);
}

#[test]
fn bundles_meet_every_kind_of_failure() {
    let has_untied_one = |model: &Model| model.bundles > 0 && model.refusals > 0;
    for theme in [Theme::Outage, Theme::FewBadRows, Theme::Anything] {
        let share = simulate(theme, 300, has_untied_one);
        assert!(share > 3, "{share}% under {theme:?}");
    }
}
