//! Any text is taken, or refused with an error that is safe to log. Nothing here connects.
#![no_main]

use qwp_sender::{Builder, ErrorKind};

const SECRET: &str = "hunter2";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let with_secret = [
        format!("ws::addr=db;username=u;password={SECRET}{text}"),
        format!("ws::{text};token={SECRET};"),
    ];
    for conf in with_secret.iter().map(String::as_str).chain([text, &format!("udp::{text}")]) {
        let shown = match Builder::from_conf(conf) {
            Ok(builder) => format!("{builder:?}"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Config);
                error.to_string()
            }
        };
        assert!(!shown.contains(char::is_control), "{shown:?}");
        assert!(!shown.contains(SECRET) || text.contains(SECRET), "{shown}");
    }
});
