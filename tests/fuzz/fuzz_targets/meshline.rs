#![no_main]

iacp_fuzz::fuzzer!(meshline);
