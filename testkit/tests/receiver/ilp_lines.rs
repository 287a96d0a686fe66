//! The grammar and the types of ILP.

use qwp_protocol::{Array, Decimal, Long256, Timestamp};
use qwp_testkit::{ColumnType, Kind, Receiver, Scheme, Value};

use crate::client::*;

#[test]
fn every_form_of_value_is_read() {
    let receiver = Receiver::builder(Scheme::Http).values_as_sent().start().unwrap();
    let double = 1.5f64.to_le_bytes();
    let mut long256 = [0; 32];
    long256[..2].copy_from_slice(&[0xFF, 1]);
    let cases: [(&[u8], Value); 14] = [
        (b"t", Value::Bool(true)),
        (b"f", Value::Bool(false)),
        (b"-42i", Value::I64(-42)),
        (b"1e-3", Value::F64(0.001)),
        (b"-Infinity", Value::F64(f64::NEG_INFINITY)),
        (&[b"=\x10", &double[..]].concat(), Value::F64(1.5)),
        ("\"é, =\\\"\\\\\\\n\\\r\"".as_bytes(), Value::Text("é, =\"\\\n\r".into())),
        (b"-5t", Value::Timestamp(Timestamp::from_micros(-5))),
        (b"5n", Value::Timestamp(Timestamp::from_nanos(5))),
        (b"0x1ffi", Value::Long256(Long256::from_le_bytes(long256))),
        (
            &[b"=\x0E\x0A\x02\x01\0\0\0\x01\0\0\0", &double[..]].concat(),
            Value::Array(Array::new(&[1, 1], &[1.5])),
        ),
        (b"-0.05d", Value::Decimal(Decimal::from_i64(-5, 2))),
        (b"=\x17\x01\x02\xFF\x0A", Value::Decimal(Decimal::from_i64(-246, 1))),
        (b"1000000000000000000d", Value::Decimal(Decimal::from_i128(10i128.pow(18), 0))),
    ];
    for (index, (form, value)) in cases.iter().enumerate() {
        if let Value::Decimal(_) = value {
            receiver.create_column(
                "t",
                &format!("c{index}"),
                Kind { ty: ColumnType::Decimal128, param: 2 },
            );
        }
        let answer =
            post(&mut tcp(&receiver), [format!("t c{index}=").as_bytes(), form, b"\n"].concat());
        assert_eq!(answer.0, 204, "{answer:?}");
        assert_eq!(&receiver.rows()[index].cells[0].1, value);
    }
}

#[test]
fn symbols_escapes_and_times_are_read() {
    let receiver = Receiver::builder(Scheme::Http).values_as_sent().start().unwrap();
    let lines = "a\\ b,s\\==x\\ \\,\\=\\\\\\\n\\\0 1\nt,s=\nt,s=x 2t\nt 1\\ a=t 3n\nt v=1i,timestamp=4t 9t\n";
    assert_eq!(post(&mut tcp(&receiver), lines).0, 204);
    let rows = receiver.rows();
    assert_eq!(
        (&*rows[0].table, rows[0].get("s=")),
        ("a b", Some(&Value::Symbol("x ,=\\\n\0".into())))
    );
    let (micros, nanos) =
        (|it| Some(Timestamp::from_micros(it)), |it| Some(Timestamp::from_nanos(it)));
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.at)),
        [nanos(1), None, micros(2), nanos(3), micros(4)]
    );
}

#[test]
fn malformed_lines_are_violations() {
    let receiver = Receiver::http();
    let stream = &mut tcp(&receiver);
    let lines: [&[u8]; 20] = [
        b"\n",
        b"t\n",
        b"t 1\n",
        b"t v=1i",
        b"t v=\n",
        b"t v=1i \n",
        b"t v=1i -1\n",
        b"t v=1i,V=2i\n",
        b"t. v=1i\n",
        b"t a-b=1i\n",
        b"t,s=a\0\n",
        b"t,s=a=b\n",
        b"t v=\"a\nb\"\n",
        b"t v=\"\xFF\"\n",
        b"t v=inf\n",
        b"t v=9223372036854775808i\n",
        b"t v==\x10\0\n",
        b"t v==\x17\x4D\x01\x01\n",
        b"t v==\x0E\x0A\x02\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\n",
        "t v=é\n".as_bytes(),
    ];
    for (index, line) in lines.into_iter().enumerate() {
        assert_eq!(post(stream, line).0, 400, "{}", line.escape_ascii());
        assert_eq!(receiver.violations().len(), index + 1, "{}", line.escape_ascii());
    }
}

#[test]
fn a_form_needs_its_version() {
    for (version, line) in
        [(2, "t v==\x10\0\0\0\0\0\0\0\0\n"), (2, "t v=1n\n"), (2, "t v=t 1t\n"), (3, "t d=1d\n")]
    {
        let statuses = [version - 1, version].map(|version| {
            let receiver =
                Receiver::builder(Scheme::Http).ilp_versions(&[version]).start().unwrap();
            receiver.create_column("t", "d", Kind::of(ColumnType::Decimal64));
            post(&mut tcp(&receiver), line).0
        });
        assert_eq!(statuses, [400, 204], "{line:?}");
    }
}

#[test]
fn values_convert_as_on_the_server() {
    use ColumnType::*;
    let receiver = Receiver::http();
    for ty in [Byte, Long, Float, Date, Varchar, Ipv4, Char, Binary] {
        receiver.create_column("t", ty.name(), Kind::of(ty));
    }
    receiver.create_column("t", "geo", Kind { ty: GeoHash, param: 8 });
    let stream = &mut tcp(&receiver);
    for (status, fields) in [
        (
            204,
            &[
                "byte=127i",
                "float=1i",
                "date=1t",
                "date=1i",
                "ipv4=\"1.2.3.4\"",
                "char=\"a\"",
                "geo=\"u3\"",
            ][..],
        ),
        (400, &["byte=128i", "long=1.0", "long=\"1\"", "varchar=1i", "char=\"é\"", "binary=\"a\""]),
        (500, &["new=1d", "timestamp=1i", "long=1i 253402300800000000t"]),
        (204, &["geo=\"##01010101\""]),
    ] {
        fields
            .iter()
            .for_each(|it| assert_eq!(post(stream, format!("t {it}\n")).0, status, "{it}"));
    }
    assert_eq!(receiver.rows().pop().unwrap().cells, []);
}
