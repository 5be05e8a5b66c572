//! A connection to one server or to a Cluster.

use std::collections::HashMap;
use std::io;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo};
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, InfoDict, Pipeline, RedisFuture,
    RedisResult, Value,
};

/// It has no deadlines of its own: whoever uses it sets one.
#[derive(Clone)]
pub(crate) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// Asks the server which of the two it is.
    pub(crate) async fn open(client: &Client) -> RedisResult<Self> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut single = client.get_multiplexed_async_connection_with_config(&config).await?;
        let hello: HashMap<String, Value> = redis::cmd("HELLO").query_async(&mut single).await?;
        let mode = hello.get("mode").and_then(|mode| String::from_redis_value_ref(mode).ok());
        if mode.as_deref() != Some("cluster") {
            return Ok(Self::Single(single));
        }
        let cluster = ClusterClient::new([client.get_connection_info().clone()])?;
        let mut cluster = cluster.get_async_connection().await?;
        // The client leaves out a primary that it cannot reach, even from a ping to all of them.
        let info: InfoDict = redis::cmd("CLUSTER").arg("INFO").query_async(&mut single).await?;
        let all = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
        let replies = cluster.route_command(redis::cmd("PING"), all).await?;
        if replies.as_map_iter().map(Iterator::count) < info.get("cluster_size") {
            return Err(io::Error::other("a primary of the Cluster cannot be reached").into());
        }
        Ok(Self::Cluster(cluster))
    }
}

macro_rules! either {
    ($connection:expr, $it:ident => $call:expr) => {
        match $connection {
            Connection::Single($it) => $call,
            Connection::Cluster($it) => $call,
        }
    };
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        either!(self, it => it.req_packed_command(command))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        either!(self, it => it.req_packed_commands(commands, offset, count))
    }

    fn get_db(&self) -> i64 {
        either!(self, it => it.get_db())
    }
}
