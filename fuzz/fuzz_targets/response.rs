//! Any bytes from a server are refused, or mean a response that encodes to the same.
#![no_main]

use qwp_protocol::Response;
use qwp_protocol::limits::MAX_ERROR_TEXT_LEN;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(response) = Response::decode(bytes) else { return };
    assert!(Response::decode(&bytes[..bytes.len() - 1]).is_err(), "a cut reply is taken");

    let mut encoded = Vec::new();
    response.encode(&mut encoded);
    let decoded = Response::decode(&encoded).unwrap();
    // Mending bad UTF-8 can take a text past its limit, where encoding cuts it.
    if !matches!(&response, Response::Error { text, .. } if text.len() > MAX_ERROR_TEXT_LEN) {
        assert_eq!(decoded, response);
    }
});
