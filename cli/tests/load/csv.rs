//! CSV, as people save it.

use super::*;

const CLEAN: &str = "symbol,price,size,timestamp\n\
                     é,1234.5,1,2025-01-01T12:00:00Z\n\
                     é,-2,20,2025-01-01T12:00:01.5Z\n\
                     b c,,3000,2025-01-01T12:00:02Z\n";

#[test]
fn the_usual_forms_of_a_file_give_the_same_rows() {
    let expected = [
        "2025-01-01T12:00:00.000000Z price=1234.5 size=1 symbol=é",
        "2025-01-01T12:00:01.500000Z price=-2.0 size=20 symbol=é",
        "2025-01-01T12:00:02.000000Z size=3000 symbol=b c",
    ];
    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t"));
    let european = CLEAN.replace(',', ";").replace("1234.5", "1.234,5").replace("3000", "3.000");
    let forms = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        european.clone(),
        CLEAN.replace("1234.5", "\"1234,5\""),
        format!("sep=;\nTrades, all of them;;;\n;;;\n{european};;;\n\n"),
        format!("Trades\n\n{}", CLEAN.replace(',', "|").replace('\n', "\n\n")),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace(",,", ",NA,"),
        CLEAN.replace("timestamp", " TimeStamp ").replace("price", "PRICE"),
        CLEAN.replace("b c,", "symbol,price,size,timestamp\n\"b c\","),
    ];
    let forms = forms.map(String::into_bytes).into_iter();
    for form in forms.chain([utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()]) {
        for flags in [&[][..], &["--time", "TIMESTAMP"]] {
            let site = Site::new();
            site.load(&form, flags).assert(0, &["3 rows read, 3 stored, 0 refused"]);
            assert_eq!(site.rows(), expected, "{}", String::from_utf8_lossy(&form));
        }
    }
}

#[test]
fn a_new_table_gets_its_types_from_the_first_rows() {
    let file = "time,zip,mixed,whole,side,note,ok,fine,id,Adj. Close\n\
        2025-01-01,01234,1,1,buy,a,true,2025-01-01T00:00:00.000000001Z,18446744073709551617,1\n\
        2025-01-02,99999,2.5,2,buy,b,FALSE,2025-01-01T00:00:00Z,1,2\n";
    let site = Site::new();
    let run = site.load(file, &["--dry-run", "--key", "side", "--type", "adj. close=decimal(9,2)"]);
    let sql = r#"CREATE TABLE IF NOT EXISTS "t" (
    "time" TIMESTAMP,
    "zip" VARCHAR,
    "mixed" DOUBLE,
    "whole" LONG,
    "side" SYMBOL,
    "note" VARCHAR,
    "ok" BOOLEAN,
    "fine" TIMESTAMP_NS,
    "id" VARCHAR,
    "Adj_ Close" DECIMAL(9,2)
) TIMESTAMP("time") PARTITION BY DAY WAL
DEDUP UPSERT KEYS("time", "side")
"#;
    assert_eq!((&*run.stdout, site.server.connections()), (sql, 0));
}

#[test]
fn a_table_that_is_there_decides_the_types() {
    let site = Site::new();
    site.load("at,code,n\n2025-01-01,x,1\n", &["--type", "n=INT"]).assert(0, &[]);
    let file = "N,Code,At,more\n007,5,2025-01-02,1\n3000000000,6,2025-01-03,2\n";
    site.load(file, &[]).assert(3, &["line 3", "3000000000", "new column \"more\""]);
    let row = &site.server.rows()[1];
    assert_eq!(
        (row.get("N"), row.get("Code")),
        (Some(&Value::I32(7)), Some(&Value::Text("5".into())))
    );
}

#[test]
fn what_is_ambiguous_is_quoted_with_the_flag_that_settles_it() {
    let noon = "2025-04-03T12:00:00.000000Z v=1";
    let cases: [(&[u8], &str, &[&str], &str); 7] = [
        (
            b"date,v\n03/04/2025,1\n",
            "\"03/04/2025\"",
            &["--date-format", "%d/%m/%Y", "--zone", "-12:00"],
            noon,
        ),
        (b"ts,v\n1743681600,1\n", "\"1743681600\"", &["--time-unit", "s"], noon),
        (b"t,v\n2025-04-03 14:00,1\n", "\"2025-04-03 14:00\"", &["--zone", "Europe/Berlin"], noon),
        (b"v;w\n1,234;a\n", "\"1,234\"", &["--decimal-mark", "comma"], "v=1.234 w=a"),
        (b"2025-04-03T12:00:00Z,1\n", "line 1", &["--columns", "ts,v"], noon),
        (
            b"a,b\n2025-04-03T12:00:00Z,2025-01-01\n",
            "\"b\"",
            &["--time", "a", "--skip", "b"],
            "2025-04-03T12:00:00.000000Z",
        ),
        (b"v,w\n\xe9,1\n", "UTF-8", &["--encoding", "windows-1252"], "v=\u{e9} w=1"),
    ];
    for (file, value, flags, row) in cases {
        let site = Site::new();
        site.load(file, &[]).assert(2, &[value, flags[0]]);
        assert!(site.server.statements().is_empty());
        site.load(file, flags).assert(0, &[]);
        assert_eq!(site.rows(), [row]);
    }
}

#[test]
fn a_later_row_that_does_not_fit_costs_only_itself_and_can_be_mended() {
    let long = format!("{},{}", time(0), "9".repeat(5 << 20));
    let bad = [
        (format!("{},1.5", time(0)), "\"1.5\""),
        (format!("{},007", time(0)), "leading zero"),
        (format!("{},9223372036854775808", time(0)), "range"),
        (format!("{},-9223372036854775808", time(0)), "null"),
        (format!("{},\u{1b}[2J", time(0)), "not a number"),
        ("2025-01-01T00:00:00.000000001Z,1".into(), "nanoseconds"),
        ("1969-01-01T00:00:00Z,1".into(), "1970"),
        (",1".into(), "missing"),
        (format!("{},1,2", time(0)), "3 fields"),
        (format!("{},\"1", time(0)), "quote"),
        (long, "4 MiB"),
    ];
    let mut file = numbered(10_000);
    bad.iter().for_each(|(line, _)| file += &format!("{line}\n{},1\n", time(1)));
    let site = Site::new();
    let run = site.load(&file, &["--rejects", "bad.csv"]);
    run.assert(3, &["10,022 rows read, 10,011 stored, 11 refused", "bad.csv"]);
    for (index, (said, (_, cause))) in run.stderr.lines().zip(&bad).enumerate() {
        assert!(
            said.contains(&format!("line {}:", 10_002 + 2 * index)) && said.contains(cause),
            "{said}"
        );
    }
    assert!(!run.stderr.contains('\u{1b}') && site.server.row_count() == 10_011);
    assert!(
        site.read("bad.csv")
            .lines()
            .eq(["timestamp,n"].into_iter().chain(bad.iter().map(|(line, _)| &**line)))
    );
    site.run("bad.csv", &["--rejects", "./bad.csv"]).assert(2, &["overwrite"]);
}

#[test]
fn quotes_hold_separators_and_line_ends() {
    let site = Site::new();
    site.load("a,n\n\"x,\n\"\"y\"\"\",1\n5\" disk,2\nz\n", &[])
        .assert(3, &["line 5", "server's clock"]);
    assert_eq!(site.rows(), ["a=x,\n\"y\" n=1", "a=5\" disk n=2"]);
}

#[test]
fn a_file_without_rows_makes_no_table_and_one_without_lines_is_refused() {
    let site = Site::new();
    ["", "a,b\n"].iter().for_each(|file| site.load(file, &[]).assert(0, &["0 rows read"]));
    site.load("x".repeat(20 << 20), &[]).assert(2, &["4 MiB"]);
    assert!(site.server.statements().is_empty());
}

#[test]
fn no_number_is_stored_as_another() {
    let site = Site::new();
    let file =
        "phone,x\n+4915112345678,inf\n+4915112345679,0.5\n+4915112345670,9007199254740993.0\n";
    site.load(file, &[]).assert(3, &["line 4", "rounded"]);
    assert_eq!(site.rows(), ["phone=+4915112345678 x=inf", "phone=+4915112345679 x=0.5"]);
    site.load("Datum,x\nSumme,1\n", &["--date-format", "%d.%m.%Y"]).assert(2, &["--time"]);
}
