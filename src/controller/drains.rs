//! Runs drains, in rounds. Each round looks at a node's Pods afresh, so a new leader simply starts the next one.
//!
//! Only the time in which a drain may evict counts towards its timeout: not a hold, an outage of the API server, or the
//! wait for its turn. It keeps its timer and its history through all of those.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, Abortable, LocalBoxFuture, abortable};
use futures::stream::FuturesUnordered;
use tokio::sync::Mutex;

use super::evictor::Evictor;
use crate::action::DrainOrder;
use crate::action::drain::DrainReport;
use crate::action::drain::evictions::EvictionHistory;
use crate::kube_api::KubeApi;
use crate::text::Text;

/// The pause after a round that had nothing to report.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Node, policy and action. Drains of one node differ in what they may evict, so none waits for another.
type DrainKey = (Text, String, String);
type Round = Abortable<LocalBoxFuture<'static, RoundEnd>>;

pub struct Drains<A> {
    evictor: Rc<Evictor<A>>,
    unfinished: BTreeMap<DrainKey, Drain>,
    rounds: FuturesUnordered<Round>,
    may_evict: bool,
}

struct Drain {
    order: DrainOrder,
    /// The time that counts towards its timeout, up to the start of its present round.
    counted: Duration,
    history: Rc<Mutex<EvictionHistory>>,
    /// With the time at which its pause began.
    round: Option<(AbortHandle, Duration)>,
}

struct RoundEnd {
    key: DrainKey,
    waited_for_turn: Duration,
    /// With the pause before the next round.
    report: Option<(DrainReport, Duration)>,
}

impl Drain {
    /// Ends its round at once, even in the middle of its evictions.
    fn stop(&mut self, now: Duration) {
        if let Some((round, began)) = self.round.take() {
            round.abort();
            self.counted += now.saturating_sub(began);
        }
    }
}

impl<A: KubeApi> Drains<A> {
    pub fn new(api: A, dry_run: bool) -> Self {
        let evictor = Rc::new(Evictor::new(api, dry_run));
        Self { evictor, unfinished: BTreeMap::new(), rounds: FuturesUnordered::new(), may_evict: false }
    }

    /// Keeps exactly these drains. One whose spec was edited starts afresh.
    pub fn follow(&mut self, orders: Vec<DrainOrder>) {
        let (mut earlier, now) = (std::mem::take(&mut self.unfinished), self.evictor.api.monotonic());
        for order in orders {
            let key = (Text::clone(&order.node), order.policy.clone(), order.action.clone());
            let is_same =
                earlier.get(&key).map(|drain| drain.order.spec == order.spec && drain.order.attempt == order.attempt);
            let kept = if is_same == Some(true) { earlier.remove(&key) } else { None };
            // A restart of the controller does not take back a timeout that the Node already shows.
            let counted = if order.timed_out && is_same.is_none() { order.spec.timeout() } else { Duration::ZERO };
            let drain = match kept {
                Some(kept) => Drain { order, ..kept },
                None => Drain { order, counted, history: Rc::default(), round: None },
            };
            self.unfinished.insert(key, drain);
        }
        for drain in earlier.values_mut() {
            drain.stop(now);
        }
        self.start_and_stop_rounds();
    }

    pub fn set_may_evict(&mut self, may_evict: bool) {
        if std::mem::replace(&mut self.may_evict, may_evict) != may_evict {
            self.start_and_stop_rounds();
        }
    }

    fn start_and_stop_rounds(&mut self) {
        for (key, drain) in &mut self.unfinished {
            if !self.may_evict || drain.order.hold.is_some() {
                drain.stop(self.evictor.api.monotonic());
            } else if drain.round.is_none() {
                self.rounds.push(start_round(&self.evictor, key.clone(), drain, Duration::ZERO));
            }
        }
    }

    /// Waits until a round has found how its drain stands, or for ever. Safe to cancel.
    pub async fn next_report(&mut self) -> (DrainOrder, DrainReport) {
        while let Some(round) = self.rounds.next().await {
            let Ok(RoundEnd { key, waited_for_turn, report }) = round else { continue };
            let Some(drain) = self.unfinished.get_mut(&key) else { continue };
            drain.stop(self.evictor.api.monotonic().saturating_sub(waited_for_turn));
            let pause = report.as_ref().map_or(RETRY_PAUSE, |(_, pause)| *pause);
            self.rounds.push(start_round(&self.evictor, key, drain, pause));
            if let Some((report, _)) = report {
                return (drain.order.clone(), report);
            }
        }
        std::future::pending().await
    }
}

fn start_round<A: KubeApi>(evictor: &Rc<Evictor<A>>, key: DrainKey, drain: &mut Drain, pause: Duration) -> Round {
    let (evictor, order, history) = (Rc::clone(evictor), drain.order.clone(), Rc::clone(&drain.history));
    let (began, elapsed) = (evictor.api.monotonic(), drain.counted + pause);
    let round: LocalBoxFuture<_> = Box::pin(async move {
        evictor.api.sleep(pause).await;
        let _turn = evictor.turns.acquire().await;
        let waited_for_turn = evictor.api.monotonic().saturating_sub(began + pause);
        let remaining = evictor.round(&order, &mut *history.lock().await, elapsed).await;
        RoundEnd { key, waited_for_turn, report: remaining.map(|remaining| remaining.report(&order.spec, elapsed)) }
    });
    let (round, handle) = abortable(round);
    drain.round = Some((handle, began));
    round
}
