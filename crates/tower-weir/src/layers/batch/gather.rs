//! Deciding which calls go together, and when.
//!
//! Each kind of call has a task that gathers batches, for as long as such calls wait.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, Entry};
use futures_util::future::{Either, select};
use tokio::runtime::{self, Handle};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::member::Member;
use super::turn::Turns;
use super::{Settings, Shared, merged};
use crate::call::{Call, KeyFn, Priority, Reuse};
use crate::provider::Inputs;
use crate::support::store::Identity;

/// The backlog bounds these channels.
pub(super) type Table = DashMap<Kind, mpsc::UnboundedSender<Member>>;

/// All that calls must have in common to be merged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    /// That of the request without its inputs.
    pub(super) identity: Identity,
    /// A digest of the lane, circuit and budget that the user's closures give it.
    keys: blake3::Hash,
    priority: Priority,
    reuse: Reuse,
    max_wait: Option<Duration>,
    /// A task on another runtime cannot be relied on, since that runtime may stand idle.
    runtime: runtime::Id,
}

impl Kind {
    pub(super) fn of(call: &Call, inputs: &Inputs, keys_below: &[KeyFn]) -> Self {
        let mut keys = blake3::Hasher::new();
        for key in call.settings.keys.iter().chain(keys_below) {
            // No text has this byte, so it keeps the keys apart.
            keys.update(key.0(&call.head).as_bytes()).update(&[0xFF]);
        }
        Self {
            identity: call.identity_with(&inputs.options()),
            keys: keys.finalize(),
            priority: call.urgency.priority(),
            reuse: call.reuse(),
            max_wait: call.max_wait,
            runtime: Handle::current().id(),
        }
    }
}

impl Shared {
    pub(super) fn admit(self: &Arc<Self>, kind: Kind, mut member: Member) {
        let entry = self.gathering.entry(kind);
        if let Entry::Occupied(open) = &entry {
            let Err(closed) = open.get().send(member) else { return };
            member = closed.0;
        }
        let (door, arrivals) = mpsc::unbounded_channel();
        _ = door.send(member);
        drop(entry.insert(door));
        tokio::spawn(
            Gatherer { shared: self.clone(), kind, arrivals, turns: Turns::default() }.run(),
        );
    }
}

struct Gatherer {
    shared: Arc<Shared>,
    kind: Kind,
    arrivals: mpsc::UnboundedReceiver<Member>,
    turns: Turns,
}

impl Gatherer {
    async fn run(mut self) {
        let (settings, mut batch) = (self.shared.settings, Batch::default());
        loop {
            match self.next(batch.members.first().map(|first| first.due)).await {
                Event::Arrived(member) => {
                    if !batch.has_room(member.inputs.each.len(), member.tokens(), &settings) {
                        self.launch(&mut batch);
                    }
                    batch.push(*member);
                    if !batch.has_room(1, 1, &settings) {
                        self.launch(&mut batch);
                    }
                }
                // Whoever is already at the door is still served, and later calls start anew.
                Event::Due if batch.members.is_empty() => self.arrivals.close(),
                Event::Due => self.launch(&mut batch),
                Event::Closed => return self.launch(&mut batch),
            }
        }
    }

    fn launch(&mut self, batch: &mut Batch) {
        let members = std::mem::take(batch).members;
        for member in &members {
            member.call.state.add_queued(member.due.elapsed());
        }
        merged::launch(members, Some(self.turns.take()), &self.shared);
    }

    async fn next(&mut self, due: Option<Instant>) -> Event {
        let is_due = async {
            let Some(due) = due else { return self.turns.left().await };
            sleep_until(due).await;
            self.turns.left_or_silent().await;
        };
        match select(pin!(self.arrivals.recv()), pin!(is_due)).await {
            Either::Left((Some(member), _)) => Event::Arrived(Box::new(member)),
            Either::Left((None, _)) => Event::Closed,
            Either::Right(_) => Event::Due,
        }
    }
}

impl Drop for Gatherer {
    fn drop(&mut self) {
        self.arrivals.close();
        self.shared.gathering.remove_if(&self.kind, |_, door| door.is_closed());
    }
}

enum Event {
    Arrived(Box<Member>),
    /// No earlier batch is queued, and the open one has waited long enough.
    Due,
    Closed,
}

#[derive(Default)]
struct Batch {
    members: Vec<Member>,
    inputs: usize,
    tokens: u64,
}

impl Batch {
    fn has_room(&self, inputs: usize, tokens: u64, settings: &Settings) -> bool {
        self.inputs + inputs <= settings.max_inputs.as_usize()
            && self.tokens + tokens <= settings.max_tokens.0
    }

    fn push(&mut self, member: Member) {
        self.inputs += member.inputs.each.len();
        self.tokens += member.tokens();
        self.members.push(member);
    }
}
