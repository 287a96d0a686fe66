//! Numbers as people write them: with a decimal point or comma, and with their thousands apart.

use std::borrow::Cow;

use super::options::DecimalMark;
use crate::text::quoted;

impl DecimalMark {
    /// The mark that most of `values` show, if any does. One such as `1,234` shows none.
    pub fn shown_by<'a>(values: impl Iterator<Item = &'a String>) -> Option<Self> {
        let mut lead_of_points = 0_i64;
        for value in values.map(|value| value.trim()).filter(|value| value.contains(['.', ','])) {
            match (Self::Point.reads(value), Self::Comma.reads(value)) {
                (true, false) if value.contains('.') => lead_of_points += 1,
                (false, true) if value.contains(',') => lead_of_points -= 1,
                _ => {}
            }
        }
        (lead_of_points != 0).then_some(if lead_of_points > 0 { Self::Point } else { Self::Comma })
    }

    /// The mark for `values` where no number shows one. Fails if it matters, unless that is only for
    /// a point, and points are usual.
    pub fn presumed(values: &[String], is_point_usual: bool) -> Result<Self, String> {
        let is_ambiguous = |value: &&str| {
            let is_in_doubt = value.contains(',') || (value.contains('.') && !is_point_usual);
            is_in_doubt && Self::Point.reads(value) && Self::Comma.reads(value)
        };
        let Some(value) = values.iter().map(|value| value.trim()).find(is_ambiguous) else {
            return Ok(Self::Point);
        };
        let value = quoted(value);
        Err(format!(
            "{value} may have a fraction or a mark for thousands; pass --decimal-mark point or comma"
        ))
    }

    fn reads(self, text: &str) -> bool {
        self.plain(text).is_some_and(|plain| is_number(&plain))
    }

    /// `text` with a decimal point and no marks for thousands, unless those are out of place.
    pub fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        let (mark, marks_of_thousands) = match self {
            Self::Point => ('.', &[',', '\'', '\u{2019}', '\u{a0}', '\u{202f}'][..]),
            Self::Comma => (',', &['.', ' ', '\u{a0}', '\u{202f}'][..]),
        };
        if self == Self::Point && text.is_ascii() && !text.contains(marks_of_thousands) {
            return Some(text.into());
        }
        let unsigned = text.strip_prefix(['-', '\u{2212}']);
        let mut plain = String::from(if unsigned.is_some() { "-" } else { "" });
        let mut parts = unsigned.unwrap_or(text).splitn(2, mark);
        let whole = parts.next()?;
        let has_groups = whole.contains(marks_of_thousands);
        for (index, group) in whole.split(marks_of_thousands).enumerate() {
            let is_first = index == 0 && matches!(group.len(), 1..=3) && !group.starts_with('0');
            if has_groups && !is_first && (index == 0 || group.len() != 3) {
                return None;
            }
            plain += group;
        }
        plain.extend(parts.flat_map(|fraction| [".", fraction]));
        Some(plain.into())
    }
}

pub fn is_number(plain: &str) -> bool {
    plain.parse::<f64>().is_ok_and(f64::is_finite)
}

/// A double holds any integer of 15 digits, and may round a fraction.
#[inline]
pub fn is_surely_exact(number: &str) -> bool {
    number.len() <= 15 || (number.contains('.') && !number.trim_end_matches('0').ends_with('.'))
}

/// As pandas and others write it.
pub fn is_infinity(text: &str) -> bool {
    text.parse().is_ok_and(f64::is_infinite) && !text.contains(|char: char| char.is_ascii_digit())
}

/// Such digits are a code, and as a number they would be another.
#[inline]
pub fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// Whether `text` is what some tool writes for a missing value, in a column that is not of text.
pub fn stands_for_null(text: &str) -> bool {
    let words = ["", "null", "na", "n/a", "#n/a", "nan", "nat", "none", "\\n"];
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}
