//! What a reload changes in control.

use iacp_proto::record::Policy;

use super::Control;

#[derive(Clone, Copy, Debug)]
pub struct ControlTuning {
    pub policy: Policy,
    pub has_bootstrap: bool,
}

impl Control {
    /// A lower limit refuses new keys, and drops none that are held.
    pub fn retune(&mut self, ControlTuning { policy, has_bootstrap }: ControlTuning) {
        (self.records.policy, self.intake.policy, self.strays.policy) = (policy, policy, policy);
        self.trust.clock.tolerance = policy.clock_skew;
        self.neighbours.solitude = (!has_bootstrap).then_some(self.repair.solitude);
    }
}
