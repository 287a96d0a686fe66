//! A bad message costs only itself, and its error gives the field's path.

use std::collections::BTreeMap;

use serde::Serializer;

use super::*;

#[test]
fn two_fields_with_one_name_are_both_named() {
    for (value, first, second) in [
        (json!({"geo": {"lat": 1}, "geo_lat": 2}), "geo.lat", "geo_lat"),
        (json!({"a-b": 1, "a.b": "x", "z": 0}), "a-b", "a.b"),
    ] {
        assert_refused(&plain(), &value, &[&format!("{first:?} and {second:?}")]);
        assert!(row_of(&plain().rename(first, "other"), &value).is_ok());
    }
    assert_refused(&plain().rename("a", "b"), &json!({"a": 1, "b": 2}), &["\"a\" and \"b\""]);
    row_of(&plain(), &json!({"a-b": null, "a_b": 1})).unwrap();
}

#[test]
fn fields_that_differ_in_letter_case_share_no_column_even_in_different_messages() {
    let (bid, size) = (json!({"b": 100.5}), json!({"B": 7}));
    let mapping = plain();
    row_of(&mapping, &bid).unwrap();
    for _ in 0..2 {
        assert_refused(&mapping, &size, &["field \"B\"", "as \"b\"", "rename"]);
        row_of(&mapping, &bid).unwrap();
    }
    assert_refused(
        &plain(),
        &json!({"in": {"Host": 1, "host": 2}}),
        &["\"in.host\"", "\"in_Host\""],
    );
    let mapping = mapping.rename("B", "size");
    assert_eq!(
        [cells(&mapping, &bid), cells(&mapping, &size)],
        [["b=F64(100.5)"], ["size=I64(7)"]]
    );
}

#[test]
fn an_integer_that_no_double_equals_is_not_made_one() {
    let large = 4_611_686_018_427_387_905_i64;
    for (mapping, value) in [
        (plain().double("v"), json!(large)),
        (plain().double("v"), json!(large.to_string())),
        (plain().double("v"), json!([large])),
        (plain().all_doubles(), json!(large)),
        (plain().all_doubles(), json!(u64::MAX)),
    ] {
        assert_refused(&mapping, &json!({"v": value}), &["field \"v\"", "too large for a double"]);
    }
    assert_refused(&plain().double("v"), &json!({"v": "1e999"}), &["out of range"]);
    assert_eq!(
        cells(&plain().double("v"), &json!({"v": large - 1})),
        ["v=F64(4.611686018427388e18)"]
    );
    let float = std::collections::BTreeMap::from([("v", 21.3_f32)]);
    assert_eq!(cells(&plain().double("v"), &float), ["v=F64(21.3)"]);
}

#[test]
fn a_field_is_skipped_under_any_name_that_it_has_had() {
    let value = json!({"user": {"login": {"password": "x", "name": "me"}}});
    let renamed = || plain().rename("user", "u").rename("user.login", "l");
    for name in [
        "user.login.password",
        "user_login_password",
        "u_login_password",
        "u.login.password",
        "l_password",
        "l.password",
    ] {
        assert_eq!(cells(&renamed().skip(name), &value), ["l_name=Text(\"me\")"], "{name}");
        let twice = renamed().rename("user.login.password", "pw").skip(name);
        assert_eq!(cells(&twice, &value), ["l_name=Text(\"me\")"], "{name}");
    }
}

#[test]
fn any_other_list_is_refused_by_name() {
    let lists =
        json!([["a"], [1, null], [[1], [1, 2]], [1, [2]], [[1], 2], [[], 1], [{"a": 1}], [true]]);
    for list in lists.as_array().unwrap() {
        let value = json!({"in": {"list": list}});
        assert_refused(&plain(), &value, &["\"in.list\"", "rectangular", "`json`"]);
        let kept = row_of(&plain().json("in.list"), &value).unwrap();
        assert_eq!(kept.get("in_list"), Some(&Value::Text(list.to_string().into())));
    }
    assert_refused(&plain(), &json!({"ids": [(1_u64 << 53) + 1]}), &["\"ids\"", "too large"]);
}

#[test]
fn a_value_that_fits_no_column_is_refused_with_its_path() {
    let nested = |value| json!({"a": {"b-c": value}});
    assert_refused(&plain(), &nested(json!(u64::MAX)), &["\"a.b-c\"", "out of range"]);
    assert_refused(&plain().double("a"), &nested(json!("n/a")), &["\"a.b-c\"", "not a number"]);
    assert_refused(&plain().symbol("a"), &nested(json!([1])), &["\"a.b-c\"", "not text"]);
    assert_refused(&plain(), &json!({"": 1}), &["empty"]);
    assert_refused(&plain(), &json!({"x".repeat(128): 1}), &["too long"]);
    assert_refused(&plain(), &json!({"x".repeat(100_000): 1}), &["longer than 255"]);
    assert_refused(&plain(), &BTreeMap::from([((1, 2), 3)]), &["a key must be"]);
    for value in [json!(1), json!("a"), json!(null), json!([1]), json!([])] {
        assert_refused(&plain(), &value, &["only a struct or a map"]);
    }
}

#[test]
fn a_conflict_with_the_pending_rows_has_the_path_too() {
    let (mut buffer, mapping) = (Buffer::new(), plain());
    let mut write = |px| buffer.write(&mapping.record(&json!({"quote": {"px": px}})));
    (0..3).for_each(|_| write(json!(1.5)).unwrap());
    let error = write(json!("n/a")).unwrap_err();
    assert!(
        error.column() == Some("quote_px") && error.to_string().contains("\"quote.px\""),
        "{error}"
    );
    write(json!(2.5)).unwrap();
    assert_eq!(buffer.pending().rows, 4);
}

/// A value without end, of which the first field says how it goes on.
struct Endless(u8);

impl Serialize for Endless {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            0 => serializer.collect_map([("a", self)]),
            1 => serializer.collect_seq([self]),
            2 => serializer.serialize_some(self),
            3 => serializer.collect_seq(std::iter::repeat(0.123456789)),
            4 => serializer.collect_map((0_u64..).map(|key| (key, 1))),
            _ => Err(serde::ser::Error::custom("its own words")),
        }
    }
}

#[test]
fn a_value_past_the_limits_is_refused_without_being_read_to_its_end() {
    let words = ["32 deep", "32 deep", "32 deep", "more than", "2048", "its own words"];
    for (kind, words) in (0..).zip(words) {
        let value = BTreeMap::from([("v", Endless(kind))]);
        assert_refused(&plain(), &value, &["field \"v", words]);
        if matches!(kind, 0 | 1 | 3 | 5) {
            assert_refused(&plain().json("v"), &value, &["field \"v\"", words]);
        }
    }
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
    assert!(row_of(&plain(), &nested(32)).is_ok() && row_of(&plain(), &nested(33)).is_err());
}
