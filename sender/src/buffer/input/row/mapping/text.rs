//! Follows JSON text, with no tree in between. Unlike serde_json, jiter rounds each number correctly
//! and gives its digits too, and it takes half the time.

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};
use qwp_protocol::SqlType;

use super::list::{Elements, not_an_array};
use super::scalar::Scalar;
use super::walk::{Fault, Place, Result, Role, Text, too_long};

/// Writes the object that `json` spells, as a whole row.
pub(super) fn put_row(mut root: Place<'_, '_, '_>, json: &[u8]) -> Result {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // Python writes NaN and Infinity.
    let parser = &mut Jiter::new(json).with_allow_inf_nan();
    if parser.peek().map_err(not_json)? != Peek::Object {
        return Err(Fault::new("only a JSON object makes a row"));
    }
    put_object(&mut root, parser)?;
    parser.finish().map_err(not_json)
}

fn put_object(place: &mut Place<'_, '_, '_>, parser: &mut Jiter<'_>) -> Result {
    place.check_object()?;
    // The parser lends a key only until it goes on.
    let mut key = Text::new();
    let mut next = parser.known_object().map_err(not_json)?;
    while let Some(lent) = next {
        key.clear();
        key.try_push_str(lent).map_err(|_| too_long())?;
        place.enter(&key, |place| put_value(place, parser))?;
        next = parser.next_key().map_err(not_json)?;
    }
    Ok(())
}

#[inline(always)]
fn put_value(mut place: Place<'_, '_, '_>, parser: &mut Jiter<'_>) -> Result {
    let (peek, start) = (parser.peek().map_err(not_json)?, parser.current_index());
    let value = match (peek, place.role) {
        (Peek::Null, _) | (_, Role::Skipped) => return parser.known_skip(peek).map_err(not_json),
        (_, Role::Json) => {
            parser.known_skip(peek).map_err(not_json)?;
            Scalar::Text(text_from(start, parser)?)
        }
        (Peek::String, _) => Scalar::Text(parser.known_str().map_err(not_json)?),
        (Peek::True | Peek::False, _) => Scalar::Bool(parser.known_bool(peek).map_err(not_json)?),
        (Peek::Object, _) => return put_object(&mut place, parser),
        (Peek::Array, role) => {
            let mut elements = Elements::new(role);
            add_list(&mut elements, place.depth, parser)?;
            return elements.put(&mut place);
        }
        (_, role) => number(peek, role, parser)?,
    };
    place.try_put(value).unwrap_or_else(|| place.put(value))
}

/// A number stays text where its role could keep digits that a double would lose.
#[inline(always)]
fn number<'j>(peek: Peek, role: Role, parser: &mut Jiter<'j>) -> Result<Scalar<'j>> {
    let start = parser.current_index();
    let number = match parser.known_number(peek).map_err(not_json)? {
        NumberAny::Int(NumberInt::Int(integer)) => Some(Scalar::I64(integer)),
        NumberAny::Float(double) if double.is_finite() => Some(Scalar::F64(double)),
        _ => None,
    };
    let digits = || text_from(start, parser);
    let is_long = matches!(number, Some(Scalar::I64(_)));
    let has_fraction = matches!(number, Some(Scalar::F64(double)) if double.fract() != 0.0);
    let stays_text = match role {
        Role::Symbol => true,
        Role::Time(field) | Role::Timestamp(field) => field.unit.is_none() || !is_long,
        Role::Typed(ty) if ty == SqlType::VARCHAR => true,
        Role::Typed(ty) if ty.kind.ty.is_integer() && has_fraction => false,
        Role::Typed(ty) => {
            !is_long && !ty.kind.ty.is_float() && !digits()?.contains(['e', 'E', 'N'])
        }
        _ => false,
    };
    match number {
        _ if stays_text => digits().map(Scalar::Text),
        Some(number) => Ok(number),
        None => Scalar::of_digits(digits()?),
    }
}

fn add_list(elements: &mut Elements, depth: u8, parser: &mut Jiter<'_>) -> Result {
    elements.open(depth)?;
    let (mut next, mut len) = (parser.known_array().map_err(not_json)?, 0);
    while let Some(peek) = next {
        match peek {
            Peek::Array => add_list(elements, depth, parser),
            Peek::String => elements.push(Scalar::Text(parser.known_str().map_err(not_json)?)),
            Peek::Null => parser.known_null().map_err(not_json).and_then(|()| elements.push_null()),
            Peek::Object | Peek::True | Peek::False => Err(not_an_array()),
            _ => elements.push(number(peek, Role::AsItIs, parser)?),
        }?;
        len += 1;
        next = parser.array_step().map_err(not_json)?;
    }
    elements.close(len)
}

/// What the parser has passed since `start`.
#[inline]
fn text_from<'j>(start: usize, parser: &Jiter<'j>) -> Result<&'j str> {
    str::from_utf8(parser.slice_to_current(start)).map_err(Fault::new)
}

#[cold]
fn not_json(error: JiterError) -> Box<Fault> {
    Fault::new(format_args!("it is not valid JSON: {error}"))
}
