//! What the session knows of one table.

use std::sync::Arc;
use std::time::{Duration, Instant};

use qwp_protocol::ColumnType::*;
use qwp_protocol::{Block, Kind, SqlType, varint};

use super::proof::Proof;
use crate::config::SchemaMode;
use crate::error::Error;
use crate::schema::{Catalog, Shape, Target};

#[derive(Debug)]
pub(super) struct Table {
    /// As its first rows spelt it.
    pub name: String,
    pub used_at: Instant,
    pub is_declared: bool,
    /// Whether its rows wait for a look-up however long that takes.
    pub is_strict: bool,
    /// For a declared table, what its last look-up has come to.
    pub standing: Option<Result<(), Error>>,
    /// Its shape, and when the server last gave that.
    reading: Option<(Arc<Shape>, Instant)>,
    /// The columns that rows are about to create, or just have. A look-up shows a column only once
    /// the server has applied it.
    created: Vec<(String, Target, Instant)>,
    /// The list of columns of the last block that needed nothing, in wire form.
    clean_columns: Vec<u8>,
    pub proofs: Vec<Proof>,
    pub is_asked: bool,
    /// Whether its rows wait for the answer.
    pub is_awaited: bool,
    /// When the server last refused to tell of it.
    pub refused_at: Option<Instant>,
}

impl Table {
    pub fn new(name: &str, catalog: &Catalog, mode: SchemaMode, now: Instant) -> Self {
        let declared = catalog.declared(name);
        Self {
            name: name.to_owned(),
            used_at: now,
            is_declared: declared.is_some(),
            is_strict: declared.is_some() || mode == SchemaMode::Strict,
            standing: None,
            reading: None,
            created: Vec::new(),
            clean_columns: Vec::new(),
            proofs: declared.into_iter().flat_map(|table| Proof::of_keys(table)).collect(),
            is_asked: false,
            is_awaited: false,
            refused_at: None,
        }
    }

    pub fn shape(&self) -> Option<&Arc<Shape>> {
        self.reading.as_ref().map(|(shape, _)| shape)
    }

    /// How long before `time` it was read, if it ever was.
    pub fn age(&self, time: Instant) -> Option<Duration> {
        self.reading.as_ref().map(|&(_, read_at)| time.saturating_duration_since(read_at))
    }

    /// Takes the answer to a look-up.
    pub fn read(&mut self, mut shape: Shape, catalog: &Catalog, now: Instant) {
        self.created
            .retain(|(name, _, at)| shape.column(name).is_none() && now < *at + Catalog::FRESH_FOR);
        self.created.iter().for_each(|(name, target, _)| shape.add(name, *target));
        self.proofs.retain(|proof| !proof.is_of_wrong_table());
        self.standing = Some(Ok(()));
        self.set(shape, now, catalog);
    }

    /// Takes the news that it cannot be given its declared shape, and so takes no rows.
    pub fn read_wrong(&mut self, cause: Error, catalog: &Catalog, now: Instant) {
        self.proofs.retain(|proof| !proof.is_of_wrong_table());
        self.proofs.insert(0, Proof::of_wrong_table(&cause));
        self.reading = Some((Arc::default(), now));
        self.standing = Some(Err(cause.clone()));
        catalog.set(&self.name, Err(cause), now);
    }

    pub fn is_wrong(&self) -> bool {
        self.proofs.first().is_some_and(Proof::is_of_wrong_table)
    }

    /// Adds the columns that the server will create for `block`, so that later values are judged
    /// against those.
    pub fn create_columns(
        &mut self,
        block: &Block<'_>,
        is_http: bool,
        catalog: &Catalog,
        now: Instant,
    ) {
        let Some((shape, read_at)) = &self.reading else { return };
        if !self.lacks_a_column_of(block) {
            return;
        }
        let mut shape = Shape::clone(shape);
        for column in &block.columns {
            if shape.column(column.name).is_none() {
                let kind = if is_http { created_by_ilp(column.kind) } else { Some(column.kind) };
                let target = kind.map_or(Target::Unknown, |kind| Target::Column(SqlType::of(kind)));
                shape.add(column.name, target);
                self.created.push((column.name.to_owned(), target, now));
            }
        }
        self.set(shape, *read_at, catalog);
    }

    pub fn lacks_a_column_of(&self, block: &Block<'_>) -> bool {
        let lacks_one = |shape: &Arc<Shape>| {
            block.columns.iter().any(|column| shape.column(column.name).is_none())
        };
        self.shape().is_some_and(lacks_one)
    }

    pub fn forget(&mut self, catalog: &Catalog) {
        self.reading = None;
        self.created.clear();
        self.clean_columns.clear();
        catalog.forget(&self.name);
    }

    /// Whether a block with this [outline](crate::frame::Frame::outlines) is sure to need nothing.
    pub fn is_clean(&self, outline: &[u8]) -> bool {
        self.proofs.is_empty()
            && !self.clean_columns.is_empty()
            && outline.starts_with(&self.clean_columns)
    }

    /// Notes that any values of the types in `block` fit as they are.
    pub fn note_clean(&mut self, block: &Block<'_>) {
        self.clean_columns.clear();
        // A scale, a precision or a rank is not part of the list.
        let has_parameter = |kind: Kind| kind.param > 0 || kind.ty.precision().is_some();
        if block.columns.iter().any(|column| has_parameter(column.kind)) {
            return;
        }
        varint::write(&mut self.clean_columns, block.columns.len());
        for column in &block.columns {
            varint::write_str(&mut self.clean_columns, column.name);
            self.clean_columns.push(column.kind.ty as u8);
        }
    }

    fn set(&mut self, shape: Shape, read_at: Instant, catalog: &Catalog) {
        let shape = Arc::new(shape);
        catalog.set(&self.name, Ok(shape.clone()), read_at);
        self.reading = Some((shape, read_at));
        self.clean_columns.clear();
    }
}

/// The kind of column that a line creates for a value of `kind`. `None` if it creates none, or one
/// for text, which takes every value unchanged.
fn created_by_ilp(kind: Kind) -> Option<Kind> {
    match kind.ty {
        Byte | Short | Int => Some(Kind::of(Long)),
        Float => Some(Kind::of(Double)),
        Date => Some(Kind::of(Timestamp)),
        Char | Uuid | Ipv4 | GeoHash | Binary | Decimal64 | Decimal128 | Decimal256 => None,
        _ => Some(kind),
    }
}
