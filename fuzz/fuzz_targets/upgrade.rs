//! The answers to the settings and to the upgrade, and the WebSocket frames behind that.
#![no_main]

mod peer;

libfuzzer_sys::fuzz_target!(|answers: &[u8]| peer::run("ws", answers));
