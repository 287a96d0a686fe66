//! Checks the open row against what is known of its table.
//!
//! This only refuses. What it lets through is judged again, and converted, before it leaves.

use qwp_protocol::{ColumnType, Symbols, Value, varint};

use super::BufferSet;
use crate::error::Error;
use crate::schema::{Fit, missing_key};

impl BufferSet {
    /// Tells the current table's columns what the catalog says of them, if that may be news. Fails
    /// if the table is not as it was declared.
    pub(in crate::buffer) fn learn_table(&mut self) -> Result<(), Error> {
        let (catalog, table) = (&self.limits.catalog, &mut self.tables.current);
        let version = catalog.version();
        if table.columns().learnt_at() != Some(version) {
            let name = table.label().as_str();
            let (shape, declared) = (catalog.shape(name)?, catalog.declared(name));
            let declared = declared.map(|declared| &**declared);
            table.edit(|_, columns| columns.learn(shape.as_deref(), declared, version));
        }
        Ok(())
    }

    /// The error for a row that lacks the current table's key at `index`.
    #[cold]
    pub(in crate::buffer) fn missing_key(&self, index: usize) -> Error {
        let declared = self.limits.catalog.declared(self.tables.current.label().as_str());
        missing_key(declared.and_then(|table| table.keys().nth(index)).unwrap_or_default())
    }

    /// Fails if the open row lacks a key, or a value does not fit its column. The table must be
    /// learnt.
    pub(in crate::buffer) fn check_fit(&mut self, has_time: bool) -> Result<(), Error> {
        let columns = self.tables.current.columns();
        if let Some(index) = columns.key_left_out(has_time) {
            return Err(self.missing_key(index));
        }
        if columns.learnt_at() == Some(columns.fits_at) {
            return Ok(());
        }
        for (position, column) in columns.list.iter().enumerate() {
            let kind = self.draft.rescaled_kind(position).unwrap_or(column.kind);
            if column.target.fit(kind) != Fit::InDoubt {
                continue;
            }
            let admit = |value: Value<'_>| column.target.admit(value, has_time).map(drop);
            if let Some(Err(misfit)) = self.with_open_value(position, admit)
                && self.is_sure_of(column.label.as_str())
            {
                return Err(misfit.error(column.label.as_str()));
            }
        }
        // A column may yet take the kind of this row's value.
        if self.draft.rescales.is_empty() {
            self.tables.current.edit(|_, columns| columns.settle_fit());
        }
        Ok(())
    }

    /// Lets `look` see the open row's value in the column at `position`, if it has one.
    pub(in crate::buffer) fn with_open_value<T>(
        &self,
        position: usize,
        look: impl FnOnce(Value<'_>) -> T,
    ) -> Option<T> {
        let columns = self.tables.current.columns();
        let column = &columns.list[position];
        let bytes = column.last_value(columns.rows)?;
        if column.kind.ty != ColumnType::Symbol {
            let kind = self.draft.rescaled_kind(position).unwrap_or(column.kind);
            return Some(look(Value::read(kind, bytes)));
        }
        if let Some((_, text)) = self.draft.new_symbols().find(|&(at, _)| at == position) {
            return Some(look(Value::Symbol(text.into())));
        }
        let dictionary = self.symbols.epoch.read();
        Some(look(Value::Symbol(dictionary.text(varint::iter(bytes).next()?)?.into())))
    }

    pub(in crate::buffer) fn is_sure_of(&self, column: &str) -> bool {
        self.limits.catalog.is_sure_of(self.tables.current.label().as_str(), column)
    }
}
