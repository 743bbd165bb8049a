#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| hangar_gateway_fuzz::properties::check_commands(input));
