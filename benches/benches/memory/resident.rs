//! The memory that this process holds.

use anyhow::{Context, Result};

/// `VmRSS` is what is resident now, and `VmHWM` the most that has been.
pub fn memory_mib(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("no /proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kib = line.and_then(|line| line.split_whitespace().nth(1)).context("no memory figure")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}
