#![no_main]

iacp_fuzz::fuzzer!(gateway);
