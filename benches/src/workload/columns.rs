//! The same rows, column by column.

use std::collections::HashMap;

use super::typical::{Cpu, Trade};

/// One batch as slices.
pub struct Columns {
    pub table: &'static str,
    pub symbols: Vec<(&'static str, Coded)>,
    pub doubles: Vec<(&'static str, Vec<f64>)>,
    pub longs: Vec<(&'static str, Vec<i64>)>,
    pub micros: Vec<i64>,
}

/// Symbols as indexes into a dictionary of those that the batch uses.
#[derive(Default)]
pub struct Coded {
    pub codes: Vec<i32>,
    pub dictionary: Vec<&'static str>,
    /// The dictionary again in Arrow's layout: where each text starts in `bytes`, then the end.
    pub offsets: Vec<i32>,
    pub bytes: Vec<u8>,
}

impl Coded {
    /// The symbol of each row.
    pub fn texts(&self) -> impl Iterator<Item = &'static str> {
        self.codes.iter().map(|&code| self.dictionary[code as usize])
    }
}

impl FromIterator<&'static str> for Coded {
    fn from_iter<I: IntoIterator<Item = &'static str>>(texts: I) -> Self {
        let (mut coded, mut codes) = (Self { offsets: vec![0], ..Self::default() }, HashMap::new());
        for text in texts {
            coded.codes.push(*codes.entry(text).or_insert_with(|| {
                coded.dictionary.push(text);
                coded.bytes.extend_from_slice(text.as_bytes());
                coded.offsets.push(coded.bytes.len() as i32);
                coded.dictionary.len() as i32 - 1
            }));
        }
        coded
    }
}

/// Each of these fields of `$rows` as a column of that name.
macro_rules! columns {
    ($rows:ident: $($field:ident)*) => {
        vec![$((stringify!($field), $rows.iter().map(|row| row.$field).collect())),*]
    };
}

impl Columns {
    /// A batch of trades.
    pub fn of_trades(rows: &[Trade]) -> Self {
        Self {
            table: "trades",
            symbols: columns!(rows: symbol side),
            doubles: columns!(rows: price amount),
            longs: Vec::new(),
            micros: rows.iter().map(|row| row.time.as_micros()).collect(),
        }
    }

    /// A batch of host metrics.
    pub fn of_cpu(rows: &[Cpu]) -> Self {
        Self {
            table: "cpu",
            symbols: columns!(rows: hostname region datacenter rack os arch team service
                service_version service_environment),
            doubles: Vec::new(),
            longs: columns!(rows: usage_user usage_system usage_idle usage_nice usage_iowait
                usage_irq usage_softirq usage_steal usage_guest usage_guest_nice),
            micros: rows.iter().map(|row| row.time.as_micros()).collect(),
        }
    }
}
