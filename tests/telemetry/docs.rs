//! Keeps `docs/observability.md` true to the code.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::capture::Capture;
use crate::mixed;

const MANUAL: &str = include_str!("../../docs/observability.md");
const METRICS: &str = include_str!("../../crates/tower-weir/src/support/telemetry/mod.rs");

fn section(title: &str) -> &'static str {
    MANUAL.split("\n## ").find(|section| section.starts_with(title)).unwrap()
}

fn rows(title: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let rows = section(title).lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect())
}

fn code(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

#[test]
fn each_metric_is_listed_once_with_its_type() {
    let defined = METRICS.lines().filter_map(|line| {
        let (before, after) = line.split_once(" = \"weir_")?;
        let kind = before.rsplit(' ').next()?.to_lowercase();
        Some(format!("`weir_{}` {kind}", after.split('"').next()?))
    });
    assert_eq!(sorted(rows("Metrics").map(|row| row[..2].join(" "))), sorted(defined));
}

#[tokio::test(start_paused = true)]
async fn each_label_and_field_is_listed_once() {
    let capture = Capture::start();
    let run = mixed::run(0).await;

    for line in capture.page().lines().filter(|line| line.starts_with("weir_")) {
        let listed = rows("Metrics").find(|row| line.starts_with(row[0].trim_matches('`')));
        let pairs = line.split(['{', ',']).skip(1).filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(label, _)| label).filter(|&label| label != "quantile");
        assert_eq!(sorted(code(listed.expect(line)[2])), sorted(labels), "{line}");
    }

    let fields = capture.spans()[0].metadata.fields().iter().map(|field| field.name());
    assert_eq!(sorted(rows("The span").flat_map(|row| code(row[0]))), sorted(fields));

    for event in capture.events().iter().filter(|event| !event.fields.contains_key("code")) {
        let message = event.get("message");
        let row = rows("Events").find(|row| code(row[0]).eq([message])).expect(message);
        let fields = event.fields.keys().copied().filter(|&field| field != "message");
        assert!(row[1].contains(&event.level().as_str().to_lowercase()), "{message}");
        assert_eq!(sorted(code(row[2])), sorted(fields), "{message}");
    }

    let snapshot = serde_json::to_value(run.weir.snapshot()).unwrap();
    for row in rows("The snapshot") {
        let path = row[0].trim_matches('`').replace("[].", "/0/");
        let part = snapshot.pointer(&format!("/{path}/0")).and_then(Value::as_object).expect(&path);
        let fields = part.keys().map(String::as_str);
        assert_eq!(sorted(code(row[1])), sorted(fields), "{path}");
    }
    let parts = rows("The snapshot").filter(|row| !row[0].contains('.')).count();
    assert_eq!(parts, snapshot.as_object().unwrap().len());
}

fn rules() -> &'static str {
    section("Alert rules").split("```").nth(1).unwrap().trim_start_matches("yaml")
}

#[test]
fn the_alert_rules_use_metrics_that_exist() {
    let words = rules().split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("weir_")) {
        assert!(METRICS.contains(&format!("\"{}\"", name.trim_end_matches("_bucket"))), "{name}");
    }
    assert_eq!(rules().matches("- alert:").count(), 3);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alert_rules() {
    let mut promtool = Command::new("promtool");
    let promtool = promtool.args(["check", "rules", "/dev/stdin"]).stdin(Stdio::piped());
    let mut promtool = promtool.spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(rules().as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}
