#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kvtls_x509::fuzz::list(input));
