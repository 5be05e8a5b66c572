//! Draws the quota used and the 429s of each minute, as SVG.

use std::fmt::Write;
use std::time::Duration;

use super::case::Case;
use super::client::Client;
use super::run::{LENGTH, Run};

const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#cc79a7", "#009e73"];
const MINUTES: u64 = LENGTH.as_secs() / 60;
const PANEL: (f64, f64) = (330.0, 170.0);
const TOP: f64 = 62.0;

/// Each minute's value, for each client.
type Series = Vec<Vec<f64>>;

pub fn draw(case: &Case, runs: &[(Client, Run)]) -> Result<String, std::fmt::Error> {
    let series = |value: &dyn Fn(&Run, std::ops::Range<Duration>) -> f64| -> Series {
        let minute = |n| Duration::from_secs(60 * n)..Duration::from_secs(60 * n + 60);
        runs.iter().map(|(_, run)| (0..MINUTES).map(|n| value(run, minute(n))).collect()).collect()
    };
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 810 276" font-family="sans-serif" font-size="12" fill="#333">
<rect width="810" height="276" fill="#fff"/>
"##,
    );
    for (index, ((client, _), colour)) in runs.iter().zip(COLOURS).enumerate() {
        let (x, name) = (50 + index * 185, client.name());
        writeln!(svg, r#"<path d="M{x} 16h20" stroke="{colour}" stroke-width="3"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="20">{name}</text>"#, x + 26)?;
    }
    let used = series(&|run, span| 100.0 * run.used(case, &span));
    panel(&mut svg, 50.0, "Quota used, in percent", 120.0, &used)?;
    let refused = series(&|run, span| run.timeline.refused(span) as f64);
    let most = refused.iter().flatten().copied().fold(1.0, f64::max);
    let step = 10_f64.powf((most / 6.0).log10().floor().max(0.0));
    panel(&mut svg, 450.0, "429s a minute", (most / 6.0 / step).ceil() * step * 6.0, &refused)?;
    Ok(svg + "</svg>\n")
}

fn panel(svg: &mut String, left: f64, title: &str, most: f64, series: &Series) -> std::fmt::Result {
    let x = |minute: f64| left + PANEL.0 * minute / MINUTES as f64;
    let y = |value: f64| TOP + PANEL.1 * (1.0 - (value / most).min(1.0));
    writeln!(svg, r#"<text x="{left}" y="{}" font-weight="bold">{title}</text>"#, TOP - 14.0)?;
    for value in (0..=6).map(|tick| most * f64::from(tick) / 6.0) {
        let (y, text_x) = (y(value), left - 6.0);
        writeln!(svg, r##"<path d="M{left} {y:.1}h{}" stroke="#ddd"/>"##, PANEL.0)?;
        writeln!(
            svg,
            r#"<text x="{text_x}" y="{:.1}" text-anchor="end">{value:.0}</text>"#,
            y + 4.0
        )?;
    }
    for minute in (0..=MINUTES).step_by(10) {
        let (x, y) = (x(minute as f64), y(0.0) + 20.0);
        writeln!(svg, r#"<text x="{x}" y="{y}" text-anchor="middle">{minute} min</text>"#)?;
    }
    for (values, colour) in series.iter().zip(COLOURS).rev() {
        write!(svg, r#"<polyline fill="none" stroke="{colour}" stroke-width="2" points=""#)?;
        for (minute, &value) in values.iter().enumerate() {
            write!(svg, "{:.1},{:.1} ", x(minute as f64 + 0.5), y(value))?;
        }
        writeln!(svg, r#""/>"#)?;
    }
    Ok(())
}
