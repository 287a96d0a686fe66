//! What derived code stands on. It may change in any release.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use qwp_protocol::SqlType;
pub use qwp_protocol::{ColumnType, Kind};

use super::declared::Declared;
pub use super::declared::{Declaration, Field, Part, Typed};
use super::{ColumnName, ColumnValue, Fields, RowTime, RowWriter, SymbolValue};
pub use crate::buffer::storage::columns::CachedPosition;
use crate::buffer::storage::columns::Name;

/// A derived record's handle. The name stays apart from the cache, so that it is a constant.
#[derive(Debug)]
pub struct FieldName(pub &'static str, pub &'static CachedPosition);

impl ColumnName for FieldName {
    #[inline(always)]
    fn name(&self) -> Name<'_> {
        Name { text: self.0, cache: Some(self.1) }
    }
}

/// A trait for each role of a field, so that a wrong type gets advice on attributes and not a list
/// of implementations.
macro_rules! roles {
    ($(
        #[$advice:meta]
        $role:ident: $bound:ident => |$value:ident, $row:ident $(, $name:ident)?| $write:expr;
    )*) => {$(
        #[$advice]
        pub trait $role {
            fn write_to(&self, $row: &mut RowWriter<'_> $(, $name: FieldName)?);
        }

        #[diagnostic::do_not_recommend]
        impl<T: $bound + ?Sized> $role for T {
            #[inline(always)]
            fn write_to(&self, $row: &mut RowWriter<'_> $(, $name: FieldName)?) {
                let $value = self;
                $write;
            }
        }
    )*};
}

roles! {
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be written to a column",
        label = "not a `ColumnValue`",
        note = "mark the field `#[qwp(skip)]` or `#[qwp(flatten)]`, or implement `ColumnValue`",
        note = "types from other crates need the qwp-sender feature of that crate's name"
    )]
    ColumnField: ColumnValue => |value, row, name| row.column(name, value);

    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be written as a symbol",
        label = "not a `SymbolValue`",
        note = "a symbol is a string, an enum that derives `Record`, or an `Option` of one"
    )]
    SymbolField: SymbolValue => |value, row, name| row.symbol(name, value);

    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be a row's time",
        label = "not a `RowTime`",
        note = "use `Timestamp` or `SystemTime`, or a type of jiff, time or chrono with its feature"
    )]
    TimeField: RowTime => |value, row| row.at(value);

    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be flattened",
        label = "has no `Fields`",
        note = "only a struct that derives `Record`, a map, or another type with `Fields` can, or an `Option` of one"
    )]
    FlattenedField: Fields => |value, row| value.write_fields(row);

    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be flattened into symbols",
        label = "not a map of symbols",
        note = "use a `HashMap` or `BTreeMap` from strings to strings, or an `Option` of one"
    )]
    SymbolsField: SymbolMap => |value, row| value.write_symbols(row);
}

/// A map whose keys name `SYMBOL` columns.
pub trait SymbolMap {
    fn write_symbols(&self, row: &mut RowWriter<'_>);
}

macro_rules! symbol_maps {
    ($(<$($parameter:ident),*> $map:ty where [$($bounds:tt)*] => |$it:ident, $row:ident| $write:expr;)*) => {$(
        impl<$($parameter),*> SymbolMap for $map where $($bounds)* {
            fn write_symbols(&self, $row: &mut RowWriter<'_>) {
                let $it = self;
                $write
            }
        }
    )*};
}

symbol_maps! {
    <K, V> BTreeMap<K, V> where [K: AsRef<str>, V: SymbolValue] => |map, row| write_symbols(map, row);
    <K, V, S> HashMap<K, V, S> where [K: AsRef<str>, V: SymbolValue] => |map, row| write_symbols(map, row);
    <M> Option<M> where [M: SymbolMap] => |map, row| map.iter().for_each(|it| it.write_symbols(row));
    <M> &M where [M: SymbolMap] => |map, row| M::write_symbols(map, row);
    <M> Arc<M> where [M: SymbolMap] => |map, row| M::write_symbols(map, row);
}

fn write_symbols<'a, K: AsRef<str> + 'a, V: SymbolValue + 'a>(
    map: impl IntoIterator<Item = (&'a K, &'a V)>,
    row: &mut RowWriter<'_>,
) {
    for (name, value) in map {
        row.symbol(name, value);
    }
}

/// The columns of a derived struct, by which the compiler finds a name that flattening repeats.
#[derive(Debug)]
pub struct Layout {
    /// Folded, with the time as `timestamp`.
    pub names: &'static [&'static str],
    pub flattened: &'static [Layout],
}

impl Layout {
    /// Whether the flattened field `index` shares a name with an own field or an earlier one.
    pub const fn repeats_at(&self, index: usize) -> bool {
        let before = Self { names: self.names, flattened: self.flattened.split_at(index).0 };
        before.overlaps(&self.flattened[index])
    }

    const fn overlaps(&self, other: &Self) -> bool {
        match (self.names, self.flattened) {
            ([], []) => false,
            ([], [first, rest @ ..]) => {
                first.overlaps(other) || Self { names: &[], flattened: rest }.overlaps(other)
            }
            (mut names, flattened) => {
                while let [name, rest @ ..] = names {
                    if other.has(name) {
                        return true;
                    }
                    names = rest;
                }
                Self { names, flattened }.overlaps(other)
            }
        }
    }

    const fn has(&self, name: &str) -> bool {
        let (mut names, mut flattened) = (self.names, self.flattened);
        while let [own, rest @ ..] = names {
            if own.eq_ignore_ascii_case(name) {
                return true;
            }
            names = rest;
        }
        while let [inner, rest @ ..] = flattened {
            if inner.has(name) {
                return true;
            }
            flattened = rest;
        }
        false
    }
}

/// Apart from [`Fields`], which a constant would bar from `dyn`.
pub trait Derived {
    const LAYOUT: Layout;
}

macro_rules! wrappers {
    ($($wrapper:ty),*) => {$(
        impl<T: Derived> Derived for $wrapper {
            const LAYOUT: Layout = T::LAYOUT;
        }
    )*};
}

wrappers!(Option<T>, &T, Box<T>, Rc<T>, Arc<T>);

/// `Probe::<T>::LAYOUT` is the inherent constant if `T` is known to be derived, or else that of
/// [`Opaque`]. What the compiler cannot see is refused when the row is written.
#[derive(Debug)]
pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<T: Derived + ?Sized> Probe<T> {
    pub const LAYOUT: Layout = T::LAYOUT;
}

impl<T: Declared + ?Sized> Probe<T> {
    pub const PARTS: &[Part] = T::DECLARATION.parts;
}

impl<T: Typed + ?Sized> Probe<T> {
    pub const TYPE: Option<SqlType> = Some(T::TYPE);
}

pub trait Opaque {
    const LAYOUT: Layout = Layout { names: &[], flattened: &[] };
    const PARTS: &[Part] = &[];
    const TYPE: Option<SqlType> = None;
}

impl<T: ?Sized> Opaque for Probe<T> {}
