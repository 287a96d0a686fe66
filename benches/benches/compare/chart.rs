//! The ratios as an SVG bar chart. It brings its own background, so it reads on any page.

use std::fmt::{self, Write};

use crate::catalog::Entry;
use crate::figures::Figures;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 24.0;
const BARS_LEFT: f64 = 250.0;
const BARS_TOP: f64 = 84.0;
const LONGEST_BAR: f64 = 430.0;
const ROW: f64 = 26.0;
/// A longer bar is drawn broken, so that one outlier does not flatten the rest.
const LARGEST_RATIO: f64 = 12.0;

const STYLE: &str = "
text { font-family: 'Segoe UI', Helvetica, Arial, sans-serif; font-size: 14px; fill: #1f2328 }
.title { font-size: 18px; font-weight: bold }
.value { font-weight: bold }
.quiet { font-size: 12px; fill: #59636e }
.page { fill: #ffffff }
.bar { fill: #3987e5 }
.level { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .quiet { fill: #9198a1 }
  .page { fill: #0d1117 }
  .level { stroke: #f0f6fc }
}
";

/// Draws the cases that have a caption.
pub fn draw(entries: &[Entry], figures: &Figures) -> Result<String, fmt::Error> {
    let bar = |entry: &Entry| entry.caption.zip(figures.get(&entry.name)?.median("ratio"));
    let bars: Vec<_> = entries.iter().filter_map(bar).collect();
    let largest = bars.iter().map(|bar| bar.1).fold(1.0, f64::max).min(LARGEST_RATIO);
    let unit = LONGEST_BAR / largest;
    let bottom = BARS_TOP + ROW * bars.len() as f64;
    let height = bottom + 40.0;

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>Speed of qwp-sender relative to questdb-rs</title>
<style>{STYLE}</style>
<rect class="page" width="{WIDTH}" height="{height}" rx="8"/>
<text class="title" x="{MARGIN}" y="38">Times as fast as questdb-rs</text>
<text class="quiet" x="{MARGIN}" y="60">Medians, to the last ack. Except over HTTP, the server is a loopback sink that does no work.</text>"#
    )?;
    for (index, (caption, ratio)) in bars.into_iter().enumerate() {
        let (top, length) = (BARS_TOP + ROW * index as f64, unit * ratio.min(largest));
        let (caption_x, value_x, text_y) = (BARS_LEFT - 10.0, BARS_LEFT + length + 8.0, top + 14.0);
        writeln!(
            svg,
            r#"<text x="{caption_x}" y="{text_y}" text-anchor="end">{caption}</text>
<rect class="bar" x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="18" rx="2"/>
<text class="value" x="{value_x:.1}" y="{text_y}">{ratio:.1}×</text>"#
        )?;
        if ratio > largest {
            let x = value_x - 36.0;
            writeln!(svg, r#"<path class="page" d="M{x:.1} {} h5 l-7 20 h-5 z"/>"#, top - 1.0)?;
        }
    }
    let (x, top, text_y) = (BARS_LEFT + unit, BARS_TOP - 6.0, bottom + 16.0);
    writeln!(
        svg,
        r#"<line class="level" x1="{x:.1}" y1="{top}" x2="{x:.1}" y2="{bottom}" stroke-dasharray="3 3"/>
<text class="quiet" x="{x:.1}" y="{text_y}" text-anchor="middle">questdb-rs = 1×</text>
</svg>"#
    )?;
    Ok(svg)
}
