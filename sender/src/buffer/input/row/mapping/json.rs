//! A field that is kept as JSON text.

use std::io;

use qwp_protocol::limits::MAX_MESSAGE_LEN;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::scalar::Scalar;
use super::walk::{Fault, Place, Result, check_depth};

#[inline(never)]
pub(super) fn put(place: &mut Place<'_, '_, '_>, value: &(impl Serialize + ?Sized)) -> Result {
    let mut serializer =
        serde_json::Serializer::with_formatter(Capped(Vec::new()), Shallow(place.depth));
    value.serialize(&mut serializer).map_err(Fault::new)?;
    match &serializer.into_inner().0[..] {
        b"null" => Ok(()),
        text => place.put(Scalar::Text(str::from_utf8(text).map_err(Fault::new)?)),
    }
}

/// Takes no more than a row can hold.
struct Capped(Vec<u8>);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() {
            ..=MAX_MESSAGE_LEN => self.0.write(bytes),
            _ => Err(io::Error::other(format!("its JSON takes more than {MAX_MESSAGE_LEN} bytes"))),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts the depth, since serde_json would go on until the stack overflows.
struct Shallow(u8);

impl Shallow {
    fn open(&mut self, out: &mut (impl io::Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        check_depth(self.0).map_err(io::Error::other)?;
        self.0 += 1;
        out.write_all(bracket)
    }

    fn close(&mut self, out: &mut (impl io::Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.0 -= 1;
        out.write_all(bracket)
    }
}

impl Formatter for Shallow {
    fn begin_array<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn end_array<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
