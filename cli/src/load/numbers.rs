//! Numbers as people write them: with a decimal point or comma, and with their thousands apart.

use std::borrow::Cow;

use super::options::DecimalMark;
use crate::text::quoted;

impl DecimalMark {
    /// The mark that most of `values` show. One such as `1,234` shows none, and is then ambiguous,
    /// unless it has a point where points are `usual`.
    pub fn of<'a>(
        values: impl Iterator<Item = &'a str>,
        is_point_usual: bool,
    ) -> Result<Self, String> {
        let (mut lead_of_points, mut is_shown, mut ambiguous) = (0_i64, false, None);
        for value in values.filter(|value| value.contains(['.', ','])) {
            let reads_with = |mark: Self| mark.plain(value).is_some_and(|plain| is_number(&plain));
            let with_point = reads_with(Self::Point);
            let with_comma = reads_with(Self::Comma);
            if with_point && with_comma && (value.contains(',') || !is_point_usual) {
                ambiguous = ambiguous.or(Some(value));
            } else if with_point != with_comma && value.contains(if with_point { '.' } else { ',' })
            {
                lead_of_points += if with_point { 1 } else { -1 };
                is_shown = true;
            }
        }
        match ambiguous.filter(|_| !is_shown) {
            Some(value) => Err(format!(
                "{} may have a fraction or a mark for thousands; pass --decimal-mark point or comma",
                quoted(value)
            )),
            None if lead_of_points < 0 => Ok(Self::Comma),
            None => Ok(Self::Point),
        }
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
