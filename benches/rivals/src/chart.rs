//! Draws the medians: a panel for each group of cases, and a bar for each state of the machine.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::lineup::Metric;
use crate::report::Report;
use crate::summary::CaseSummary;

const FONT: &str = "sans-serif";
const WIDTH: u32 = 900;
const HEADER_HEIGHT: u32 = 64;
const PANEL_TITLE_HEIGHT: u32 = 40;
const CASE_HEIGHT: u32 = 42;
const LABEL_WIDTH: u32 = 170;
const STATES: [(&str, RGBColor); 3] = [
    ("all rounds", RGBColor(150, 150, 150)),
    ("fast state", RGBColor(0, 114, 178)),
    ("slow state", RGBColor(230, 159, 0)),
];

fn group_and_label(case: &CaseSummary) -> (&'static str, &'static str) {
    case.case.split_once('/').unwrap_or(("", case.case))
}

fn panel_height(cases: &[&CaseSummary]) -> u32 {
    PANEL_TITLE_HEIGHT + CASE_HEIGHT * cases.len() as u32
}

pub fn draw(report: &Report) -> Result<String> {
    let mut panels: Vec<Vec<&CaseSummary>> = Vec::new();
    for case in &report.cases {
        let group = group_and_label(case).0;
        match panels.iter_mut().find(|panel| group_and_label(panel[0]).0 == group) {
            Some(panel) => panel.push(case),
            None => panels.push(vec![case]),
        }
    }
    let height = HEADER_HEIGHT + panels.iter().map(|cases| panel_height(cases)).sum::<u32>() + 10;

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let (processor, rounds) = (&report.hardware.processor, report.method.rounds);
        let title = format!("{processor}: medians of {rounds} interleaved rounds");
        page.draw(&Text::new(title, (12, 12), (FONT, 20)))?;
        for ((state, colour), x) in STATES.iter().zip((12..).step_by(120)) {
            page.draw(&Rectangle::new([(x, 42), (x + 12, 54)], colour.filled()))?;
            page.draw(&Text::new(*state, (x + 18, 43), (FONT, 15)))?;
        }
        let (_, mut rest) = page.split_vertically(HEADER_HEIGHT);
        for cases in &panels {
            let (area, below) = rest.split_vertically(panel_height(cases));
            panel(&area, cases)?;
            rest = below;
        }
        page.present()?;
    }
    Ok(svg)
}

fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, cases: &[&CaseSummary]) -> Result<()> {
    let (unit, scale) = match cases[0].metric {
        Metric::RepliesPerS => ("thousand replies a second (more is better)", 1e-3),
        Metric::P99Us => ("p99 in microseconds (less is better)", 1.0),
    };
    let bars = |case: &CaseSummary| {
        let medians = if case.metric == Metric::P99Us { case.p99_us } else { case.replies_per_s };
        [medians.all, medians.fast, medians.slow].map(|median| median.map(|value| value * scale))
    };
    let cores = if cases[0].costs.is_some() {
        "seven servers and a client on two cores"
    } else {
        "one core"
    };
    let title = format!("{}, {cores}: {unit}", group_and_label(cases[0]).0);
    area.draw(&Text::new(title, (12, 16), (FONT, 17, FontStyle::Bold)))?;

    let longest = cases.iter().flat_map(|case| bars(case)).flatten().fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .margin_top(PANEL_TITLE_HEIGHT)
        .margin_left(LABEL_WIDTH)
        .build_cartesian_2d(0.0..longest * 1.3, -(cases.len() as f64)..0.0)?;
    let text = |side| TextStyle::from((FONT, 14)).pos(Pos::new(side, VPos::Center));
    for (row, case) in cases.iter().enumerate() {
        let top = -(row as f64);
        let label = Text::new(group_and_label(case).1, (-8, 0), text(HPos::Right));
        chart.plotting_area().draw(&(EmptyElement::at((0.0, top - 0.42)) + label))?;
        let note = if case.generator_limited > 0 { " (generator-limited at times)" } else { "" };
        for (slot, (value, (_, colour))) in bars(case).into_iter().zip(STATES).enumerate() {
            let Some(value) = value else { continue };
            let y = top - 0.28 * slot as f64;
            chart.draw_series([Rectangle::new([(0.0, y), (value, y - 0.26)], colour.filled())])?;
            let decimals = usize::from(value < 20.0);
            let figure = format!("{value:.decimals$}{}", if slot == 0 { note } else { "" });
            let figure = Text::new(figure, (5, 0), text(HPos::Left));
            chart.draw_series([EmptyElement::at((value, y - 0.13)) + figure])?;
        }
    }
    Ok(())
}
