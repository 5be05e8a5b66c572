//! Waiting for money that calls in flight hold, and will mostly give back.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::wallet::{Aside, Wallet};
use crate::call::Refusal;
use crate::call::{Call, Priority};
use crate::support::backlog::Backlog;
use crate::support::clock::before;

/// How often the first in line asks again, since other processes' calls end unseen.
const ASK_EVERY: Duration = Duration::from_millis(250);
/// A call that has waited this long, with nothing spent meanwhile, is refused. Its caller may be the
/// very one who keeps the calls in flight open.
const STANDSTILL: Duration = Duration::from_secs(300);

type Decision = Result<Aside, Refusal>;
/// A priority, and the order of arrival.
type Rank = (Reverse<Priority>, u64);

#[derive(Default)]
pub(super) struct Line {
    waiters: BTreeMap<Rank, (Need, oneshot::Sender<Decision>)>,
    arrivals: u64,
    /// The runtimes that have a [`Driver`]. Each needs its own, since another may stand idle.
    drivers: Vec<runtime::Id>,
}

#[derive(Clone, Copy)]
struct Need {
    amount: u64,
    /// When its [`STANDSTILL`] is over, if the line does not move.
    gives_up_at: Instant,
}

impl Wallet {
    /// Sets `amount` aside, once it is the call's turn and not all that is left is held.
    pub(super) async fn hold(
        self: &Arc<Self>,
        amount: u64,
        call: &Call,
        room: &Backlog,
    ) -> Decision {
        let first = self.line.lock().waiters.first_key_value().map(|(rank, _)| rank.0.0);
        if first.is_none_or(|first| first < call.urgency.priority())
            && let Some(aside) = self.try_hold(amount).await?
        {
            return Ok(aside);
        }
        let _place = room.enter(call.body_len()).ok_or_else(|| self.all_is_held())?;
        Box::pin(Wait::new(self, call).run(amount)).await
    }
}

/// Dropping this gives up the place in line.
struct Wait<'a> {
    wallet: &'a Arc<Wallet>,
    call: &'a Call,
    rank: Rank,
    since: Instant,
}

impl<'a> Wait<'a> {
    fn new(wallet: &'a Arc<Wallet>, call: &'a Call) -> Self {
        let mut line = wallet.line.lock();
        line.arrivals += 1;
        Self {
            wallet,
            call,
            rank: (Reverse(call.urgency.priority()), line.arrivals),
            since: Instant::now(),
        }
    }

    async fn run(mut self, amount: u64) -> Decision {
        let (wallet, call) = (self.wallet, self.call);
        let end_of = |wait: Duration| self.since + wait.saturating_sub(call.waited);
        let latest = wallet.settings.max_wait.map(|wait| end_of(wait.get()));
        let need = Need { amount, gives_up_at: end_of(STANDSTILL) };
        tracing::debug!(budget = &*wallet.name, "waiting for calls in flight");
        // A caller that joins this call can put its deadline off, and a driver can go down.
        loop {
            if latest.is_some_and(|latest| latest <= Instant::now()) {
                return Err(wallet.all_is_held());
            }
            if call.urgency.is_due_by(Instant::now()) {
                return Err(Refusal::deadline());
            }
            let mut decision = self.join(need);
            let call = self.call;
            let mut raised = std::pin::pin!(call.urgency.raised());
            let decided = poll_fn(|cx| -> Poll<_> {
                while let Some(signal) = raised.as_mut().as_pin_mut()
                    && signal.poll(cx).is_ready()
                {
                    raised.set(call.urgency.raised());
                }
                self.follow_priority();
                Pin::new(&mut decision).poll(cx)
            });
            let due = latest.into_iter().chain(call.urgency.deadline()).min();
            if let Some(Ok(decision)) = before(due, decided).await {
                return decision;
            }
        }
    }

    fn join(&self, need: Need) -> oneshot::Receiver<Decision> {
        let ((sender, decision), runtime) = (oneshot::channel(), Handle::current().id());
        let mut line = self.wallet.line.lock();
        line.waiters.insert(self.rank, (need, sender));
        if !line.drivers.contains(&runtime) {
            line.drivers.push(runtime);
            drop(line);
            tokio::spawn(Driver(Some(self.wallet.clone()), runtime).run());
        }
        decision
    }

    fn follow_priority(&mut self) {
        let (old, new) = (self.rank, (Reverse(self.call.urgency.priority()), self.rank.1));
        if new != old {
            self.rank = new;
            let waiters = &mut self.wallet.line.lock().waiters;
            let waiter = waiters.remove(&old);
            waiters.extend(waiter.map(|waiter| (new, waiter)));
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.wallet.line.lock().waiters.remove(&self.rank);
        self.call.state.add_queued(self.since.elapsed());
    }
}

/// The task that lets a line out, so that a caller who is not polled holds nobody up.
struct Driver(Option<Arc<Wallet>>, runtime::Id);

impl Driver {
    async fn run(mut self) {
        let Some(wallet) = self.0.clone() else { return };
        let (mut spent, mut patient_until) = (wallet.spent(), Instant::now());
        while let Some((rank, need)) = self.first(&wallet) {
            let settled = pin!(wallet.on_settle.notified());
            let (offer, now) = (wallet.try_hold(need.amount).await.transpose(), Instant::now());
            if std::mem::replace(&mut spent, wallet.spent()) != spent || offer.is_some() {
                patient_until = now + STANDSTILL;
            }
            let decision = match offer {
                Some(decision) => decision,
                None if patient_until.max(need.gives_up_at) <= now => Err(wallet.all_is_held()),
                None => {
                    _ = timeout(ASK_EVERY, settled).await;
                    continue;
                }
            };
            let waiter = wallet.line.lock().waiters.remove(&rank);
            _ = waiter.map(|(_, caller)| caller.send(decision));
            tokio::task::coop::consume_budget().await;
        }
    }

    /// The first in line. With none, this driver is done.
    fn first(&mut self, wallet: &Wallet) -> Option<(Rank, Need)> {
        let mut line = wallet.line.lock();
        let first = line.waiters.first_key_value().map(|(&rank, &(need, _))| (rank, need));
        if first.is_none() {
            self.0 = None;
            line.drivers.retain(|&runtime| runtime != self.1);
        }
        first
    }
}

/// If the task goes down with its runtime, callers on other runtimes wake and join again.
impl Drop for Driver {
    fn drop(&mut self) {
        let Some(wallet) = &self.0 else { return };
        let mut line = wallet.line.lock();
        line.drivers.retain(|&runtime| runtime != self.1);
        line.waiters.clear();
    }
}
