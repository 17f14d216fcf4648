//! Runs iacp beside rival servers and echo ceilings, under one generator.
