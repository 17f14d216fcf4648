//! Draws a frame. All of it fits 80 by 24, and more room brings more rows and a history.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use iacp_planes::LaneReport;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Cell, Paragraph, Row, Sparkline, Table, TableState};

use super::frame::{Frame, Quorum, Rates, Thread, Traffic};

/// Frames, which is more than a terminal has columns.
const HISTORY: usize = 512;
const SUMMARY_ROWS: u16 = 5;
const LEAST_DETAIL_ROWS: u16 = 7;
const HISTORY_ROWS: u16 = 7;
const WIDE: u16 = 110;
const BAR_CELLS: usize = 10;

type Canvas<'a> = ratatui::Frame<'a>;

#[derive(Default)]
pub struct View {
    frame: Option<Box<Frame>>,
    /// Why the frame is not the latest.
    outage: Option<String>,
    /// Packets a second, newest last.
    history: VecDeque<u64>,
    /// Row 0 is the total.
    selected: usize,
    table: TableState,
}

impl View {
    pub fn absorb(&mut self, frame: anyhow::Result<Box<Frame>>) {
        self.outage = frame.as_ref().err().map(|error| format!("{error:#}"));
        self.history.push_back(frame.as_ref().map_or(0, |it| it.total.packets_per_s as u64));
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
        self.frame = frame.ok().or(self.frame.take());
        self.select(0);
    }

    pub fn select(&mut self, rows: isize) {
        let last = self.frame.as_ref().map_or(0, |frame| frame.threads.len());
        self.selected = self.selected.saturating_add_signed(rows).min(last);
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_>) {
        let area = canvas.area();
        let Some(frame) = &self.frame else {
            return canvas.render_widget(self.outage.as_deref().unwrap_or("measuring..."), area);
        };
        let rows = u16::try_from(frame.threads.len() + 2).unwrap_or(u16::MAX);
        let room = area.height.saturating_sub(SUMMARY_ROWS + LEAST_DETAIL_ROWS + 1);
        let history_rows = if room.saturating_sub(rows) >= HISTORY_ROWS { HISTORY_ROWS } else { 0 };
        let heights = [
            Length(SUMMARY_ROWS),
            Length(rows.min(room)),
            Fill(1),
            Length(history_rows),
            Length(1),
        ];
        let [top, middle, details, history, keys] = Layout::vertical(heights).areas(area);

        canvas.render_widget(summary(frame, self.outage.as_deref()), top);
        self.table.select(Some(self.selected));
        canvas.render_stateful_widget(threads(frame, area.width >= WIDE), middle, &mut self.table);
        let worker = self.selected.checked_sub(1).and_then(|at| frame.threads.get(at));
        let worker = worker.and_then(|it| Some((it.name.as_str(), it.traffic.as_ref()?)));
        let (name, traffic) = worker.unwrap_or(("all", &frame.total));
        draw_details(canvas, details, name, traffic);

        let shown = self.history.len().saturating_sub(history.width.saturating_sub(2).into());
        let shown: Vec<_> = self.history.range(shown..).copied().collect();
        let peak = scaled(shown.iter().max().copied().unwrap_or(0) as f64);
        let block = panel(format!("packets/s, peak {peak}"));
        canvas.render_widget(Sparkline::default().data(shown).cyan().block(block), history);
        canvas.render_widget("up, down: choose a worker   q: quit".dim(), keys);
        if self.outage.is_some() {
            canvas.buffer_mut().set_style(middle.union(details), Style::new().dim());
        }
    }
}

fn summary<'a>(frame: &'a Frame, outage: Option<&'a str>) -> Paragraph<'a> {
    let Frame { eid, network, backend, peers, records, .. } = frame;
    let line = |label: &str, text: Span<'a>| Line::from(vec![format!("{label:12}").bold(), text]);
    // To the minute once it is days, so that the line keeps its length.
    let uptime_s = frame.uptime_s - if frame.uptime_s > 86_400 { frame.uptime_s % 60 } else { 0 };
    let uptime = humantime::format_duration(Duration::from_secs(uptime_s));
    let state = match (outage, &frame.warnings[..]) {
        (Some(outage), _) => format!("NO ANSWER: {outage}").red().bold(),
        (None, []) => format!("healthy; {records} records").green(),
        (None, warnings) => format!("{}; {records} records", warnings.join(", ")).red().bold(),
    };
    let quorum = match frame.quorum {
        Some(Quorum { roster_version, members, replicas, needed }) => format!(
            "{peers} peers; {needed} of {replicas} replicas needed; roster {roster_version} has {members} members"
        ),
        None => format!("{peers} peers; open overlay"),
    };
    let federation = frame.federation.as_ref().map_or("off".into(), |it| {
        let mut sessions: Vec<_> = it.sessions.iter().collect();
        sessions.sort_by_key(|(_, state)| state.eq_ignore_ascii_case("established"));
        let states: String = sessions.iter().map(|(id, state)| format!("; {id} {state}")).collect();
        let text = format!("{} of {} up, {} records{states}", it.peers, sessions.len(), it.records);
        if it.peers < sessions.len() { text.yellow() } else { text.into() }
    });
    Paragraph::new(vec![
        line("node", format!("{eid:.16} on {network}, {backend}, up {uptime}").into()),
        line("state", state),
        line("quorum", quorum.into()),
        line("federation", federation),
    ])
}

fn threads(frame: &Frame, is_wide: bool) -> Table<'_> {
    let figures = ["wait", "pkt/s", "drop/s", "p50", "p99", "queued"].map(right);
    let heading = ["thread", "cpus", "busy"].map(Cell::from).into_iter().chain(figures);
    let heading = Row::new(heading.chain([" most dropped".into()])).bold().cyan();
    let all = [Cell::from("all"), "".into(), "".into(), "".into()];
    let all = Row::new(all.into_iter().chain(traffic_cells(&frame.total))).bold();
    let widths = [Length(if is_wide { 16 } else { 11 }), Length(6), Length(15), Length(4)];
    let widths = widths.into_iter().chain([Length(6); 5]).chain(is_wide.then_some(Fill(1)));
    Table::new([all].into_iter().chain(frame.threads.iter().map(thread_row)), widths)
        .header(heading)
        .row_highlight_style(Style::new().reversed())
}

fn thread_row(thread: &Thread) -> Row<'_> {
    let colour = match thread.busy {
        0.9.. => Color::Red,
        0.7.. => Color::Yellow,
        _ => Color::Green,
    };
    let filled = (thread.busy * BAR_CELLS as f64).round() as usize;
    let busy = Line::from(vec![
        "█".repeat(filled).fg(colour),
        "·".repeat(BAR_CELLS.saturating_sub(filled)).dim(),
        format!("{:4.0}%", thread.busy * 100.0).into(),
    ]);
    let blocked = right(format!("{:.0}%", thread.blocked * 100.0));
    let own = [thread.name.as_str().into(), thread.cpus.to_string().into(), busy.into(), blocked];
    Row::new(own.into_iter().chain(thread.traffic.iter().flat_map(traffic_cells)))
}

fn traffic_cells(traffic: &Traffic) -> [Cell<'_>; 6] {
    let worst = ranked(&traffic.drops).first().map(|(reason, _)| format!(" {reason}"));
    let drops = right(scaled(traffic.drops_per_s));
    [
        right(scaled(traffic.packets_per_s)),
        if worst.is_some() { drops.red() } else { drops },
        right(time(traffic.p50_us)),
        right(time(traffic.p99_us)),
        right(traffic.queues.iter().map(|queue| queue.depth).sum::<usize>().to_string()),
        Cell::from(worst.unwrap_or_default()).red(),
    ]
}

fn draw_details(canvas: &mut Canvas<'_>, area: Rect, name: &str, traffic: &Traffic) {
    let areas: [_; 3] = Layout::horizontal([Fill(3), Fill(3), Fill(4)]).areas(area);
    let listed = |rates| {
        ranked(rates).into_iter().map(|(name, rate)| (name.to_owned(), scaled(rate))).collect()
    };
    // The fullest first, and then those that have ever been full.
    let mut queues: Vec<_> = traffic.queues.iter().collect();
    queues.sort_by_key(|it| Reverse(((it.depth * 1000).div_ceil(it.capacity.max(1)), it.refused)));
    let depth = |it: &&LaneReport| (it.name.clone(), format!("{}/{}", it.depth, it.capacity));
    let lists: [(_, Vec<_>); 3] = [
        ("served/s", listed(&traffic.served)),
        ("drops/s", listed(&traffic.drops)),
        ("queues", queues.iter().map(depth).collect()),
    ];
    for ((title, list), area) in lists.into_iter().zip(areas) {
        let width = list.iter().map(|(_, figure)| figure.len()).max().unwrap_or(0);
        let rows = list.into_iter().map(|(name, figure)| Row::new([name.into(), right(figure)]));
        let table = Table::new(rows, [Fill(1), Max(width as u16)]);
        canvas.render_widget(table.block(panel(format!("{name}: {title}"))), area);
    }
}

fn panel(title: String) -> Block<'static> {
    Block::bordered().border_style(Color::DarkGray).title(format!(" {title} ").cyan())
}

fn right<'a>(text: impl Into<Text<'a>>) -> Cell<'a> {
    text.into().right_aligned().into()
}

fn ranked(rates: &Rates) -> Vec<(&str, f64)> {
    let mut ranked: Vec<_> = rates.iter().map(|(name, rate)| (name.as_str(), *rate)).collect();
    ranked.sort_by(|one, other| other.1.total_cmp(&one.1));
    ranked
}

/// In at most six columns.
fn scaled(rate: f64) -> String {
    match rate {
        0.0 => "0".to_owned(),
        ..9.95 => format!("{rate:.1}"),
        ..9_999.5 => format!("{rate:.0}"),
        ..999_950.0 => format!("{:.1}k", rate / 1e3),
        _ => format!("{:.1}M", rate / 1e6),
    }
}

fn time(us: Option<u64>) -> String {
    match us {
        None => "-".to_owned(),
        Some(us @ ..1000) => format!("{us}us"),
        Some(us) => format!("{}ms", us / 1000),
    }
}
