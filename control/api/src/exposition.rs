//! Figures in Prometheus's text format. They are gathered when a scrape asks, so nothing is
//! registered and nothing is counted twice.

use iacp_planes::LatencyReport;
use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

/// One scrape's families.
#[derive(Default)]
pub struct Exposition(Vec<MetricFamily>);

/// Takes one family's series.
pub struct Family<'a>(&'a mut MetricFamily);

/// Label names and values.
pub type Labels<'a> = &'a [(&'a str, &'a str)];

impl Exposition {
    /// `iacp_` goes before the name, and `_total` after it.
    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(&format!("{name}_total"), help, MetricType::COUNTER)
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::GAUGE)
    }

    pub fn histogram(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::HISTOGRAM)
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType) -> Family<'_> {
        let mut family = MetricFamily::default();
        family.set_name(format!("iacp_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        self.0.push(family);
        Family(self.0.last_mut().expect("it was just added"))
    }

    pub(crate) fn render(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder.encode_to_string(&self.0).expect("each family has a name and a series")
    }
}

impl Family<'_> {
    /// For a family with one series and no labels.
    pub fn is(mut self, value: impl Figure) {
        self.add(&[], value);
    }

    pub fn add(&mut self, labels: Labels<'_>, value: impl Figure) {
        let mut metric = labelled(labels);
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value.figure());
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value.figure());
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
    }

    pub fn add_times(&mut self, labels: Labels<'_>, times: &LatencyReport) {
        let LatencyReport { bounds_us, counts, sum_us } = times;
        let (mut histogram, mut metric, mut below) = (Histogram::default(), labelled(labels), 0);
        let bucket = |(&bound_us, count): (&u64, &u64)| {
            let mut bucket = Bucket::default();
            below += count;
            bucket.set_upper_bound(bound_us as f64 / 1e6);
            bucket.set_cumulative_count(below);
            bucket
        };
        histogram.set_bucket(bounds_us.iter().zip(counts).map(bucket).collect());
        histogram.set_sample_count(counts.iter().sum());
        histogram.set_sample_sum(*sum_us as f64 / 1e6);
        metric.set_histogram(histogram);
        self.0.mut_metric().push(metric);
    }
}

fn labelled(labels: Labels<'_>) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

/// What a series can hold.
pub trait Figure {
    fn figure(self) -> f64;
}

impl Figure for u64 {
    fn figure(self) -> f64 {
        self as f64
    }
}

impl Figure for usize {
    fn figure(self) -> f64 {
        self as f64
    }
}

impl Figure for bool {
    fn figure(self) -> f64 {
        u8::from(self).into()
    }
}

/// In seconds.
impl Figure for std::time::Duration {
    fn figure(self) -> f64 {
        self.as_secs_f64()
    }
}
