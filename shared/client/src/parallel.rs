//! Spreads work over all cores, and keeps its order.

use std::num::NonZeroUsize;
use std::sync::{LazyLock, mpsc};
use std::thread;

use iacp_proto::signature::{self, Claim};

/// A thread costs about two signatures, and a smaller batch costs more for each.
const CLAIMS_PER_THREAD: usize = 48;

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

/// [`signature::check_batch`], with a large batch shared among the cores.
pub(crate) fn check_batch(claims: &[&Claim]) -> Vec<bool> {
    let threads = claims.len() / CLAIMS_PER_THREAD;
    if threads < 2 || *CORES < 2 {
        return signature::check_batch(claims);
    }
    let share = claims.len().div_ceil(threads.min(*CORES));
    let (own, others) = claims.split_at(share);
    thread::scope(|scope| {
        let start = |part| {
            (part, thread::Builder::new().spawn_scoped(scope, move || signature::check_batch(part)))
        };
        let started: Vec<_> = others.chunks(share).map(start).collect();
        let mut verdicts = signature::check_batch(own);
        for (part, thread) in started {
            verdicts.extend(match thread {
                Ok(thread) => thread.join().expect("a check does not panic"),
                // A node that serves HTTP must outlast a limit on its threads.
                Err(_) => signature::check_batch(part),
            });
        }
        verdicts
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Identity;

    #[test]
    fn a_shared_batch_keeps_its_verdicts_in_order() {
        let signer = Identity::from_seed([1; 32]);
        let (signature, is_true) = (signer.sign(&[1]), |n: usize| n % 67 != 3);
        let claim = |n| Claim { signer: signer.eid(), message: vec![is_true(n).into()], signature };
        let numbers = 0..3 * CLAIMS_PER_THREAD + 1;
        let claims = Vec::from_iter(numbers.clone().map(claim));
        assert_eq!(check_batch(&Vec::from_iter(&claims)), Vec::from_iter(numbers.map(is_true)));
    }
}
