//! Workers and a host in memory, on a clock that moves only when told to. The tests play the
//! callers, the gateways and control.

mod admission;
mod frames;
mod gateways;
mod moves;
mod world;
