//! Events of several rows: an order and its three fills.

use qwp_sender::{Error, Row, Sender};

use super::pool::{Fluent, POOL};
use super::typical::{Trade, trades};

/// Four trades, of which the first goes to one table and the others to a second.
pub struct Event {
    pub order: Trade,
    pub fills: [Trade; 3],
    pub ending: Ending,
}

/// What becomes of an event's rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// They are written one by one.
    Ungrouped,
    /// They are a group, which is committed.
    Committed,
    /// They are a group, which is rolled back.
    RolledBack,
}

impl Event {
    /// The rows of each event.
    pub const ROWS: usize = 4;
}

/// Events that take turns at `endings`.
pub fn events(endings: &[Ending]) -> &'static [Event] {
    let event = |(&[order, fills @ ..], &ending): (&[Trade; 4], _)| Event { order, fills, ending };
    let rows = trades(2 * POOL).as_chunks::<{ Event::ROWS }>().0;
    rows.iter().zip(endings.iter().cycle()).map(event).collect::<Vec<_>>().leak()
}

impl Fluent for Event {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        if self.ending == Ending::Ungrouped {
            fill(sender.table("orders"), &self.order)?;
            return self.fills.iter().try_for_each(|trade| fill(sender.table("fills"), trade));
        }
        let mut group = sender.group();
        fill(group.table("orders"), &self.order)?;
        self.fills.iter().try_for_each(|trade| fill(group.table("fills"), trade))?;
        if self.ending == Ending::Committed {
            group.commit()?;
        }
        Ok(())
    }
}

#[inline(always)]
fn fill(row: Row<'_>, trade: &Trade) -> Result<(), Error> {
    row.symbol("symbol", trade.symbol)
        .symbol("side", trade.side)
        .column("price", trade.price)
        .column("amount", trade.amount)
        .at(trade.time)
}
