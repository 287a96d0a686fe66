//! Gathers a list of numbers, or of such lists, into an array.

use qwp_protocol::limits::MAX_MESSAGE_LEN;
use qwp_protocol::{Array, SqlType};

use super::scalar::Scalar;
use super::walk::{Fault, Place, Result, Role, check_depth};

#[derive(Default)]
pub(super) struct Elements {
    /// The length of the lists at each level, once one of them has ended.
    shape: Vec<Option<usize>>,
    /// The lists that are open, and how many were at the first number.
    level: u8,
    rank: Option<u8>,
    /// Its `u8`s, while it has nothing else.
    bytes: Vec<u8>,
    numbers: Vec<f64>,
    /// Whether a rule says that they are numbers, which may then be text or null.
    are_numbers: bool,
}

impl Elements {
    pub fn new(role: Role) -> Self {
        Self { are_numbers: matches!(role, Role::Double | Role::Typed(_)), ..Self::default() }
    }

    pub fn push_null(&mut self) -> Result {
        self.push(Scalar::Text(""))
    }

    /// Starts a list, which lies at `depth` apart from the lists around it.
    pub fn open(&mut self, depth: u8) -> Result {
        check_depth(depth + self.level)?;
        if self.rank == Some(self.level) {
            return Err(not_an_array());
        }
        self.level += 1;
        self.shape.resize(self.shape.len().max(self.level.into()), None);
        Ok(())
    }

    pub fn close(&mut self, len: usize) -> Result {
        self.level -= 1;
        let is_rectangular = *self.shape[usize::from(self.level)].get_or_insert(len) == len;
        if is_rectangular { Ok(()) } else { Err(not_an_array()) }
    }

    #[inline]
    pub fn push(&mut self, value: Scalar<'_>) -> Result {
        let value = match value {
            Scalar::Text("") if self.are_numbers => Scalar::F64(f64::NAN),
            Scalar::Text(text) if self.are_numbers => Scalar::of_digits(text)?,
            _ => value,
        };
        let rank = *self.rank.get_or_insert(self.level);
        let is_in_place = rank == self.level && usize::from(rank) == self.shape.len();
        let number = value.exact_number()?.filter(|_| is_in_place).ok_or_else(not_an_array)?;
        match value {
            Scalar::U8(byte) if self.numbers.is_empty() => self.bytes.push(byte),
            _ => self.widen().push(number),
        }
        match self.bytes.len() + 8 * self.numbers.len() {
            ..=MAX_MESSAGE_LEN => Ok(()),
            _ => Err(Fault::new(format_args!("the list takes more than {MAX_MESSAGE_LEN} bytes"))),
        }
    }

    /// Writes it, once its outermost list is closed. One without a number has no type, and is null.
    pub fn put(mut self, place: &mut Place<'_, '_, '_>) -> Result {
        match self.rank {
            None | Some(1) if place.role == Role::Typed(SqlType::BINARY) => {
                let byte =
                    |&number: &f64| Some(number as u8).filter(|&byte| f64::from(byte) == number);
                let bytes: Option<Vec<u8>> = self.widen().iter().map(byte).collect();
                place.put(Scalar::Bytes(
                    &bytes.ok_or_else(|| Fault::new("a byte is from 0 to 255"))?,
                ))
            }
            None if place.depth > 0 => Ok(()),
            Some(1) if self.numbers.is_empty() && !self.are_numbers => {
                place.put(Scalar::Bytes(&self.bytes))
            }
            _ => {
                let shape = Vec::from_iter(self.shape.iter().flatten().copied());
                place.put(Scalar::Array(&Array::new(&shape, self.widen())))
            }
        }
    }

    #[inline]
    fn widen(&mut self) -> &mut Vec<f64> {
        self.numbers.extend(self.bytes.drain(..).map(f64::from));
        &mut self.numbers
    }
}

#[cold]
pub(super) fn not_an_array() -> Box<Fault> {
    Fault::new(
        "only a rectangular list of numbers makes a column; read numbers in quotes with `double`, \
         keep the list with `json`, or `skip` it",
    )
}
