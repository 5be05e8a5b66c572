//! How far the job is, what it has cost, and how long it will take.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// How often a log gets a line, where there is no terminal for a bar.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub succeeded: u64,
    pub failed: u64,
}

/// What this run has used.
#[derive(Default)]
pub struct Spending {
    pub tokens: u64,
    /// `None` until a call has had a price.
    pub cost: Option<f64>,
    /// Calls that used tokens and had no price.
    pub unpriced: u64,
    /// What the results of earlier runs cost.
    pub earlier: f64,
}

impl std::fmt::Display for Spending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} tokens", self.tokens)?;
        let Some(cost) = self.cost else { return Ok(()) };
        write!(f, ", cost {cost:.4}")?;
        if self.earlier > 0.0 {
            write!(f, " ({:.4} with earlier runs)", cost + self.earlier)?;
        }
        if self.unpriced > 0 {
            write!(f, " and {} calls with no price", self.unpriced)?;
        }
        Ok(())
    }
}

/// Starts to show `bar`, with the time that is left if it has a length.
pub fn show(bar: &ProgressBar) -> anyhow::Result<()> {
    let template = match bar.length() {
        Some(_) => "{wide_bar} {pos}/{len} lines, {msg}, {eta} left",
        None => "{spinner} {pos} lines, {msg}, {elapsed}",
    };
    bar.set_style(ProgressStyle::with_template(template)?);
    bar.set_message(Spending::default().to_string());
    if stderr().is_terminal() {
        bar.enable_steady_tick(Duration::from_millis(200));
    } else {
        tokio::spawn(log(bar.clone()));
    }
    Ok(())
}

async fn log(bar: ProgressBar) {
    loop {
        tokio::time::sleep(LOG_EVERY).await;
        let (sent, spent) = (bar.position(), bar.message());
        match bar.length().filter(|_| sent > 0) {
            Some(all) => {
                eprintln!("{sent}/{all} lines, {spent}, {} left", HumanDuration(bar.eta()));
            }
            None => eprintln!("{sent} lines, {spent}"),
        }
    }
}
