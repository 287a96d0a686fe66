//! The serializer: it sorts what serde gives into scalars, lists and objects.

use qwp_protocol::serialize::Wrapper;
use qwp_protocol::{Timestamp, Value};
use serde::ser::{self, Impossible, Serialize, Serializer};

use super::json;
use super::list::{Elements, not_an_array};
use super::scalar::Scalar;
use super::walk::{Fault, Place, Result, Role, check_depth};

/// Takes one value. It is passed by reference, since to move a struct that has just been written
/// stalls the processor.
pub(super) struct Field<'a, 'w, 'row> {
    target: Target<'a, 'w, 'row>,
    /// How many `Some`s and newtypes are around the value, which can nest without end too.
    wrappers: u8,
    spelling: Spelling,
}

#[repr(u8)]
enum Target<'a, 'w, 'row> {
    Place(Place<'a, 'w, 'row>),
    /// An element of a list at this depth.
    Element(&'a mut Elements, u8),
    Key(&'a mut dyn FnMut(&str) -> Result),
}

/// What a wrapper has said of the text or number inside it.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Plain,
    Value(Wrapper),
    Ticks {
        is_nanos: bool,
    },
    /// A number of serde_json's with its feature `arbitrary_precision`.
    Number,
}

impl<'a, 'w, 'row> Field<'a, 'w, 'row> {
    #[inline(always)]
    pub fn new(place: Place<'a, 'w, 'row>) -> Self {
        Self::of(Target::Place(place))
    }

    #[inline(always)]
    fn of(target: Target<'a, 'w, 'row>) -> Self {
        Self { target, wrappers: 0, spelling: Spelling::Plain }
    }

    /// Each of serde's methods gets the common case for its own type, and shares the rest.
    #[inline(always)]
    fn put(&mut self, value: Scalar<'_>) -> Result {
        let put = match &mut self.target {
            Target::Place(place) => place.try_put(value),
            _ => None,
        };
        put.unwrap_or_else(|| self.put_anywhere(value))
    }

    #[inline(never)]
    fn put_anywhere(&mut self, value: Scalar<'_>) -> Result {
        match &mut self.target {
            Target::Place(place) => place.put(value),
            Target::Element(elements, _) => elements.push(value),
            Target::Key(take) => value.as_key(take),
        }
    }

    #[inline(never)]
    fn put_spelt(&mut self, text: &str) -> Result {
        let value = match self.spelling {
            Spelling::Value(wrapper) => wrapper.parse(text).map_err(Fault::new)?,
            _ => return self.put(Scalar::of_digits(text)?),
        };
        match value {
            Value::Timestamp(time) => self.put(Scalar::Time(time)),
            _ => self.put(Scalar::Other(&value)),
        }
    }

    #[inline(always)]
    fn unwrap(&mut self, spelling: Spelling, value: &(impl Serialize + ?Sized)) -> Result {
        check_depth(self.wrappers)?;
        (self.wrappers, self.spelling) = (self.wrappers + 1, spelling);
        value.serialize(self)
    }

    #[inline(always)]
    fn object(&mut self, variant: Option<&'static str>) -> Result<Object<'_, 'a, 'w, 'row>> {
        match &mut self.target {
            Target::Place(place) => {
                place.check_object().map(|()| Object { place, variant, key: None })
            }
            Target::Element(..) => Err(not_an_array()),
            Target::Key(_) => Err(not_a_key()),
        }
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $ty:ty) => $scalar:expr;)*) => {$(
        #[inline]
        fn $method(self, $value: $ty) -> Result {
            self.put($scalar)
        }
    )*};
}

impl<'f, 'a, 'w, 'row> Serializer for &'f mut Field<'a, 'w, 'row> {
    type Ok = ();
    type Error = Box<Fault>;
    type SerializeSeq = List<'f, 'a, 'w, 'row>;
    type SerializeTuple = List<'f, 'a, 'w, 'row>;
    type SerializeTupleStruct = List<'f, 'a, 'w, 'row>;
    type SerializeTupleVariant = Impossible<(), Box<Fault>>;
    type SerializeMap = Object<'f, 'a, 'w, 'row>;
    type SerializeStruct = Struct<'f, 'a, 'w, 'row>;
    type SerializeStructVariant = Object<'f, 'a, 'w, 'row>;

    scalars! {
        serialize_bool(value: bool) => Scalar::Bool(value);
        serialize_i8(value: i8) => Scalar::I8(value);
        serialize_i16(value: i16) => Scalar::I16(value);
        serialize_i32(value: i32) => Scalar::I32(value);
        serialize_i128(value: i128) => Scalar::of_integer(value);
        serialize_u8(value: u8) => Scalar::U8(value);
        serialize_u16(value: u16) => Scalar::I32(value.into());
        serialize_u32(value: u32) => Scalar::I64(value.into());
        serialize_u64(value: u64) => Scalar::of_integer(value.into());
        serialize_u128(value: u128) => Scalar::of_integer(value.try_into().map_err(Fault::new)?);
        serialize_f32(value: f32) => Scalar::F32(value);
        serialize_f64(value: f64) => Scalar::F64(value);
        serialize_char(value: char) => Scalar::Text(value.encode_utf8(&mut [0; 4]));
        serialize_bytes(value: &[u8]) => Scalar::Bytes(value);
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result {
        match self.spelling {
            Spelling::Ticks { is_nanos: true } => {
                self.put(Scalar::Time(Timestamp::from_nanos(value)))
            }
            Spelling::Ticks { .. } => self.put(Scalar::Time(Timestamp::from_micros(value))),
            _ => self.put(Scalar::I64(value)),
        }
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result {
        if self.spelling == Spelling::Plain {
            self.put(Scalar::Text(text))
        } else {
            self.put_spelt(text)
        }
    }

    #[inline]
    fn serialize_unit(self) -> Result {
        match &mut self.target {
            Target::Place(place) if place.depth > 0 => Ok(()),
            // The place refuses it, as it does any value that is no object.
            Target::Place(place) => place.put(Scalar::Text("")),
            Target::Element(elements, _) => elements.push_null(),
            Target::Key(_) => Err(not_a_key()),
        }
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.unwrap(Spelling::Plain, value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        let keeps_type = matches!(&self.target, Target::Place(it) if !matches!(it.role, Role::Symbol | Role::Double));
        let wrapper = Wrapper::named(name).filter(|_| keeps_type);
        self.unwrap(wrapper.map_or(Spelling::Plain, Spelling::Value), value)
    }

    /// A timestamp then gives its ticks, which is far quicker than its text.
    #[inline]
    fn is_human_readable(&self) -> bool {
        self.spelling != Spelling::Value(Wrapper::Timestamp)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        match self.is_human_readable() {
            true => self.object(None)?.field(variant, value),
            false => self.unwrap(Spelling::Ticks { is_nanos: index == 1 }, value),
        }
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<List<'f, 'a, 'w, 'row>> {
        let mut list = match &mut self.target {
            Target::Place(place) => {
                let elements = Elements::new(place.role);
                List::Outer(place, elements, 0)
            }
            Target::Element(elements, depth) => List::Inner(elements, *depth, 0),
            Target::Key(_) => return Err(not_a_key()),
        };
        let (elements, depth, _) = list.parts();
        elements.open(depth).map(|()| list)
    }

    fn serialize_tuple(self, _: usize) -> Result<List<'f, 'a, 'w, 'row>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<List<'f, 'a, 'w, 'row>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant> {
        Err(not_an_array())
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Object<'f, 'a, 'w, 'row>> {
        self.object(None)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Struct<'f, 'a, 'w, 'row>> {
        match name.strip_prefix("$serde_json::private::") {
            None => self.object(None).map(Struct::Object),
            Some(name) => {
                self.spelling = if name == "Number" { Spelling::Number } else { self.spelling };
                Ok(Struct::Text(Some(self)))
            }
        }
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Object<'f, 'a, 'w, 'row>> {
        self.object(Some(variant))
    }
}

fn not_a_key() -> Box<Fault> {
    Fault::new("a key must be text, a number or a boolean")
}

pub(super) struct Object<'f, 'a, 'w, 'row> {
    place: &'f mut Place<'a, 'w, 'row>,
    /// The fields of an enum's variant stand under its name, as they do in JSON.
    variant: Option<&'static str>,
    /// That of the next value, if it has come apart from it.
    key: Option<String>,
}

impl Object<'_, '_, '_, '_> {
    #[inline(always)]
    fn field(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Result {
        self.place.enter(
            key,
            #[inline(always)]
            |place| fill(place, value),
        )
    }
}

#[inline(always)]
fn fill(place: Place<'_, '_, '_>, value: &(impl Serialize + ?Sized)) -> Result {
    let (role, field) = (place.role, &mut Field::new(place));
    match (role, &mut field.target) {
        (Role::Skipped, _) => Ok(()),
        (Role::Json, Target::Place(place)) => json::put(place, value),
        _ => value.serialize(field),
    }
}

impl ser::SerializeMap for Object<'_, '_, '_, '_> {
    type Ok = ();
    type Error = Box<Fault>;

    #[inline]
    fn serialize_entry<K: Serialize + ?Sized, V: Serialize + ?Sized>(
        &mut self,
        key: &K,
        value: &V,
    ) -> Result {
        key.serialize(&mut Field::of(Target::Key(&mut |key| self.field(key, value))))
    }

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        key.serialize(&mut Field::of(Target::Key(&mut |key| {
            self.key = Some(key.into());
            Ok(())
        })))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        let key = self.key.take().ok_or_else(not_a_key)?;
        self.field(&key, value)
    }

    #[inline]
    fn end(self) -> Result {
        Ok(())
    }
}

impl ser::SerializeStructVariant for Object<'_, '_, '_, '_> {
    type Ok = ();
    type Error = Box<Fault>;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Result {
        self.place.enter(self.variant.unwrap_or_default(), |mut variant| {
            variant.enter(key, |place| fill(place, value))
        })
    }

    fn end(self) -> Result {
        Ok(())
    }
}

pub(super) enum Struct<'f, 'a, 'w, 'row> {
    Object(Object<'f, 'a, 'w, 'row>),
    /// serde_json gives some values as a struct whose one field is their text.
    Text(Option<&'f mut Field<'a, 'w, 'row>>),
}

impl ser::SerializeStruct for Struct<'_, '_, '_, '_> {
    type Ok = ();
    type Error = Box<Fault>;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Result {
        match self {
            Self::Object(object) => object.field(key, value),
            Self::Text(field) => field.take().map_or(Ok(()), |field| value.serialize(field)),
        }
    }

    #[inline]
    fn end(self) -> Result {
        Ok(())
    }
}

/// The last field of each is the number of its elements so far.
pub(super) enum List<'f, 'a, 'w, 'row> {
    Outer(&'f mut Place<'a, 'w, 'row>, Elements, usize),
    Inner(&'f mut Elements, u8, usize),
}

impl List<'_, '_, '_, '_> {
    #[inline]
    fn parts(&mut self) -> (&mut Elements, u8, &mut usize) {
        match self {
            Self::Outer(place, elements, len) => (elements, place.depth, len),
            Self::Inner(elements, depth, len) => (elements, *depth, len),
        }
    }
}

macro_rules! lists {
    ($($kind:ident::$method:ident),*) => {$(
        impl ser::$kind for List<'_, '_, '_, '_> {
            type Ok = ();
            type Error = Box<Fault>;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
                let (elements, depth, len) = self.parts();
                *len += 1;
                value.serialize(&mut Field::of(Target::Element(elements, depth)))
            }

            fn end(mut self) -> Result {
                let (elements, _, &mut len) = self.parts();
                elements.close(len)?;
                if let Self::Outer(place, elements, _) = self { elements.put(place) } else { Ok(()) }
            }
        }
    )*};
}

lists!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
);
