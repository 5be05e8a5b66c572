//! The pooled client.

mod health;
mod limits;
mod pool;
mod proxy;
mod tls;
mod under_layers;

use futures_util::future::join_all;
use http::{Response, StatusCode, Version};
use tower::ServiceExt;
use tower_weir::Body;
use tower_weir::client::{Client, Error};
use weir_sim::Chat;

use crate::support::soon;

async fn send(client: &Client, chat: Chat) -> Result<Response<Body>, Error> {
    soon(client.clone().oneshot(chat.request())).await
}

/// Makes one whole call, which must succeed, and tells the version that it used.
async fn chat(client: &Client, origin: &str) -> Version {
    let (head, body) = send(client, Chat::new("Hi").to(origin)).await.unwrap().into_parts();
    assert_eq!(head.status, StatusCode::OK);
    body.bytes().await.unwrap();
    head.version
}

/// Makes `each` calls in turn from each of `callers` tasks.
async fn load(client: &Client, origin: &str, callers: usize, each: usize) {
    let callers = (0..callers).map(|_| {
        let (client, origin) = (client.clone(), origin.to_owned());
        tokio::spawn(async move {
            for _ in 0..each {
                chat(&client, &origin).await;
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
}

/// The error of a call that must fail.
async fn failure(client: &Client, origin: &str) -> Error {
    send(client, Chat::new("Hi").to(origin)).await.unwrap_err()
}
