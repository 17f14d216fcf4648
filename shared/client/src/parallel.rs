//! Spreads work over all cores, and keeps its order.

use std::num::NonZeroUsize;
use std::sync::{LazyLock, mpsc};
use std::thread;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));

/// Maps `inputs` on other threads. Meanwhile `take` gets, again and again, all the outputs that are
/// ready and next in order. No thread outlives the call.
pub(crate) fn map_in_runs<T: Sync, U: Send>(
    inputs: &[T],
    make: impl Fn(&T) -> U + Sync,
    mut take: impl FnMut(Vec<U>),
) {
    if let [only] = inputs {
        return take(vec![make(only)]);
    }
    let (lanes, make) = (inputs.len().min(*CORES), &make);
    thread::scope(|scope| {
        let start_lane = |lane| {
            let (sender, receiver) = mpsc::channel();
            let mut own = inputs.iter().skip(lane).step_by(lanes);
            scope.spawn(move || own.try_for_each(|input| sender.send(make(input)).ok()));
            receiver
        };
        let receivers: Vec<_> = (0..lanes).map(start_lane).collect();
        let mut next = 0;
        // A lane closes early only by a panic, which the scope passes on.
        while next < inputs.len()
            && let Ok(first) = receivers[next % lanes].recv()
        {
            let ready = (next + 1..).map_while(|at| receivers[at % lanes].try_recv().ok());
            let run: Vec<_> = [first].into_iter().chain(ready).collect();
            next += run.len();
            take(run);
        }
    });
}
