//! The names of the keys. They are part of the stored format, which `docs/formats.md` describes.

use std::fmt::Display;

use tower_weir::__fleet::{RecordKind, RecordReport};
use tower_weir::Identity;

pub(crate) struct Keys {
    /// The prefix, and the version of the format.
    start: String,
}

impl Keys {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { start: format!("{prefix}:v1") }
    }

    pub(crate) fn processes(&self) -> String {
        format!("{}:processes", self.start)
    }

    /// The index of the cached answers, by which their size is bounded.
    pub(crate) fn answers(&self) -> String {
        format!("{}:answers", self.start)
    }

    /// `key` is an [`Identity`], or its hexadecimal digits.
    pub(crate) fn answer(&self, key: impl Display) -> String {
        format!("{}:answer:{{{key}}}", self.start)
    }

    pub(crate) fn lease(&self, key: Identity) -> String {
        format!("{}:lease:{{{key}}}", self.start)
    }

    /// The keys of one exchange. They have the hash tag of the last, so that they share a slot.
    pub(crate) fn records(&self, reports: &[RecordReport]) -> Vec<String> {
        let tag = reports.last().map(digest).unwrap_or_default();
        let key = |(index, report): (usize, &RecordReport)| {
            let kind = match report.kind {
                RecordKind::Lane => "lane",
                RecordKind::Global => "global",
                RecordKind::Budget => "budget",
            };
            match index + 1 == reports.len() {
                true => format!("{}:{kind}:{{{tag}}}", self.start),
                false => format!("{}:{kind}:{{{tag}}}:{}", self.start, digest(report)),
            }
        };
        reports.iter().enumerate().map(key).collect()
    }
}

fn digest(report: &RecordReport) -> String {
    blake3::hash(report.name.as_bytes()).to_hex()[..32].into()
}
