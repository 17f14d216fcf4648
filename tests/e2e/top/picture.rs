//! An emulator's screen as SVG, cell for cell.

use vt100::{Cell, Color, Screen};

const CELL_WIDTH: u16 = 8;
const CELL_HEIGHT: u16 = 15;
const BACKGROUND: &str = "#14171c";

/// Whether it is inverted, and the attributes of its text.
fn style(cell: &Cell) -> (bool, String) {
    let colour = match cell.fgcolor() {
        _ if cell.inverse() => BACKGROUND,
        Color::Idx(1) => "#f47067",
        Color::Idx(2) => "#57ab5a",
        Color::Idx(3) => "#daaa3f",
        Color::Idx(6) => "#39c5cf",
        Color::Idx(8) => "#636e7b",
        _ => "#cdd9e5",
    };
    let weight = if cell.bold() { " font-weight=\"bold\"" } else { "" };
    let opacity = if cell.dim() { " opacity=\".5\"" } else { "" };
    (cell.inverse(), format!("fill=\"{colour}\"{weight}{opacity}"))
}

pub fn svg(screen: &Screen) -> String {
    let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
    let (width, height) = (columns * CELL_WIDTH + 16, rows * CELL_HEIGHT + 16);
    let mut lines = vec![format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"-8 -8 {width} {height}\" \
         font-family=\"DejaVu Sans Mono,Menlo,Consolas,monospace\" font-size=\"13.3\">\n\
         <rect x=\"-8\" y=\"-8\" width=\"{width}\" height=\"{height}\" rx=\"6\" fill=\"{BACKGROUND}\"/>"
    )];
    for row in 0..rows {
        let cells = Vec::from_iter((0..columns).flat_map(|at| Some((at, screen.cell(row, at)?))));
        for run in cells.chunk_by(|one, other| style(one.1) == style(other.1)) {
            let ((is_inverted, attributes), y) = (style(run[0].1), row * CELL_HEIGHT);
            let (x, width) = (run[0].0 * CELL_WIDTH, run.len() as u16 * CELL_WIDTH);
            lines.extend(is_inverted.then(|| {
                format!("<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{CELL_HEIGHT}\" fill=\"#adbac7\"/>")
            }));
            // Each word has its own place, so that the columns hold in any font.
            let is_blank = |(_, cell): &(u16, &Cell)| cell.contents().trim().is_empty();
            for word in run.split(is_blank).filter(|word| !word.is_empty()) {
                let text: String = word.iter().map(|(_, cell)| cell.contents()).collect();
                let text = text.replace('&', "&amp;").replace('<', "&lt;");
                let (x, width) = (word[0].0 * CELL_WIDTH, word.len() as u16 * CELL_WIDTH);
                lines.push(format!(
                    "<text x=\"{x}\" y=\"{}\" textLength=\"{width}\" {attributes}>{text}</text>",
                    y + 12
                ));
            }
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
