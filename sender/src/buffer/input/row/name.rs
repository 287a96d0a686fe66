//! Ways to name a column.

use qwp_protocol::limits::MAX_NAME_LEN;
use qwp_protocol::names;

use crate::buffer::storage::columns::{CachedPosition, Name};
use crate::buffer::storage::draft::invalid;
use crate::error::Error;

/// Names a column: a `String`, or a reference to any kind of string or to a [`ColumnHandle`].
///
/// Letter case is ignored, as it is on the server.
pub trait ColumnName {
    // `Name` cannot be built elsewhere, which seals the trait.
    #[doc(hidden)]
    fn name(&self) -> Name<'_>;
}

impl<T: AsRef<str> + ?Sized> ColumnName for &T {
    #[inline(always)]
    fn name(&self) -> Name<'_> {
        Name { text: (*self).as_ref(), cache: None }
    }
}

impl ColumnName for String {
    #[inline(always)]
    fn name(&self) -> Name<'_> {
        Name { text: self, cache: None }
    }
}

/// A column's name that remembers where its column is, for schemas known only at run time.
///
/// Columns named in the same order in each row are found at once anyway; a handle is as quick in
/// any order. What it remembers holds for one table buffer until a column leaves that buffer.
/// Anywhere else it is looked up again by name, so it always means the column of its name.
///
/// ```
/// # use qwp_sender::{ColumnHandle, Sender};
/// # let server = qwp_testkit::Receiver::ws();
/// # let mut sender = Sender::connect(server.conf())?;
/// let [bid, ask] = [ColumnHandle::new("bid")?, ColumnHandle::new("ask")?];
/// sender.table("quotes").column(&bid, 1.5).column(&ask, 1.6).at_now()?;
/// sender.table("quotes").column(&ask, 1.7).column(&bid, 1.6).at_now()?;
/// # sender.close()?;
/// # Ok::<(), qwp_sender::Error>(())
/// ```
#[derive(Debug)]
pub struct ColumnHandle {
    name: Box<str>,
    cache: CachedPosition,
}

impl ColumnHandle {
    /// A handle to the column `name`. Fails if that is not a valid name.
    pub fn new(name: &str) -> Result<Self, Error> {
        names::check_column(name, MAX_NAME_LEN).map_err(|cause| invalid(cause).in_column(name))?;
        Ok(Self { name: name.into(), cache: CachedPosition::default() })
    }
}

impl Clone for ColumnHandle {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), cache: CachedPosition::default() }
    }
}

impl ColumnName for &ColumnHandle {
    #[inline(always)]
    fn name(&self) -> Name<'_> {
        Name { text: &self.name, cache: Some(&self.cache) }
    }
}
