use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::json;
use weir_sim::{Chat, Embed, Row, Tokens, Workload, embedding, prose, read_trace};

use super::*;

#[tokio::test(start_paused = true)]
async fn answers_are_numbered_and_take_longer_with_their_output() {
    let sim = Sim::new();
    let first = json(send(&sim, Chat::sized(40, 3).request()).await).await;
    assert_eq!(first["choices"][0]["message"]["content"], "1 and the");
    assert_eq!(first["usage"]["total_tokens"], 43);
    assert_eq!(sim.elapsed(), ms(360));

    let capped = Chat::new("Hi").input_tokens(7).output_tokens(500).max_tokens(100).model("a\"b");
    let second = json(send(&sim, capped.request()).await).await;
    assert_eq!((&second["id"], &second["model"]), (&json!("chatcmpl-2"), &json!("a\"b")));
    assert_eq!(second["choices"][0]["finish_reason"], "length");
    assert_eq!(sim.elapsed(), ms(360 + 2300));
    assert_eq!(sim.stats().reported, Tokens { input: 47, output: 103 });
}

#[tokio::test(start_paused = true)]
async fn a_stream_reports_usage_only_when_asked() {
    let sim = Sim::new();
    let response = send(&sim, Chat::sized(5, 3).stream().request()).await;
    assert_eq!((sim.elapsed(), sim.stats().open), (ms(300), 1));
    let (bare, _) = events(response).await;
    assert_eq!((bare.len(), sim.elapsed(), sim.stats().open), (6, ms(360), 0));
    assert_eq!(sim.stats().reported, Tokens::default());

    let (mut full, _) =
        events(send(&sim, Chat::sized(5, 3).stream_with_usage().request()).await).await;
    assert_eq!(full.pop().unwrap(), "[DONE]");
    let chunks: Vec<Value> = full.iter().map(|data| serde_json::from_str(data).unwrap()).collect();
    let text = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str());
    assert_eq!(text.collect::<Vec<_>>(), ["", "2", " and", " the"]);
    assert_eq!(chunks[5]["usage"]["completion_tokens"], 3);
    assert_eq!(sim.stats().reported, Tokens { input: 5, output: 3 });
    assert_eq!(sim.stats().charged, Tokens { input: 10, output: 6 });
}

#[tokio::test(start_paused = true)]
async fn a_vector_depends_on_its_input_alone() {
    let sim = Sim::new();
    let both = json(send(&sim, Embed::new(["one", "two words"]).request()).await).await;
    assert_eq!(both["data"][1]["embedding"], json!(embedding("two words")));
    assert_ne!(both["data"][0]["embedding"], both["data"][1]["embedding"]);
    assert_eq!(both["usage"]["prompt_tokens"], 3);

    let packed = json(send(&sim, Embed::new("one").base64().request()).await).await;
    let bytes = BASE64_STANDARD.decode(packed["data"][0]["embedding"].as_str().unwrap()).unwrap();
    let floats = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    assert_eq!(floats.collect::<Vec<_>>(), embedding("one"));
}

#[tokio::test(start_paused = true)]
async fn one_bad_input_fails_the_whole_call_and_costs_nothing() {
    let sim = Sim::new();
    for input in [json!(["fine", ""]), json!(["fine", prose(8193)]), json!([])] {
        assert_eq!(send(&sim, Embed::new(input).request()).await.status(), 400);
    }
    assert_eq!((sim.stats().failed, sim.stats().charged.total()), (3, 0));
}

#[tokio::test]
async fn both_http_versions_are_served_and_connections_are_counted() {
    let server = Sim::builder().instant().build().serve().await.unwrap();
    for (http2, connections) in [(false, 1), (true, 2)] {
        let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
        let chat = Chat::new("Hi").stream().to(server.url()).request();
        let models = Request::get(server.url() + "/v1/models").body(Full::default()).unwrap();
        for request in [chat, models] {
            let response = client.request(request).await.unwrap();
            assert_eq!(response.status(), 200);
            response.collect().await.unwrap();
        }
        assert_eq!(server.connections(), connections);
    }
}

#[test]
fn a_workload_misstates_sizes_by_its_noise() {
    let rows = [Row { at: Duration::ZERO, input: 1000, output: 5 }];
    let jobs = Workload::new(&rows, Chat::new(""), 0.08).jobs(1).take(10_000);
    let errors: Vec<f64> = jobs.map(|job| job.input as f64 / 1000.0 - 1.0).collect();
    let mean = errors.iter().sum::<f64>() / 10_000.0;
    let deviation = (errors.iter().map(|error| error * error).sum::<f64>() / 10_000.0).sqrt();
    assert!(mean.abs() < 0.003 && (deviation - 0.08).abs() < 0.003, "{mean} {deviation}");
}

#[test]
#[ignore = "needs the Azure trace in ../shared/data"]
fn the_conversation_trace_has_its_published_size() {
    let checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let rows =
        read_trace(format!("{checkout}/../shared/data/AzureLLMInferenceTrace_conv.csv")).unwrap();
    assert_eq!(rows.len(), 19_366);
    assert_eq!(rows.iter().map(|row| row.input).sum::<u64>() / 19_366, 1154);
    assert_eq!(rows[19_365].at.as_secs() / 60, 58);
}
