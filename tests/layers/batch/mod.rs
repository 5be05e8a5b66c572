mod cached;
mod failures;
mod local_model;
mod merging;
mod quota;

use serde_json::{Value, json};
use tower::Layer;
use tower_weir::BatchLayer;
use weir_sim::{Embed, Fault, Sim, embedding};

use crate::support::*;

fn batched(sim: &Sim) -> Client {
    BatchLayer::new().layer(sim.clone())
}

/// Calls for one input each.
fn singles(count: usize) -> impl Iterator<Item = Embed> {
    (0..count).map(|n| Embed::new(format!("text {n}")))
}

/// The `input` of each call that reached the simulator.
fn inputs(sim: &Sim) -> Value {
    let input = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["input"].take();
    sim.requests().iter().map(|request| input(request.body())).collect()
}

/// How many inputs each call to the simulator had.
fn sizes(sim: &Sim) -> Vec<usize> {
    let size = |input: &Value| input.as_array().map_or(1, Vec::len);
    inputs(sim).as_array().unwrap().iter().map(size).collect()
}

fn tokens(answer: &Answer) -> u64 {
    answer.json()["usage"]["prompt_tokens"].as_u64().unwrap()
}

#[track_caller]
fn assert_embeds(answer: &Answer, texts: &[&str]) {
    let item = |(index, text): (usize, &&str)| json!({ "object": "embedding", "index": index, "embedding": embedding(text) });
    assert_eq!(answer.json()["data"], texts.iter().enumerate().map(item).collect::<Value>());
    assert_eq!(answer.json()["object"], "list");
}

#[track_caller]
fn assert_singles(answers: &[Answer]) {
    for (n, answer) in answers.iter().enumerate() {
        assert_embeds(answer, &[&format!("text {n}")]);
    }
}
