//! Asks the kernel whether a time daemon keeps the wall clock in step.

use std::time::Duration;

/// How far off the clock can be, by its daemon's word. `None` if no daemon has it in step, or if
/// the kernel will not say. It never blocks, and needs no privilege.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn maximum_error() -> Option<Duration> {
    // SAFETY: `timex` is plain integers, so all zeros is a value, and with `modes` zero the call
    // changes nothing and only writes into it.
    let (state, timex) = unsafe {
        let mut timex: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut timex), timex)
    };
    let is_synchronised = state != -1 && state != libc::TIME_ERROR;
    is_synchronised.then(|| Duration::from_micros(timex.maxerror as u64))
}

#[cfg(not(target_os = "linux"))]
pub fn maximum_error() -> Option<Duration> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel gives this error for a clock that it calls unsynchronised.
    #[test]
    fn an_unsynchronised_clock_has_no_error() {
        assert!(maximum_error().is_none_or(|error| error < Duration::from_secs(16)));
    }
}
