#![no_main]

iacp_fuzz::fuzzer!(reassembly);
