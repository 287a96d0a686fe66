//! Any value under any mapping becomes one row, or leaves no trace and an error that is safe to log.
#![no_main]

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use qwp_sender::{Buffer, Mapping, TimeUnit, Timestamp};
use serde::{Serialize, Serializer};

/// Few, so that rules meet fields and fields meet each other.
const NAMES: [&str; 10] = ["a", "b", "A", "a.b", "a_b", "a-b", "", "timestamp", "é", "\u{1b}"];
const TEXTS: [&str; 4] =
    ["2024-05-01T12:00:00Z", "1969-12-31T23:59:59.123456789+23:59", "100.5", "1e309"];

#[derive(Debug, Arbitrary)]
enum Text {
    Name(u8),
    Known(u8, String),
    Any(String),
}

impl Text {
    fn get(&self) -> String {
        match self {
            Self::Name(index) => NAMES[usize::from(*index) % NAMES.len()].into(),
            Self::Known(index, more) => [TEXTS[usize::from(*index) % TEXTS.len()], more].concat(),
            Self::Any(text) => text.clone(),
        }
    }
}

#[derive(Debug, Arbitrary)]
enum Rule {
    Symbol(Text),
    Double(Text),
    AllDoubles,
    Json(Text),
    Skip(Text),
    Rename(Text, Text),
    At(Text),
    AtIn(Text, bool),
    Long(Text),
    Timestamp(Text),
    TimePattern(Text),
}

/// All of serde's data model.
#[derive(Debug, Arbitrary, Serialize)]
#[serde(untagged)]
enum Node {
    Unit,
    Maybe(Option<Box<Node>>),
    Bool(bool),
    U8(u8),
    I32(i32),
    I64(i64),
    U64(u64),
    I128(i128),
    F32(f32),
    F64(f64),
    Char(char),
    Text(#[serde(serialize_with = "text")] Text),
    Bytes(#[serde(serialize_with = "bytes")] Vec<u8>),
    Time(#[serde(serialize_with = "time")] i64),
    List(Vec<Node>),
    Map(#[serde(serialize_with = "map")] Vec<(Node, Node)>),
    Struct { a: Box<Node>, b: Box<Node> },
    Enum(Box<Variant>),
}

#[derive(Debug, Arbitrary, Serialize)]
enum Variant {
    Plain,
    Wrapped(Node),
    Pair(Node, Node),
    Fields { a: Node },
}

fn text<S: Serializer>(text: &Text, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&text.get())
}

fn bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn time<S: Serializer>(nanos: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    Timestamp::from_nanos(*nanos).serialize(serializer)
}

fn map<S: Serializer>(entries: &[(Node, Node)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Rule>, Vec<Node>)| {
    let mapping = input.0.iter().fold(Mapping::new("t"), |mapping, rule| match rule {
        Rule::Symbol(name) => mapping.symbol(&name.get()),
        Rule::Double(name) => mapping.double(&name.get()),
        Rule::AllDoubles => mapping.all_doubles(),
        Rule::Json(name) => mapping.json(&name.get()),
        Rule::Skip(name) => mapping.skip(&name.get()),
        Rule::Rename(name, column) => mapping.rename(&name.get(), &column.get()),
        Rule::At(name) => mapping.at(&name.get()),
        Rule::AtIn(name, true) => mapping.at_in(&name.get(), TimeUnit::Millis),
        Rule::AtIn(name, false) => mapping.at_in(&name.get(), TimeUnit::Nanos),
        Rule::Long(name) => mapping.long(&name.get()),
        Rule::Timestamp(name) => mapping.timestamp(&name.get()).zone("Europe/Berlin"),
        Rule::TimePattern(pattern) => mapping.time_pattern(&pattern.get()),
    });
    let mut buffer = Buffer::new();
    for value in &input.1 {
        let before = buffer.pending();
        let written = match value {
            Node::Bytes(json) => buffer.write(&mapping.record_json(json)),
            _ => buffer.write(&mapping.record(value)),
        };
        match written {
            Ok(()) => assert_eq!(buffer.pending().rows, before.rows + 1),
            Err(error) => {
                assert_eq!(buffer.pending(), before);
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
            }
        }
    }
    assert_eq!(buffer.rows().len(), buffer.pending().rows);
});
