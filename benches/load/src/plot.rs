//! Draws a sweep: replies against load and the line rate, and latency against load.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::{Outcome, Report};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

const FONT: &str = "sans-serif";
const GOOD: RGBColor = RGBColor(0, 114, 178);
const BAD: RGBColor = RGBColor(213, 94, 0);
const LOAD_AXIS: &str = "offered, thousand requests a second";

pub(crate) fn sweep(report: &Report) -> Drawn<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (900, 760)).into_drawing_area();
        page.fill(&WHITE)?;
        let (upper, lower) = page.titled(&headline(report), (FONT, 20))?.split_vertically(360);
        let offered = report.steps.iter().map(|step| step.offered_per_s / 1e3);
        let widest = offered.fold(1e-3, f64::max) * 1.05;
        throughput(&upper, report, widest)?;
        latency(&lower, report, widest)?;
        page.present()?;
    }
    Ok(svg)
}

fn headline(report: &Report) -> String {
    let mut text = format!("Highest lossless rate: {:.0} a second", report.highest_lossless_per_s);
    if let Some(share) = report.line_rate_share {
        text += &format!(", {:.1}% of line rate", share * 100.0);
    }
    if report.generator_limited {
        text += " (limited by the generator)";
    }
    text
}

fn throughput(area: &Area<'_>, report: &Report, widest: f64) -> Drawn<()> {
    let line_rate = report.line_rate_per_s.map(|rate| rate / 1e3);
    let tallest = widest.max(line_rate.unwrap_or(0.0) * 1.05);
    let mut chart = frame(area).build_cartesian_2d(0.0..widest, 0.0..tallest)?;
    let y_axis = "thousand replies a second";
    chart.configure_mesh().max_light_lines(0).x_desc(LOAD_AXIS).y_desc(y_axis).draw()?;
    if let Some(rate) = line_rate {
        chart
            .draw_series(LineSeries::new([(0.0, rate), (widest, rate)], BLACK.stroke_width(2)))?
            .label("line rate")
            .legend(|(x, y)| PathElement::new([(x - 6, y), (x + 6, y)], BLACK.stroke_width(2)));
    }
    for (label, lossless, colour) in [("lossless", true, GOOD), ("lossy or behind", false, BAD)] {
        let steps = report.steps.iter().filter(|step| step.lossless == lossless);
        let points = steps.map(|step| (step.offered_per_s / 1e3, step.outcome.replies_per_s / 1e3));
        chart
            .draw_series(points.map(|point| Circle::new(point, 4, colour.filled())))?
            .label(label)
            .legend(move |point| Circle::new(point, 4, colour.filled()));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::MiddleLeft).background_style(WHITE).draw()
}

fn latency(area: &Area<'_>, report: &Report, widest: f64) -> Drawn<()> {
    let answered = || report.steps.iter().filter(|step| step.outcome.replies > 0);
    let slowest = answered().map(|step| step.outcome.p99_us).fold(10.0, f64::max);
    let mut chart =
        frame(area).build_cartesian_2d(0.0..widest, (1.0..slowest * 2.0).log_scale())?;
    let y_axis = "latency, microseconds";
    chart.configure_mesh().max_light_lines(0).x_desc(LOAD_AXIS).y_desc(y_axis).draw()?;
    let median: fn(&Outcome) -> f64 = |outcome| outcome.p50_us;
    for (label, colour, latency) in [("p50", GOOD, median), ("p99", BAD, |outcome| outcome.p99_us)]
    {
        let points = answered().map(|step| (step.offered_per_s / 1e3, latency(&step.outcome)));
        chart
            .draw_series(LineSeries::new(points, colour.filled()).point_size(3))?
            .label(label)
            .legend(move |point| Circle::new(point, 4, colour.filled()));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE).draw()
}

fn frame<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin(16).x_label_area_size(40).y_label_area_size(70);
    builder
}
