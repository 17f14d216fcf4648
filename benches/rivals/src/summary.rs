//! Medians of the samples for each state of the machine, and ratios of those medians.

use iacp_load::Load;
use serde::Serialize;

use crate::clusters::Costs;
use crate::lineup::{self, Metric, Ratio};
use crate::machine::State;
use crate::rounds::Sample;

const DISTURBED_SHARE: f64 = 0.1;

/// A figure for all samples together, and for those of each steady state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ByState<T> {
    pub all: T,
    pub fast: T,
    pub slow: T,
}

impl<T> ByState<T> {
    fn from_fn(figure: impl Fn(Option<State>) -> T) -> Self {
        Self { all: figure(None), fast: figure(Some(State::Fast)), slow: figure(Some(State::Slow)) }
    }
}

#[derive(Serialize)]
pub struct CaseSummary {
    pub case: &'static str,
    pub metric: Metric,
    pub samples: ByState<usize>,
    pub replies_per_s: ByState<Option<f64>>,
    pub p99_us: ByState<Option<f64>>,
    pub reply_bytes: Option<f64>,
    pub server_core_use: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub costs: Option<Costs>,
    /// Requests in flight, in a closed loop.
    pub window: Option<usize>,
    /// What the generator really sent, which in an open loop may be less than was asked of it.
    pub sent_per_s: Option<f64>,
    pub lost_share: f64,
    pub invalid: u64,
    /// In how many samples the generator was the limit, the workload ran dry, or something else
    /// used the server's core.
    pub generator_limited: usize,
    pub ran_dry: usize,
    pub disturbed: usize,
}

#[derive(Serialize)]
pub struct RatioSummary {
    #[serde(flatten)]
    pub ratio: Ratio,
    pub value: ByState<Option<f64>>,
    /// Samples behind it in which the generator was the limit.
    pub generator_limited: usize,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

fn samples_of<'a>(
    samples: &'a [Sample],
    case: &'a str,
    state: Option<State>,
) -> impl Iterator<Item = &'a Sample> {
    samples.iter().filter(move |it| it.case == case && state.is_none_or(|state| state == it.state))
}

fn median_of(samples: &[Sample], case: &str, state: Option<State>, metric: Metric) -> Option<f64> {
    median(samples_of(samples, case, state).filter_map(|sample| match metric {
        Metric::RepliesPerS => Some(sample.outcome.replies_per_s),
        // Zero where no latency was taken.
        Metric::P99Us => Some(sample.outcome.p99_us).filter(|p99| *p99 > 0.0),
    }))
}

fn median_costs(costs: &[Costs]) -> Option<Costs> {
    Some(Costs {
        servers_cpu_us: median(costs.iter().map(|it| it.servers_cpu_us))?,
        client_cpu_us: median(costs.iter().map(|it| it.client_cpu_us))?,
        client_signature_checks: median(costs.iter().map(|it| it.client_signature_checks))?,
    })
}

pub fn cases(samples: &[Sample]) -> Vec<CaseSummary> {
    let summarise = |(case, metric)| {
        let all = || samples_of(samples, case, None);
        let outcomes = || all().map(|sample| &sample.outcome);
        let medians = |metric| ByState::from_fn(|state| median_of(samples, case, state, metric));
        let sent: u64 = outcomes().map(|outcome| outcome.sent).sum();
        let lost: u64 = outcomes().map(|outcome| outcome.lost).sum();
        CaseSummary {
            case,
            metric,
            samples: ByState::from_fn(|state| samples_of(samples, case, state).count()),
            replies_per_s: medians(Metric::RepliesPerS),
            p99_us: medians(Metric::P99Us),
            reply_bytes: median(outcomes().map(|outcome| outcome.reply_bytes as f64)),
            server_core_use: median(all().map(|sample| sample.cpu_use.server)),
            costs: median_costs(&Vec::from_iter(all().filter_map(|sample| sample.costs))),
            window: all().find_map(|sample| match sample.load {
                Load::Window(window) => Some(window),
                Load::Rate(_) => None,
            }),
            sent_per_s: median(outcomes().map(|outcome| outcome.sent as f64 / outcome.duration_s)),
            lost_share: lost as f64 / sent.max(1) as f64,
            invalid: outcomes().map(|outcome| outcome.invalid).sum(),
            generator_limited: outcomes().filter(|outcome| outcome.generator_limited).count(),
            ran_dry: outcomes().filter(|outcome| outcome.ran_dry).count(),
            disturbed: all().filter(|sample| sample.cpu_use.unrelated > DISTURBED_SHARE).count(),
        }
    };
    lineup::cases().map(summarise).filter(|summary| summary.samples.all > 0).collect()
}

pub fn ratios(samples: &[Sample], ratios: &[Ratio]) -> Vec<RatioSummary> {
    let value = |ratio: &Ratio, state| {
        let of = |case| median_of(samples, case, state, ratio.metric);
        let others: Vec<f64> = ratio.over.iter().map(|case| of(case)).collect::<Option<_>>()?;
        let better = if ratio.metric == Metric::P99Us { f64::min } else { f64::max };
        Some(of(ratio.case)? / others.into_iter().reduce(better).filter(|best| *best > 0.0)?)
    };
    ratios
        .iter()
        .map(|ratio| RatioSummary {
            ratio: *ratio,
            value: ByState::from_fn(|state| value(ratio, state)),
            generator_limited: ratio
                .over
                .iter()
                .chain([&ratio.case])
                .flat_map(|case| samples_of(samples, case, None))
                .filter(|sample| sample.outcome.generator_limited)
                .count(),
        })
        .filter(|summary| summary.value.all.is_some())
        .collect()
}

#[cfg(test)]
mod tests {
    use iacp_load::Outcome;

    use super::*;
    use crate::stage::CpuUse;

    fn sample(case: &'static str, state: State, figure: f64) -> Sample {
        Sample {
            case,
            round: 1,
            state,
            round_trips_ns: [0.0; 2],
            load: Load::Window(1),
            cpu_use: CpuUse::default(),
            costs: None,
            outcome: Outcome { replies_per_s: figure, p99_us: figure, ..Outcome::default() },
        }
    }

    #[test]
    fn medians_of_odd_even_and_no_values() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median([]), None);
    }

    #[test]
    fn ratios_keep_states_apart_and_take_the_best_rival() {
        let samples = [
            sample("ours", State::Fast, 600.0),
            sample("ours", State::Slow, 200.0),
            sample("a", State::Fast, 100.0),
            sample("a", State::Slow, 100.0),
            sample("b", State::Fast, 200.0),
            sample("b", State::Mixed, 600.0),
        ];
        let rate =
            Ratio { metric: Metric::RepliesPerS, case: "ours", over: &["a", "b"], goal: None };
        let incomplete = Ratio { over: &["a", "absent"], ..rate };
        let found = ratios(&samples, &[rate, Ratio { metric: Metric::P99Us, ..rate }, incomplete]);
        let values: Vec<_> = found.iter().map(|summary| summary.value).collect();
        let expected = |all, fast| ByState { all: Some(all), fast: Some(fast), slow: None };
        assert_eq!(values, [expected(1.0, 3.0), expected(4.0, 6.0)]);
    }
}
