//! The rules for names.

use qwp_protocol::names::NameError::*;
use qwp_protocol::names::{check_column, check_table, fold, same};

#[test]
fn exactly_the_listed_characters_are_forbidden() {
    let forbidden = |check: fn(&str, usize) -> _| -> String {
        ('\0'..='\u{ffff}')
            .filter(|&c| check(&format!("a{c}b"), 127) == Err(Forbidden(c)))
            .collect()
    };
    let controls = String::from_iter('\0'..='\x0f');
    assert_eq!(forbidden(check_table), format!("{controls}\"%'()*+,/:?\\~\x7f\u{feff}"));
    assert_eq!(forbidden(check_column), format!("{controls}\"%'()*+,-./:?\\~\x7f\u{feff}"));
}

#[test]
fn the_length_is_in_bytes() {
    for check in [check_table, check_column] {
        assert_eq!(check("", 127), Err(Empty));
        assert_eq!(check(&"a".repeat(127), 127), Ok(()));
        assert_eq!(check(&"é".repeat(64), 127), Err(TooLong { len: 128, limit: 127 }));
    }
}

#[test]
fn a_table_takes_dots_and_spaces_only_inside() {
    assert_eq!([".a", "a.", "a..b"].map(|name| check_table(name, 127)), [Err(MisplacedDot); 3]);
    assert_eq!([" a", "a "].map(|name| check_table(name, 127)), [Err(MisplacedSpace); 2]);
    assert_eq!((check_table("a.b c-d", 127), check_column(" a ", 127)), (Ok(()), Ok(())));
}

#[test]
fn letter_case_is_ignored_one_utf16_unit_at_a_time() {
    for (a, b, is_same) in [
        ("Price", "pRICE", true),
        ("É", "é", true),
        ("Ж", "ж", true),
        ("İ", "i", true),
        ("ΟΣ", "οσ", true),
        ("ß", "SS", false),
        ("e", "é", false),
        ("a", "ab", false),
        ("𐐀", "𐐨", false),
    ] {
        assert_eq!((same(a, b), fold(a) == fold(b)), (is_same, is_same), "{a} {b}");
    }
}
