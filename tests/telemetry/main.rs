//! What an operator sees: spans, events, metrics and snapshots.

mod capture;
#[expect(dead_code, reason = "the tests of the layers use the rest")]
#[path = "../layers/support.rs"]
mod support;

mod docs;
mod groups;
mod metrics;
mod mixed;
mod spans;
mod tenants;

fn stack(config: &str) -> tower_weir::WeirLayer {
    let config = format!("prices.sim = {{ input = 2, output = 8 }}\n{config}");
    tower_weir::WeirLayer::from_config(toml::from_str(&config).unwrap()).unwrap()
}
