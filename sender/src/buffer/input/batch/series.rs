//! A batch's column once it is read: checked, measured, and with its nulls set apart. Appending it
//! to a table buffer runs none of the caller's code and cannot fail.

use std::borrow::Cow;
use std::ops::Range;

use qwp_protocol::{Column, ColumnType, Kind, Timestamp, Value, varint};

use super::in_row;
use crate::buffer::storage::draft::invalid;
use crate::buffer::symbols::texts::{EpochTexts, Texts, symbol_size};
use crate::error::Error;

/// A *row* counts the nulls, and an *index* counts only the values.
pub(crate) struct Series<'a> {
    pub name: Cow<'a, str>,
    /// Its name before any `rename`. That of a struct's field is its path, as in `geo.lat`.
    pub(super) given_name: Cow<'a, str>,
    /// Why it could not be read. It then has no rows.
    pub(super) error: Option<Error>,
    pub rows: usize,
    pub content: Content<'a>,
    /// Its share of [`Pending::bytes`](crate::Pending::bytes).
    pub bytes: usize,
    /// No one value has a larger share.
    pub largest: usize,
    /// Each kind, and the row from which it holds. They differ only in unit or scale.
    pub(super) kinds: Vec<(usize, Kind)>,
    gaps: Vec<Gap>,
}

/// The values of the rows that are not null.
pub(crate) enum Content<'a> {
    /// In wire form, end to end. `ends` is empty if their width is fixed.
    Wire { bytes: Cow<'a, [u8]>, ends: Vec<usize> },
    /// Symbols, end to end.
    Spelt { text: String, ends: Vec<usize> },
    /// Symbols, all of which the dictionary has.
    Coded { dictionary: Box<dyn Texts + 'a>, codes: Vec<u32> },
}

/// A run of nulls.
struct Gap {
    rows: Range<usize>,
    values_before: usize,
}

/// Says which rows have a value. Without a bitmap, all do.
#[derive(Clone, Copy)]
pub(super) struct Validity<'a> {
    pub bitmap: Option<&'a [u8]>,
    /// The first row's bit.
    pub offset: usize,
}

impl Validity<'_> {
    #[inline(always)]
    pub fn has(self, row: usize) -> bool {
        let bit = self.offset + row;
        self.bitmap.is_none_or(|bitmap| bitmap[bit / 8] >> (bit % 8) & 1 == 1)
    }
}

impl<'a> Series<'a> {
    /// From values of a fixed width that are in wire form, one for each row.
    pub(super) fn fixed(name: &'a str, kind: Kind, all: &'a [u8], validity: Validity<'_>) -> Self {
        let width = kind.width().unwrap_or(1);
        let mut series = Self::masked(name, all.len() / width, kind, validity);
        let mut bytes = Cow::Borrowed(all);
        if !series.gaps.is_empty() {
            let mut kept = Vec::with_capacity(series.count() * width);
            series.runs().for_each(|run| kept.extend(&all[run.start * width..run.end * width]));
            bytes = kept.into();
        }
        (series.bytes, series.largest) = (bytes.len(), width);
        series.content = Content::Wire { bytes, ends: Vec::new() };
        series
    }

    pub(super) fn coded(
        name: &'a str,
        dictionary: Box<dyn Texts + 'a>,
        all: &[impl Copy + TryInto<u32>],
        validity: Validity<'_>,
    ) -> Result<Self, Error> {
        let mut series = Self::masked(name, all.len(), Kind::of(ColumnType::Symbol), validity);
        let mut codes = Vec::with_capacity(series.count());
        for run in series.runs() {
            codes.extend(all[run].iter().map(|&code| code.try_into().unwrap_or(u32::MAX)));
        }
        (series.bytes, series.largest) = dictionary.measure(&codes).ok_or_else(|| {
            let index = codes.iter().position(|&code| dictionary.text(code).is_none());
            let row = index.and_then(|index| series.runs().flatten().nth(index)).unwrap_or(0);
            in_row(invalid("the symbol's code is not in the dictionary").in_column(name), row)
        })?;
        series.content = Content::Coded { dictionary, codes };
        Ok(series)
    }

    /// From a block's column of `rows` rows. It leaves `bytes` at 0, since the block's owner has
    /// counted them already.
    pub(super) fn of_column(column: &'a Column<'a>, rows: usize, texts: &EpochTexts<'a>) -> Self {
        let (mut series, kind) = (Self::new(column.name, rows), column.kind);
        if column.count == 0 {
            series.add_nulls(0..rows);
            return series;
        }
        let bytes = column.nulls.iter().enumerate().filter(|(_, byte)| **byte != 0);
        for (index, byte) in bytes {
            let nulls = (0..8).filter(|bit| byte >> bit & 1 == 1).map(|bit| 8 * index + bit);
            nulls.filter(|&row| row < rows).for_each(|row| series.add_nulls(row..row + 1));
        }
        series.kinds = vec![(0, kind)];
        let values = &column.values[..];
        (series.content, series.largest) = match kind.width() {
            Some(width) => (Content::Wire { bytes: values.into(), ends: Vec::new() }, width),
            None if kind.ty == ColumnType::Symbol => {
                let codes = match values.len() == column.count {
                    true => values.iter().map(|&id| id.into()).collect(),
                    false => varint::iter(values).take(column.count).collect(),
                };
                (Content::Coded { dictionary: Box::new(texts.clone()), codes }, texts.largest())
            }
            None => {
                let ends = Vec::from_iter(column.value_ends());
                let largest = (0..ends.len()).map(|at| span(&ends, at..at + 1).len()).max();
                (Content::Wire { bytes: values.into(), ends }, largest.unwrap_or(0) + 4)
            }
        };
        series
    }

    pub(super) fn failed(name: &'a str, error: Error) -> Self {
        Self { error: Some(error), ..Self::new(name, 0) }
    }

    /// Its texts as symbols. They stay where they are, and only count differently.
    pub(super) fn into_symbols(mut self) -> Self {
        let Some(kind) = self.first_kind().filter(|kind| kind.ty != ColumnType::Symbol) else {
            return self;
        };
        let spelt = match self.content {
            Content::Wire { bytes, ends } if kind.ty == ColumnType::Varchar => {
                String::from_utf8(bytes.into_owned()).ok().zip(Some(ends))
            }
            _ => None,
        };
        let Some((text, ends)) = spelt else {
            let error = invalid(format_args!("only text can become a symbol, not {kind}"));
            return Self {
                error: Some(error.in_column(&self.given_name)),
                name: self.name,
                given_name: self.given_name,
                ..Self::new("", 0)
            };
        };
        let sizes = (0..ends.len()).map(|at| symbol_size(&text[span(&ends, at..at + 1)]));
        (self.bytes, self.largest) =
            sizes.fold((0, 0), |(sum, largest), size| (sum + size, size.max(largest)));
        self.kinds = vec![(0, Kind::of(ColumnType::Symbol))];
        Self { content: Content::Spelt { text, ends }, ..self }
    }

    /// Copies what it borrows.
    #[cfg(feature = "polars")]
    pub(super) fn into_owned(self) -> Series<'static> {
        let Self { name, given_name, error, rows, content, bytes, largest, kinds, gaps } = self;
        let [name, given_name] = [name, given_name].map(|name| name.into_owned().into());
        let content = match content {
            Content::Wire { bytes, ends } => {
                Content::Wire { bytes: bytes.into_owned().into(), ends }
            }
            Content::Spelt { text, ends } => Content::Spelt { text, ends },
            Content::Coded { dictionary, codes } => {
                let texts = (0..).map_while(|code| dictionary.text(code));
                Content::Coded { dictionary: Box::new(super::Dictionary::from_iter(texts)), codes }
            }
        };
        Series { name, given_name, error, rows, content, bytes, largest, kinds, gaps }
    }

    /// How many of its rows are not null.
    pub fn count(&self) -> usize {
        self.index_of(self.rows)
    }

    /// The indexes of the values in `rows`.
    pub fn indexes(&self, rows: &Range<usize>) -> Range<usize> {
        self.index_of(rows.start)..self.index_of(rows.end)
    }

    /// The runs of nulls in `rows`.
    pub fn gaps(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.gaps[self.gaps.partition_point(|gap| gap.rows.end <= rows.start)..]
            .iter()
            .take_while(move |gap| gap.rows.start < rows.end)
            .map(move |gap| gap.rows.start.max(rows.start)..gap.rows.end.min(rows.end))
    }

    /// `None` if all its rows are null.
    pub fn first_kind(&self) -> Option<Kind> {
        self.kinds.first().map(|&(_, kind)| kind)
    }

    pub(super) fn sole_kind(&self) -> Option<Kind> {
        self.first_kind().filter(|_| self.kinds.len() == 1)
    }

    /// The kind that holds at `row`, and the row at which it ends.
    pub fn kind_at(&self, row: usize) -> Option<(Kind, usize)> {
        let next = self.kinds.partition_point(|&(start, _)| start <= row).max(1);
        let end = self.kinds.get(next).map_or(self.rows, |&(start, _)| start);
        Some((self.kinds.get(next - 1)?.1, end))
    }

    /// The values at `indexes`, end to end. Symbols have no wire form until they have ids.
    pub fn wire_form(&self, indexes: Range<usize>) -> &[u8] {
        match (&self.content, self.first_kind().and_then(Kind::width)) {
            (Content::Wire { bytes, .. }, Some(width)) => {
                &bytes[indexes.start * width..indexes.end * width]
            }
            (Content::Wire { bytes, ends }, None) => &bytes[span(ends, indexes)],
            _ => &[],
        }
    }

    /// The text at `index`, if it holds symbols.
    pub fn symbol(&self, index: usize) -> Option<&str> {
        match &self.content {
            Content::Wire { .. } => None,
            Content::Spelt { text, ends } => Some(&text[span(ends, index..index + 1)]),
            Content::Coded { dictionary, codes } => dictionary.text(codes[index]),
        }
    }

    /// The value of `row`, unless that is null.
    pub fn value(&self, row: usize) -> Option<Value<'_>> {
        let index = self.indexes(&(row..row + 1)).next()?;
        match self.symbol(index) {
            Some(text) => Some(Value::Symbol(text.into())),
            None => Some(Value::read(self.kind_at(row)?.0, self.wire_form(index..index + 1))),
        }
    }

    /// The value of `row`, if it holds timestamps.
    pub fn time(&self, row: usize) -> Option<Timestamp> {
        let ticks = self.wire_form(self.indexes(&(row..row + 1))).first_chunk()?;
        Some(timestamp(self.kind_at(row)?.0, i64::from_le_bytes(*ticks)))
    }

    pub(super) fn new(name: &'a str, rows: usize) -> Self {
        let content = Content::Wire { bytes: Cow::Borrowed(&[]), ends: Vec::new() };
        let (kinds, gaps) = (Vec::new(), Vec::new());
        Self {
            name: name.into(),
            given_name: name.into(),
            error: None,
            rows,
            content,
            bytes: 0,
            largest: 0,
            kinds,
            gaps,
        }
    }

    /// One that lacks only its content.
    fn masked(name: &'a str, rows: usize, kind: Kind, validity: Validity<'_>) -> Self {
        let mut series = Self::new(name, rows);
        if validity.bitmap.is_some() {
            let nulls = (0..rows).filter(|&row| !validity.has(row));
            nulls.for_each(|row| series.add_nulls(row..row + 1));
        }
        if series.count() > 0 {
            series.kinds = vec![(0, kind)];
        }
        series
    }

    #[inline]
    pub(super) fn add_nulls(&mut self, rows: Range<usize>) {
        let values_before = match self.gaps.last_mut() {
            Some(gap) if gap.rows.end == rows.start => return gap.rows.end = rows.end,
            Some(gap) => gap.values_before + rows.start - gap.rows.end,
            None => rows.start,
        };
        self.gaps.push(Gap { rows, values_before });
    }

    /// The runs of rows between the gaps.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = [0].into_iter().chain(self.gaps.iter().map(|gap| gap.rows.end));
        let ends = self.gaps.iter().map(|gap| gap.rows.start).chain([self.rows]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    /// How many values come before `row`.
    #[inline]
    fn index_of(&self, row: usize) -> usize {
        let earlier = &self.gaps[..self.gaps.partition_point(|gap| gap.rows.start < row)];
        earlier.last().map_or(row, |gap| gap.values_before + row.saturating_sub(gap.rows.end))
    }
}

fn span(ends: &[usize], indexes: Range<usize>) -> Range<usize> {
    let start_of = |index: usize| index.checked_sub(1).map_or(0, |previous| ends[previous]);
    start_of(indexes.start)..start_of(indexes.end)
}

#[inline]
pub(super) fn timestamp(kind: Kind, ticks: i64) -> Timestamp {
    match kind.ty {
        ColumnType::TimestampNanos => Timestamp::from_nanos(ticks),
        _ => Timestamp::from_micros(ticks),
    }
}
