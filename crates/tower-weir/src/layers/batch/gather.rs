//! Deciding which calls go together, and when.
//!
//! Calls that may be merged have the same key. Each key has a task that gathers batches, for as long
//! as such calls wait. The runtime is part of the key, so no call depends on another runtime's task.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, Entry};
use futures_util::future::{Either, select};
use tokio::runtime::{self, Handle};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::merged::Merger;
use super::pending::PendingCall;
use super::queued::QueuedBatches;
use super::settings::Settings;
use crate::call::{Call, KeyFn, Priority, Reuse, TenantId};
use crate::provider::Inputs;
use crate::support::store::Identity;

/// All that calls must have in common to be merged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BatchKey {
    /// That of the request without its inputs.
    pub(super) identity: Identity,
    /// A digest of the lane, circuit and budget that the user's closures give it.
    keys: blake3::Hash,
    /// A merged call has one payer, even where tenants share their answers.
    tenant: TenantId,
    priority: Priority,
    reuse: Reuse,
    max_wait: Option<Duration>,
    /// A task on another runtime cannot be relied on, since that runtime may stand idle.
    runtime: runtime::Id,
}

impl BatchKey {
    pub(super) fn of(call: &Call, inputs: &Inputs, keys_below: &[KeyFn]) -> Self {
        let mut keys = blake3::Hasher::new();
        for key in call.settings.keys.iter().chain(keys_below) {
            // No text has this byte, so it keeps the keys apart.
            keys.update(key.0(&call.head).as_bytes()).update(&[0xFF]);
        }
        Self {
            identity: call.identity_with(&inputs.options()),
            keys: keys.finalize(),
            tenant: call.tenant_id(),
            priority: call.urgency.priority(),
            reuse: call.reuse(),
            max_wait: call.max_wait,
            runtime: Handle::current().id(),
        }
    }
}

/// The tasks that are gathering batches.
pub(super) struct Gatherers {
    settings: Settings,
    merger: Arc<Merger>,
    /// The way to each task. The layer's backlog bounds these channels.
    gathering: DashMap<BatchKey, mpsc::UnboundedSender<PendingCall>>,
}

impl Gatherers {
    pub(super) fn new(settings: Settings, merger: Arc<Merger>) -> Self {
        Self { settings, merger, gathering: DashMap::new() }
    }

    /// Hands a call to the task for its key, which is started if there is none.
    pub(super) fn admit(self: &Arc<Self>, batch_key: BatchKey, mut member: PendingCall) {
        let entry = self.gathering.entry(batch_key);
        if let Entry::Occupied(open) = &entry {
            let Err(closed) = open.get().send(member) else { return };
            member = closed.0;
        }
        let (sender, arrivals) = mpsc::unbounded_channel();
        _ = sender.send(member);
        drop(entry.insert(sender));
        tokio::spawn(
            Gatherer {
                shared: self.clone(),
                batch_key,
                arrivals,
                queued: QueuedBatches::default(),
            }
            .run(),
        );
    }
}

/// The task for one key.
struct Gatherer {
    shared: Arc<Gatherers>,
    batch_key: BatchKey,
    arrivals: mpsc::UnboundedReceiver<PendingCall>,
    queued: QueuedBatches,
}

impl Gatherer {
    async fn run(mut self) {
        let settings = self.shared.settings;
        let mut batch = Batch::default();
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
                // Calls that are already in the channel are still served, and later calls start anew.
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
        self.shared.merger.launch(members, Some(self.queued.add()));
    }

    async fn next(&mut self, due: Option<Instant>) -> Event {
        let is_due = async {
            let Some(due) = due else { return self.queued.all_sent().await };
            sleep_until(due).await;
            self.queued.all_sent_or_stalled().await;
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
        self.shared.gathering.remove_if(&self.batch_key, |_, sender| sender.is_closed());
    }
}

enum Event {
    Arrived(Box<PendingCall>),
    /// No earlier batch is queued, and the open one has waited long enough.
    Due,
    Closed,
}

#[derive(Default)]
struct Batch {
    members: Vec<PendingCall>,
    inputs: usize,
    tokens: u64,
}

impl Batch {
    fn has_room(&self, inputs: usize, tokens: u64, settings: &Settings) -> bool {
        self.inputs + inputs <= settings.max_inputs.as_usize()
            && self.tokens + tokens <= settings.max_tokens.0
    }

    fn push(&mut self, member: PendingCall) {
        self.inputs += member.inputs.each.len();
        self.tokens += member.tokens();
        self.members.push(member);
    }
}
