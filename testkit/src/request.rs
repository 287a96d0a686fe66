//! The head of a request, as a test sees it.

use std::fmt;

use crate::settings::Settings;

/// The head of an HTTP request, or of a WebSocket upgrade.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// Its method.
    pub method: String,
    /// Its path, with any query.
    pub path: String,
    /// Its headers, as they came.
    pub headers: Vec<(String, String)>,
}

impl Request {
    /// The first header of this name. Letter case is ignored.
    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self.headers.iter().find(|(it, _)| it.eq_ignore_ascii_case(name));
        header.map(|(_, value)| value.as_str())
    }

    /// Whether the list in header `name` holds `token`.
    pub(crate) fn lists(&self, name: &str, token: &str) -> bool {
        self.header(name)
            .is_some_and(|list| list.split(',').any(|it| it.trim().eq_ignore_ascii_case(token)))
    }

    /// The path and the query.
    pub(crate) fn target(&self) -> (&str, &str) {
        self.path.split_once('?').unwrap_or((&self.path, ""))
    }

    pub(crate) fn is_authorized(&self, settings: &Settings) -> bool {
        settings.authorization.as_deref().is_none_or(|it| self.header("Authorization") == Some(it))
    }
}

/// Leaves out the headers' values, which may hold credentials.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.method, self.path)?;
        f.debug_list().entries(self.headers.iter().map(|(name, _)| name)).finish()
    }
}
