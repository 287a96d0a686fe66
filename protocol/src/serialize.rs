//! Values for serde. Those that it has no type for are their text, inside a named [`Wrapper`].

use std::fmt::Display;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::{Array, Date, Decimal, GeoHash, Long256, ParseError, Row, Timestamp, Uuid, Value};

macro_rules! wrappers {
    ($($ty:ident),*) => {
        /// The newtypes by which a serializer can know these values from other text.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each is named for its type")]
        pub enum Wrapper {
            $($ty),*
        }

        impl Wrapper {
            /// The one that has this name.
            #[inline]
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$ty),*].into_iter().find(|wrapper| wrapper.name() == name)
            }

            /// The value that has this text.
            pub fn parse(self, text: &str) -> Result<Value<'static>, ParseError> {
                match self {
                    $(Self::$ty => text.parse().map(Value::$ty)),*
                }
            }

            #[inline]
            const fn name(self) -> &'static str {
                match self {
                    $(Self::$ty => concat!("Qwp", stringify!($ty))),*
                }
            }
        }
    };
}

wrappers!(Timestamp, Date, Decimal, GeoHash, Long256, Uuid);

struct Spelt<T>(T);

impl<T: Display> Serialize for Spelt<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

macro_rules! spelt {
    ($($ty:ident),*) => {$(
        /// As its text.
        impl Serialize for $ty {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_newtype_struct(Wrapper::$ty.name(), &Spelt(self))
            }
        }
    )*};
}

spelt!(Date, Decimal, GeoHash, Long256, Uuid);

/// As its text or, in a binary format, as the variant `Micros` or `Nanos` with its ticks.
impl Serialize for Timestamp {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Inner(Timestamp);

        impl Serialize for Inner {
            #[inline]
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    return serializer.collect_str(&self.0);
                }
                let (index, unit) = if self.0.is_nanos() { (1, "Nanos") } else { (0, "Micros") };
                serializer.serialize_newtype_variant("Timestamp", index, unit, &self.0.ticks())
            }
        }

        serializer.serialize_newtype_struct(Wrapper::Timestamp.name(), &Inner(*self))
    }
}

/// As nested lists.
impl Serialize for Array<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (shape, data) = (self.shape(), self.data());
        let count = shape.iter().try_fold(1, |product: usize, &len| product.checked_mul(len));
        match shape {
            [_, inner @ ..]
                if count == Some(data.len()) && shape.len() <= crate::limits::MAX_RANK =>
            {
                match inner {
                    [_, ..] if !data.is_empty() => {
                        let parts = data.chunks(data.len() / shape[0]);
                        serializer.collect_seq(parts.map(|part| Array::new(inner, part)))
                    }
                    _ => serializer.collect_seq(data),
                }
            }
            _ => Err(serde::ser::Error::custom("the array's shape is not valid for its elements")),
        }
    }
}

/// As what it holds.
impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        macro_rules! any_of {
            ($($variant:ident)*) => {
                match self {
                    Self::Binary(bytes) => serializer.serialize_bytes(bytes),
                    Self::Symbol(text) | Self::Text(text) => serializer.serialize_str(text),
                    $(Self::$variant(value) => value.serialize(serializer),)*
                }
            };
        }
        any_of!(Bool I8 I16 I32 I64 F32 F64 Char Timestamp Date Uuid Long256 Ipv4 GeoHash Decimal Array)
    }
}

/// As `table`, `cells`, which is a map, and `at`.
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Cells<'a>(&'a Row);

        impl Serialize for Cells<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.cells.iter().map(|(name, value)| (&**name, value)))
            }
        }

        let mut row = serializer.serialize_struct("Row", 3)?;
        row.serialize_field("table", &*self.table)?;
        row.serialize_field("cells", &Cells(self))?;
        row.serialize_field("at", &self.at)?;
        row.end()
    }
}
