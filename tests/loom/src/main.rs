//! Runs every model, or those that are named. The first failure ends the program.

use std::sync::atomic::{AtomicUsize, Ordering};

static EXECUTIONS: AtomicUsize = AtomicUsize::new(0);

fn main() {
    let names = Vec::from_iter(std::env::args().skip(1));
    let mut models = iacp_loom::models::ALL.to_vec();
    models.retain(|(name, _)| names.is_empty() || names.iter().any(|it| it == name));
    assert!(models.len() >= names.len(), "not each of {names:?} is a model");
    for (name, model) in models {
        loom::model(move || {
            EXECUTIONS.fetch_add(1, Ordering::Relaxed);
            model();
        });
        println!("{name}: {} executions", EXECUTIONS.swap(0, Ordering::Relaxed));
    }
}
