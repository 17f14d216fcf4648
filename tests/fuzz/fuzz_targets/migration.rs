#![no_main]

iacp_fuzz::fuzzer!(migration);
