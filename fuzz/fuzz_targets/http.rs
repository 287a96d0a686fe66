//! The answers to the settings, to writes and to probes over HTTP.
#![no_main]

mod peer;

libfuzzer_sys::fuzz_target!(|answers: &[u8]| peer::run("http", answers));
