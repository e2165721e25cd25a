#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| kvtls_cli::fuzz::file(input));
