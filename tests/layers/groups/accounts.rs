//! Calls that refer to something which only one account has.

use std::io;
use std::sync::Arc;

use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::{Layer, service_fn};
use tower_weir::{Body, Target, WeirLayer};

use crate::members::*;
use crate::mock::{Upstream, data, event_stream, paced};
use crate::support::*;

/// Accounts that each know only the names that they have made, which end in `_of_INDEX`.
#[derive(Clone, Default)]
struct Accounts {
    asked: Arc<Mutex<Vec<usize>>>,
    down: Arc<Mutex<Option<usize>>>,
}

impl Accounts {
    fn service(&self) -> Upstream {
        let accounts = self.clone();
        Upstream::new(service_fn(move |request: Request<Body>| {
            let accounts = accounts.clone();
            async move {
                let account = account_of(&request);
                let body = request.into_body().bytes().await.map_err(io::Error::other)?;
                Ok(accounts.answer(account, &String::from_utf8_lossy(&body)))
            }
        }))
    }

    fn answer(&self, account: usize, request: &str) -> Response<Body> {
        self.asked.lock().push(account);
        let with = |status: u16, body: Value| {
            let head =
                Response::builder().status(status).header("content-type", "application/json");
            head.body(body.to_string().into()).unwrap()
        };
        let error =
            |status, message: &str| with(status, json!({ "error": { "message": message } }));
        let mut owners = request.split("_of_").skip(1);
        if *self.down.lock() == Some(account) {
            return error(503, "Down.");
        } else if owners.any(|owner| !owner.starts_with(&account.to_string())) {
            return error(400, "Not found.");
        } else if request.contains("malformed") {
            return error(400, "Malformed.");
        }
        let name = |kind: &str| format!("{kind}_of_{account}");
        let response = json!({
            "id": name("resp"),
            "status": "completed",
            "output": [
                { "type": "reasoning", "id": name("rs"), "encrypted_content": name("sealed") },
                { "type": "code_interpreter_call", "container_id": name("cntr") },
                { "type": "message", "content": [{ "type": "output_text", "text": "Hello" }] },
            ],
        });
        if !request.contains(r#""stream":true"#) {
            return with(200, response);
        }
        let event = json!({ "type": "response.completed", "response": response });
        let event = format!("data: {event}\n\n");
        let pieces = event.as_bytes().chunks(7).map(|piece| data(piece.to_vec()));
        event_stream(paced(ms(1), pieces))
    }

    fn take_asked(&self) -> Vec<usize> {
        std::mem::take(&mut self.asked.lock())
    }
}

fn responses(mut fields: Value) -> Request<Body> {
    fields["model"] = "smart".into();
    if fields.get("input").is_none() {
        fields["input"] = "Go on.".into();
    }
    let request = Request::post("http://sim.invalid/v1/responses");
    request.header("content-type", "application/json").body(fields.to_string().into()).unwrap()
}

/// Every way to refer to what the account at `index` has made.
fn references_to(index: usize) -> [Value; 4] {
    let name = |kind: &str| format!("{kind}_of_{index}");
    [
        json!({ "previous_response_id": name("resp") }),
        json!({ "input": [{ "type": "item_reference", "id": name("rs") }] }),
        json!({ "input": [{ "type": "reasoning", "encrypted_content": name("sealed") }] }),
        json!({ "tools": [{ "type": "code_interpreter", "container": name("cntr") }] }),
    ]
}

/// Each member is at a host of its own.
fn regions() -> [Target; 3] {
    [0, 1, 2].map(|it| member(it).base_url(format!("https://region-{it}.invalid/v1")))
}

/// A stack through which each account has made one response.
async fn after_a_call_to_each(is_stream: bool) -> (WeirLayer, Client, Accounts) {
    let (stack, accounts) = (weir(regions()), Accounts::default());
    let client = stack.layer(accounts.service());
    for _ in 0..3 {
        assert!(send(&client, responses(json!({ "stream": is_stream }))).await.is_ok());
    }
    assert_eq!(accounts.take_asked(), [0, 1, 2]);
    (stack, client, accounts)
}

#[tokio::test(start_paused = true)]
async fn a_call_goes_straight_to_the_member_that_made_what_it_refers_to() {
    for is_stream in [false, true] {
        let (_, client, accounts) = after_a_call_to_each(is_stream).await;
        for maker in [2, 1, 1, 0] {
            for fields in references_to(maker) {
                assert!(send(&client, responses(fields.clone())).await.is_ok());
                assert_eq!(accounts.take_asked(), [maker], "{fields}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_the_members_are_asked_in_turn_and_only_once() {
    let file = json!({ "input": [{ "role": "user", "content": [{ "file_id": "file_of_2" }] }] });
    for fields in references_to(2).into_iter().chain([file]) {
        let accounts = Accounts::default();
        let client = weir(regions()).layer(accounts.service());
        for asked in [&[0, 1, 2][..], &[2]] {
            assert!(send(&client, responses(fields.clone())).await.is_ok(), "{fields}");
            assert_eq!(accounts.take_asked(), asked, "{fields}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn if_its_member_is_down_the_caller_gets_that_error_and_no_other_hosts() {
    for fields in references_to(1) {
        let (_, client, accounts) = after_a_call_to_each(false).await;
        *accounts.down.lock() = Some(1);
        assert_eq!(send(&client, responses(fields.clone())).await.status, 503);
        assert!(accounts.take_asked().iter().all(|&account| account == 1));

        let restarted = weir(regions()).layer(accounts.service());
        assert_eq!(send(&restarted, responses(fields.clone())).await.status, 503, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_gets_its_own_members_error_whatever_the_others_say() {
    let (_, client, accounts) = after_a_call_to_each(false).await;
    *accounts.down.lock() = Some(0);
    let call = responses(json!({ "previous_response_id": "resp_of_1", "input": "malformed" }));
    assert!(send(&client, call).await.body.contains("Malformed."));
}

#[tokio::test(start_paused = true)]
async fn a_draining_member_gets_only_the_calls_that_need_it() {
    let (stack, client, accounts) = after_a_call_to_each(false).await;
    let [a, b, c] = regions();
    stack.route().unwrap().set_route("smart", [a.draining(true), b, c]).unwrap();
    send_all(&client, [(); 4].map(|()| responses(json!({})))).await;
    assert!(!accounts.take_asked().contains(&0));
    assert!(send(&client, responses(json!({ "previous_response_id": "resp_of_0" }))).await.is_ok());
    assert_eq!(accounts.take_asked(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_its_member_holds_up_no_other() {
    let accounts = Accounts::default();
    let client = weir([with_rpm(0, 1), with_rpm(1, 100)]).layer(accounts.service());
    send(&client, responses(json!({}))).await;
    let calls = [json!({ "previous_response_id": "resp_of_0" }), json!({})];
    let answers = send_all(&client, calls.map(responses)).await;
    assert_eq!((answers[0].took.as_secs(), answers[1].took.as_secs()), (60, 0));
}

#[tokio::test(start_paused = true)]
async fn beyond_max_references_a_maker_is_forgotten_and_found_again_by_asking() {
    let accounts = Accounts::default();
    let client = routes(regions()).max_references(4).layer(accounts.service());
    let ask_for_each = async || {
        for file in 0..50 {
            let content = json!([{ "file_id": format!("file_{file}_of_2") }]);
            let fields = json!({ "input": [{ "role": "user", "content": content }] });
            assert!(send(&client, responses(fields)).await.is_ok());
        }
        accounts.take_asked().iter().filter(|&&account| account == 0).count()
    };
    assert_eq!(ask_for_each().await, 50);
    assert!(ask_for_each().await >= 46);
}
