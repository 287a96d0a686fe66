//! A builder from a config file.
//!
//! Serde's own errors quote a value of the wrong type, so every type is taken here, and the checks
//! are those of a connect string.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{Builder, parse};

/// From a connect string, or from a table of its keys with `scheme` among them. A value there may be
/// text, a number or a boolean, and `addr` may be a list. Needs the feature `serde`.
///
/// Its errors show no value, but a format's own may quote the line of the file, as TOML's do.
///
/// ```
/// let table = r#"{"scheme": "ws", "addr": ["db1", "db2"], "auto_flush_rows": 5000}"#;
/// let builder: qwp_sender::Builder = serde_json::from_str(table)?;
/// # Ok::<(), serde_json::Error>(())
/// ```
impl<'de> Deserialize<'de> for Builder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Node::deserialize(deserializer)? {
            Node::Text(conf) => Self::from_conf(&conf).map_err(Error::custom),
            Node::Table(entries) => from_table(entries).map_err(Error::custom),
            _ => {
                Err(Error::custom("a sender is configured by a connect string or a table of keys"))
            }
        }
    }
}

fn from_table(entries: Vec<(String, Node)>) -> Result<Builder, crate::error::Error> {
    let (mut scheme, mut pairs) = (None, Vec::new());
    for (key, node) in entries {
        let nodes = match node {
            Node::List(nodes) if key == "addr" => nodes,
            node => vec![node],
        };
        for node in nodes {
            match node {
                Node::Null => {}
                Node::Text(value) if key == "scheme" => scheme = Some(value),
                Node::Text(value) => pairs.push((key.clone(), Some(value))),
                Node::List(_) | Node::Table(_) => pairs.push((key.clone(), None)),
            }
        }
    }
    parse::table(scheme.as_deref(), pairs)
}

enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyNode)
    }
}

struct AnyNode;

macro_rules! spelt {
    ($($method:ident($ty:ty)),*) => {$(
        fn $method<E>(self, value: $ty) -> Result<Node, E> {
            Ok(Node::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a connect string or a table of keys")
    }

    spelt!(visit_str(&str), visit_bool(bool), visit_f64(f64));
    spelt!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Node, D::Error> {
        Node::deserialize(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| table.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Table)
    }
}
