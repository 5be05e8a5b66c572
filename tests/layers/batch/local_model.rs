//! Batches against llama.cpp, on the real clock.

use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::TokioExecutor;
use tokio::sync::Mutex;
use tower_weir::Weir;

use super::*;

/// Of two texts that the server works on at once, it gives the longer a vector that is off by far
/// more than rounding, with or without the layer. So it must have no other work.
static SERVER: Mutex<()> = Mutex::const_new(());

fn client(layer: BatchLayer) -> Weir<Error> {
    layer.max_delay(ms(200)).layer(Client::builder(TokioExecutor::new()).build_http())
}

fn embed(input: impl Into<Value>) -> Embed {
    Embed::new(input).model("smol").to("http://127.0.0.1:18080")
}

fn vectors(answers: &[Answer]) -> Vec<Vec<f64>> {
    let items = answers.iter().flat_map(|answer| answer.json()["data"].as_array().unwrap().clone());
    items.map(|mut item| serde_json::from_value(item["embedding"].take()).unwrap()).collect()
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

#[tokio::test]
#[ignore = "needs ../shared/local-model/serve running on its default port"]
async fn batched_vectors_match_unbatched_ones_within_the_servers_rounding() {
    let _server = SERVER.lock().await;
    // These have equally many tokens, for the same reason.
    let things = ["river", "house", "road", "tree", "horse", "boat", "field", "wall", "bridge"];
    let texts = things.map(|thing| format!("The {thing} is by the \"old\" café,\nas it was."));
    let (mut alone, one_by_one) = (Vec::new(), client(BatchLayer::new().max_inputs(1)));
    for text in &texts {
        alone.push(send(&one_by_one, embed(&**text)).await);
    }
    let calls = texts.chunks(3).flat_map(|three| [embed(&*three[0]), embed(&three[1..])]);
    let merged = send_all(&client(BatchLayer::new()), calls).await;
    assert_eq!(merged.iter().map(tokens).sum::<u64>(), alone.iter().map(tokens).sum::<u64>());

    let (alone, merged) = (vectors(&alone), vectors(&merged));
    assert_eq!(merged.len(), texts.len());
    for (n, vector) in merged.iter().enumerate() {
        println!("{:e}", distance(vector, &alone[n]));
        let matches = (0..texts.len()).filter(|&m| distance(vector, &alone[m]) <= 1e-6);
        assert_eq!(matches.collect::<Vec<_>>(), [n]);
    }
}

#[tokio::test]
#[ignore = "needs ../shared/local-model/serve running on its default port"]
async fn an_input_too_long_for_the_server_fails_only_its_own_caller() {
    let _server = SERVER.lock().await;
    let calls = [embed("short"), embed(weir_sim::prose(5000)), embed("brief")];
    let answers = send_all(&client(BatchLayer::new()), calls.map(Embed::base64)).await;
    assert_eq!(answers.iter().map(Answer::is_ok).collect::<Vec<_>>(), [true, false, true]);
}
