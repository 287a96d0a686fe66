//! JSON lines.

use super::*;

#[test]
fn it_looks_ahead_flattens_and_keeps_what_makes_no_column_as_json() {
    let file = r#"{"ts":1735689600000,"temp":20,"last":"","geo":{"lat":1},"bids":[["100.5","2"]],"tags":["a"],"nan":NaN}

{"ts":1735689600001,"temp":20.1,"last":"7.5","id":18446744073709551617,"seen":"2025-01-01T01:00:00+0100","raw":{"k":1}}"#;
    let site = Site::new();
    site.load(file, &["--time", "ts"]).assert(2, &["\"1735689600000\"", "--time-unit"]);
    let flags =
        ["--time", "TS", "--time-unit", "ms", "--keep-json", "raw", "--rename", "geo.lat=lat"];
    site.load(file, &flags).assert(0, &["2 stored"]);
    let rows = site.rows();
    assert!(
        rows[0].starts_with(&time(0)) && rows[0].ends_with(r#"lat=1 nan=NaN tags=["a"] temp=20.0"#),
        "{rows:?}"
    );
    let rest =
        format!(r#"id=18446744073709551617 last=7.5 raw={{"k":1}} seen={} temp=20.1"#, time(0));
    assert_eq!(rows[1], format!("{} {rest}", time(1000)));
    assert!(
        matches!(site.server.rows()[0].get("bids"), Some(Value::Array(bids)) if bids.shape() == [1, 2])
    );
}

#[test]
fn a_bad_line_costs_only_itself() {
    let good = format!("{{\"ts\":\"{}\",\"n\":1}}\n", time(0));
    let bad = [
        "{\"ts\":".to_owned(),
        good.replace(":1}\n", ":1.5}"),
        good.replace("Z\"", "001Z\"").replace('\n', ""),
        format!("{{\"v\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000)),
        " ".repeat(5 << 20) + "x",
    ];
    let site = Site::new();
    let run =
        site.load(good.repeat(10_000) + &bad.join("\n") + "\n" + &good, &["--rejects", "bad"]);
    run.assert(
        3,
        &["line 10001", "line 10005", "32 deep", "nanoseconds", "10,001 stored, 5 refused"],
    );
    assert!(site.read("bad") == bad.join("\n") + "\n");
}

#[test]
fn json_that_is_not_in_lines_and_fields_that_would_collide_are_explained() {
    let site = Site::new();
    site.load("[\n{\n\"a\":1\n}\n]\n", &[]).assert(2, &["jq -c"]);
    site.load("{\"b\":1,\"B\":2}", &[]).assert(2, &["--rename"]);
    site.load("{\"b\":1,\"B\":2}", &["--rename", "B=size"]).assert(0, &[]);
    assert_eq!(site.rows(), ["b=1 size=2"]);
}

#[test]
fn the_rows_of_a_dead_letter_can_be_printed_and_loaded_again() {
    use qwp_sender::{Builder, Decimal, Timestamp, Uuid};
    let site = Site::new();
    let write = |conf: String| {
        let mut sender = Builder::from_conf(&conf).unwrap().connect().unwrap();
        let row =
            sender.table("t").symbol("s", "a").column("f", 0.1_f32).column("b", &[0_u8, 255][..]);
        let row = row
            .column("d", Decimal::from_i128(10_i128.pow(30) + 1, 2))
            .column("u", Uuid::from_u128(7));
        let row = row.column("l", &[0.1, 2.0][..]).column("t2", Timestamp::from_nanos(1));
        row.at(Timestamp::from_micros(5)).unwrap();
        drop(sender.close());
    };
    write(site.server.conf());
    site.server.always(When::row(|_| true), Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
    write(format!("{}sf_dir={};", site.server.conf(), site.dir.path().display()));
    site.server.heal();

    let mut print = Command::new(env!("CARGO_BIN_EXE_qwp"));
    print.current_dir(&site.dir).args(["dead", "print", "default", "--all", "--rows"]);
    site.load(print.output().unwrap().stdout, &[]).assert(0, &["1 stored"]);
    let rows = site.rows();
    assert_eq!(rows[0], rows[1]);
}

#[test]
fn a_flag_for_one_of_two_fields_with_one_name_leaves_the_other_alone() {
    let log = "Starting on port 80\n{\"http\":{\"status\":200},\"http_status\":3}\n";
    for (flag, value, row) in [
        ("--skip", "http_status", "http_status=200"),
        ("--skip", "http.status", "http_status=3"),
        ("--rename", "http_status=hs", "hs=3 http_status=200"),
        ("--rename", "http.status=hs", "hs=200 http_status=3"),
    ] {
        let site = Site::new();
        site.load(log, &[flag, value]).assert(3, &["line 1:"]);
        assert_eq!(site.rows(), [row]);
    }
}
