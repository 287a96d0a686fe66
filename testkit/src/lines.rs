//! A strict parser of ILP. It shares no code with any encoder.

use std::collections::HashSet;

use ethnum::{I256, U256};
use qwp_protocol::limits::{MAX_NAME_LEN, MAX_RANK};
use qwp_protocol::{Array, ColumnType, Decimal, Kind, Long256, Row, Timestamp, Value, names};

type Result<T> = std::result::Result<T, String>;

/// What ends a name or a symbol, unless it is escaped.
const NAME_ENDS: &[u8] = b" ,=\n\r\0";

/// The rest of a request's body.
pub(crate) struct Lines<'a> {
    pub rest: &'a [u8],
    /// The highest version that the server offers.
    pub version: u8,
    /// The nanoseconds in one tick of a time without a suffix.
    pub precision: i64,
}

impl<'a> Lines<'a> {
    /// Parses one line. With the row comes the kind that its time asks of a new table, if any.
    pub fn next_line(&mut self) -> Result<(Row, Option<Kind>)> {
        let mut row = Row::new(self.escaped(NAME_ENDS)?);
        names::check_table(&row.table, MAX_NAME_LEN)
            .map_err(|why| format!("table {:?}: {why}", row.table))?;
        while self.eat(b',') {
            row.cells.push((self.column()?, Value::Symbol(self.escaped(NAME_ENDS)?.into())));
        }
        // What follows the symbols is either columns or the time.
        let has_columns = self.rest.iter().skip(1).find(|it| b"=\n\\".contains(it)) != Some(&b'\n');
        if has_columns && self.eat(b' ') {
            row.cells.push((self.column()?, self.value()?));
            while self.eat(b',') {
                row.cells.push((self.column()?, self.value()?));
            }
        }
        let mut time_kind = None;
        if self.eat(b' ') {
            let (time, has_suffix) = self.time()?;
            row.at = Some(time);
            time_kind = has_suffix.then_some(Kind::of(ColumnType::of_time(time)));
        }
        self.expect(b'\n')?;

        let mut seen = HashSet::new();
        if let Some((name, _)) = row.cells.iter().find(|(name, _)| !seen.insert(names::fold(name)))
        {
            return Err(format!("column {name:?} is given twice"));
        } else if row.cells.is_empty() {
            return Err("the line has no symbol and no column".into());
        }
        Ok((row, time_kind))
    }

    fn column(&mut self) -> Result<String> {
        let name = self.escaped(NAME_ENDS)?;
        names::check_column(&name, MAX_NAME_LEN)
            .map_err(|why| format!("column {name:?}: {why}"))?;
        self.expect(b'=').map(|()| name)
    }

    fn value(&mut self) -> Result<Value<'static>> {
        if self.eat(b'=') {
            return self.binary();
        } else if self.eat(b'"') {
            let text = self.escaped(b"\"\n\r")?;
            return self.expect(b'"').map(|()| Value::Text(text.into()));
        }
        let word = self.word()?;
        let (body, suffix) = word.split_at(word.floor_char_boundary(word.len().saturating_sub(1)));
        let value = match (word, suffix) {
            ("t" | "T" | "true" | "True" | "TRUE", _) => Some(Value::Bool(true)),
            ("f" | "F" | "false" | "False" | "FALSE", _) => Some(Value::Bool(false)),
            ("NaN" | "Infinity" | "-Infinity", _)
            | (_, "0" | "1" | "2" | "3" | "4" | "5" | "6" | "7" | "8" | "9" | ".") => {
                word.parse().ok().map(Value::F64)
            }
            (_, "i") => match body.strip_prefix("0x") {
                Some(hex) => U256::from_str_radix(hex, 16)
                    .ok()
                    .map(|it| Value::Long256(Long256::from_le_bytes(it.to_le_bytes()))),
                None => body.parse().ok().map(Value::I64),
            },
            (_, "t") => body.parse().ok().map(Timestamp::from_micros).map(Value::Timestamp),
            (_, "n") => {
                self.require(2, "a timestamp in nanoseconds")?;
                body.parse().ok().map(Timestamp::from_nanos).map(Value::Timestamp)
            }
            (_, "d") => {
                self.require(3, "a decimal")?;
                let (whole, fraction) = body.split_once('.').unwrap_or((body, ""));
                format!("{whole}{fraction}").parse().ok().and_then(|it| decimal(it, fraction.len()))
            }
            _ => None,
        };
        value.ok_or_else(|| format!("invalid value {word:?}"))
    }

    fn binary(&mut self) -> Result<Value<'static>> {
        self.require(2, "a binary value")?;
        match self.array()? {
            [0x10] => Ok(Value::F64(f64::from_le_bytes(self.array()?))),
            [0x0E] => self.double_array(),
            [0x17] => {
                self.require(3, "a decimal")?;
                let [scale, len] = self.array()?;
                let bytes: Vec<_> = self.bytes(len.into())?.iter().rev().copied().collect();
                let wide = Kind::of(ColumnType::Decimal256).read_decimal(&bytes);
                decimal(I256::from_le_bytes(wide.to_le_bytes()), scale.into())
                    .filter(|_| (1..=32).contains(&len))
                    .ok_or_else(|| "invalid decimal".into())
            }
            [code] => Err(format!("unknown binary type {code:#04x}")),
        }
    }

    fn double_array(&mut self) -> Result<Value<'static>> {
        let [element, rank] = self.array()?;
        if element != 0x0A || !(1..=MAX_RANK).contains(&rank.into()) {
            return Err("invalid array type or rank".into());
        }
        let lens = self.bytes(4 * usize::from(rank))?.as_chunks().0;
        let shape: Vec<_> = lens.iter().map(|len| u32::from_le_bytes(*len) as usize).collect();
        let elements =
            self.bytes(shape.iter().fold(8, |size: usize, len| size.saturating_mul(*len)))?;
        let data: Vec<_> =
            elements.as_chunks().0.iter().map(|it| f64::from_le_bytes(*it)).collect();
        Ok(Value::Array(Array::new(&shape, &data).into_owned()))
    }

    /// The trailing time, and whether it names its unit.
    fn time(&mut self) -> Result<(Timestamp, bool)> {
        let word = self.word()?;
        let digits = word.strip_suffix(['t', 'n']).unwrap_or(word);
        let ticks = digits.parse::<i64>().ok().filter(|ticks| *ticks >= 0);
        let suffix = &word[digits.len()..];
        if !suffix.is_empty() {
            self.require(2, "a time with a unit")?;
        }
        let time = ticks.and_then(|ticks| match suffix {
            "t" => Some(Timestamp::from_micros(ticks)),
            "" if self.precision > 1 => {
                ticks.checked_mul(self.precision / 1000).map(Timestamp::from_micros)
            }
            _ => Some(Timestamp::from_nanos(ticks)),
        });
        Ok((time.ok_or_else(|| format!("invalid time {word:?}"))?, !suffix.is_empty()))
    }

    /// Text up to the first of `ends` that no backslash precedes.
    fn escaped(&mut self, ends: &[u8]) -> Result<String> {
        let mut text = Vec::new();
        while self.rest.first().is_some_and(|byte| !ends.contains(byte)) {
            self.eat(b'\\');
            text.extend(self.array::<1>()?);
        }
        String::from_utf8(text).map_err(|_| "invalid UTF-8".into())
    }

    fn word(&mut self) -> Result<&'a str> {
        let len = self.rest.iter().take_while(|byte| !matches!(byte, b' ' | b',' | b'\n')).count();
        str::from_utf8(self.bytes(len)?).map_err(|_| "invalid UTF-8".into())
    }

    fn require(&self, version: u8, what: &str) -> Result<()> {
        if self.version >= version {
            Ok(())
        } else {
            Err(format!("{what} needs ILP version {version}"))
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) {
            return Ok(());
        }
        let [found] = self.array()?;
        Err(format!("expected '{}' and found '{}'", byte.escape_ascii(), found.escape_ascii()))
    }

    fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| "the line is cut short".into())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }
}

/// ILP names no width, so a decimal takes the narrowest that holds it.
fn decimal(unscaled: I256, scale: usize) -> Option<Value<'static>> {
    let scale = scale.try_into().ok()?;
    let widths = [
        unscaled.try_into().ok().map(|it| Decimal::from_i64(it, scale)),
        unscaled.try_into().ok().map(|it| Decimal::from_i128(it, scale)),
        Some(Decimal::from_le_bytes(unscaled.to_le_bytes(), scale)),
    ];
    widths.into_iter().flatten().find(|it| it.fits()).map(Value::Decimal)
}
