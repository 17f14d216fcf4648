#![no_main]

iacp_fuzz::fuzzer!(records);
