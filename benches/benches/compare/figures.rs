//! The medians of one run or of many. A file keeps them from one run to the next, since a process
//! is fast or slow as a whole, by where its memory and its threads happen to lie.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The values of each of a case's measures: one for each round, or one for each run.
#[derive(Default, Serialize, Deserialize)]
pub struct Measures(BTreeMap<String, Vec<f64>>);

/// By case, the medians of each run.
pub type Figures = BTreeMap<String, Measures>;

impl Measures {
    pub fn add(&mut self, measure: &str, value: Option<f64>) {
        self.0.entry(measure.into()).or_default().extend(value);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn median(&self, measure: &str) -> Option<f64> {
        self.quantile(measure, 0.5)
    }

    pub fn quantile(&self, measure: &str, share: f64) -> Option<f64> {
        quantile(self.0.get(measure)?.iter().copied(), share)
    }
}

/// Those of earlier runs, if there were any.
pub fn load(path: &Path) -> Result<Figures> {
    Ok(if path.exists() { serde_json::from_slice(&std::fs::read(path)?)? } else { Figures::new() })
}

pub fn save(path: &Path, figures: &Figures) -> Result<()> {
    Ok(std::fs::write(path, serde_json::to_vec(figures)?)?)
}

pub fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let rank = ((values.len() as f64 * share).ceil() as usize).saturating_sub(1);
    (rank < values.len()).then(|| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
}
