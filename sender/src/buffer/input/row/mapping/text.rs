//! Follows JSON text, with no tree in between. serde_json finds where each value lies, and numbers
//! are read from their own digits.

use std::borrow::Cow;
use std::fmt;

use qwp_protocol::SqlType;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::list::{Elements, not_an_array};
use super::scalar::Scalar;
use super::walk::{Fault, Place, Result, Role};

/// Writes the object that `json` spells, as a whole row.
pub(super) fn put_row(mut root: Place<'_, '_, '_>, json: &[u8]) -> Result {
    let json = str::from_utf8(json).map_err(not_json)?;
    put_object(&mut root, json.strip_prefix('\u{feff}').unwrap_or(json))
}

fn put_object(place: &mut Place<'_, '_, '_>, json: &str) -> Result {
    place.check_object()?;
    let (mut parser, mut fault) = (serde_json::Deserializer::from_str(json), None);
    let parsed = parser.deserialize_map(Entries { place, fault: &mut fault });
    parsed.and_then(|()| parser.end()).map_err(|error| fault.unwrap_or_else(|| not_json(error)))
}

/// `json` has passed the parser, and so is one whole value.
#[inline(always)]
fn put_value(mut place: Place<'_, '_, '_>, json: &str) -> Result {
    let (role, first) = (place.role, json.as_bytes().first());
    let mut put = |value: Scalar<'_>| place.try_put(value).unwrap_or_else(|| place.put(value));
    match (first, role) {
        (Some(b'n'), _) | (_, Role::Skipped) => Ok(()),
        (_, Role::Json) => put(Scalar::Text(json)),
        (Some(b'"'), _) => put(Scalar::Text(&unquote(json)?)),
        (Some(b't'), _) => put(Scalar::Bool(true)),
        (Some(b'f'), _) => put(Scalar::Bool(false)),
        (Some(b'{'), _) => put_object(&mut place, json),
        (Some(b'['), role) => {
            let mut elements = Elements::new(role);
            add_list(&mut elements, place.depth, json)?;
            elements.put(&mut place)
        }
        (_, role) => put(number(json, role)?),
    }
}

/// A number stays text where its role could keep digits that a double would lose.
#[inline(always)]
fn number(json: &str, role: Role) -> Result<Scalar<'_>> {
    let stays_text = match role {
        Role::Symbol => true,
        Role::Time(field) | Role::Timestamp(field) => field.unit.is_none() || json.contains('.'),
        Role::Typed(ty) if ty.kind.ty.is_float() => false,
        Role::Typed(ty) => ty == SqlType::VARCHAR || !json.contains(['e', 'E']),
        _ => false,
    };
    if stays_text { Ok(Scalar::Text(json)) } else { Scalar::of_digits(json) }
}

fn add_list(elements: &mut Elements, depth: u8, json: &str) -> Result {
    elements.open(depth)?;
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(not_json)?;
    for json in items.iter().map(|item| item.get()) {
        match json.as_bytes().first() {
            Some(b'[') => add_list(elements, depth, json),
            Some(b'"') => elements.push(Scalar::Text(&unquote(json)?)),
            Some(b'n') => elements.push_null(),
            Some(b'{' | b't' | b'f') => Err(not_an_array()),
            _ => elements.push(Scalar::of_digits(json)?),
        }?;
    }
    elements.close(items.len())
}

#[inline(always)]
fn unquote(json: &str) -> Result<Cow<'_, str>> {
    if json.as_bytes().contains(&b'\\') {
        return serde_json::from_str(json).map(Cow::Owned).map_err(not_json);
    }
    Ok(json[1..json.len() - 1].into())
}

#[cold]
fn not_json(cause: impl fmt::Display) -> Box<Fault> {
    Fault::new(format_args!("it is not a JSON object: {cause}"))
}

/// Borrowed, unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Writes the fields of an object.
struct Entries<'p, 'a, 'w, 'row> {
    place: &'p mut Place<'a, 'w, 'row>,
    /// The parser's errors can carry only text.
    fault: &'p mut Option<Box<Fault>>,
}

impl<'de> Visitor<'de> for Entries<'_, '_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<(), A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
            if let Err(fault) = self.place.enter(&key, |place| put_value(place, value.get())) {
                *self.fault = Some(fault);
                return Err(de::Error::custom("a field makes no column"));
            }
        }
        Ok(())
    }
}
