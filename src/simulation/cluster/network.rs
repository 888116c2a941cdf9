//! The way from each process to the server: calls that may be late or lost, and the clock that they wait on.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

use super::server::{AuditEvent, POD, Server, answer, remediated_node};
use super::step_pods::repaired_node;
use crate::action::drain::{DrainPod, DrainedNode};
use crate::api::{Repair, UncheckedPolicy};
use crate::cluster::CallError;
use crate::kube_api::{ApiCollection, KubeApi};
use crate::node::Attempt;
use crate::snapshot::{NodeEdit, NodeSnapshot};
use crate::time::Timestamp;

const CALL_LIMIT: Duration = Duration::from_secs(10);
/// Less than the margin between the end of a leader's writes and the end of its Lease, which is assumed to hold.
const LONGEST_DELAY_MS: u64 = 1500;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// Calls and watches take no time.
    Instant,
    Healthy,
    Down,
    /// Calls are late, hang, or get an error.
    Misbehaving,
    /// Calls are carried out, and half of the answers are lost.
    LosingAnswers,
    Slow,
}

/// Lets a future do what it can at this moment. Within a Tokio task, as under `nodepulse test`, its locks and channels would
/// otherwise stall once the task has used up its share of work, and this task never yields.
pub fn poll_once<F: Future>(future: F) -> Option<F::Output> {
    tokio::task::coop::unconstrained(future).now_or_never()
}

type Request = Box<dyn FnOnce(&mut Server)>;

struct NetworkState {
    server: RefCell<Server>,
    rng: RefCell<Rng>,
    /// Each reaches the server at its time, even if its process has ended meanwhile.
    requests: RefCell<Vec<(Duration, Request)>>,
    sleepers: RefCell<Vec<(Duration, Waker)>>,
}

/// The server, and all that is on its way there. A clone is the same network.
#[derive(Clone)]
pub struct Network(Rc<NetworkState>);

impl Network {
    pub fn new(server: Server, seed: u64) -> Self {
        let (server, rng) = (RefCell::new(server), RefCell::new(Rng::with_seed(seed)));
        Self(Rc::new(NetworkState { server, rng, requests: RefCell::default(), sleepers: RefCell::default() }))
    }

    /// It must be dropped before any process steps.
    pub fn server(&self) -> RefMut<'_, Server> {
        self.0.server.borrow_mut()
    }

    pub fn now(&self) -> Duration {
        self.server().now
    }

    pub fn advance(&self, time: Duration) {
        let server = &mut *self.server();
        server.now += time;
        let now = server.now;
        self.0.requests.borrow_mut().extract_if(.., |(at, _)| *at <= now).for_each(|(_, request)| request(server));
        self.0.sleepers.borrow_mut().extract_if(.., |(at, _)| *at <= now).for_each(|(_, waker)| waker.wake());
    }

    pub async fn sleep(&self, time: Duration) {
        let (until, mut is_registered) = (self.now() + time, false);
        std::future::poll_fn(|context| {
            if self.now() >= until {
                return Poll::Ready(());
            } else if !std::mem::replace(&mut is_registered, true) {
                self.0.sleepers.borrow_mut().push((until, context.waker().clone()));
            }
            Poll::Pending
        })
        .await;
    }

    /// When a call arrives, if ever; how long it takes; and the error that its process gets in place of the answer.
    fn fate_of_call(&self, link: Link) -> (Option<Duration>, Duration, Option<CallError>) {
        let rng = &mut *self.0.rng.borrow_mut();
        let (error, unreachable) =
            (|code| Some(answer(code, "injected")), Some(CallError::Unreachable("injected".into())));
        let (quick, late) =
            (Duration::from_millis(rng.u64(1..40)), Duration::from_millis(rng.u64(1..LONGEST_DELAY_MS)));
        match (link, rng.u8(..6)) {
            (Link::Down, _) | (Link::Misbehaving, 0) => (None, quick, unreachable),
            (Link::Misbehaving, 1) => (None, CALL_LIMIT, Some(CallError::TimedOut)),
            (Link::Misbehaving, 2) => (None, quick, error([403, 409, 429, 500][rng.usize(..4)])),
            (Link::Misbehaving, 3) => (Some(late), late + quick, None),
            (Link::Misbehaving, 4) => (Some(quick), late + quick, None),
            (Link::LosingAnswers, 0) => (Some(quick), quick, unreachable),
            (Link::LosingAnswers, 1) => (Some(quick), quick, error(500)),
            (Link::LosingAnswers, 2) => (Some(late), CALL_LIMIT, Some(CallError::TimedOut)),
            (Link::Slow, _) => (Some(Duration::from_millis(100)), Duration::from_millis(200), None),
            _ => (Some(quick), quick * 2, None),
        }
    }
}

/// One process's client.
#[derive(Clone)]
pub struct MemoryApi {
    pub network: Network,
    pub link: Rc<Cell<Link>>,
    /// When it last began to read a Node, a repair and a policy.
    reads: Rc<Cell<[Duration; 3]>>,
    /// The UID of the repair and the number of the attempt, if it is the client of one task.
    task: Option<(String, usize)>,
}

impl MemoryApi {
    pub fn new(network: Network, link: Link) -> Self {
        Self { network, link: Rc::new(Cell::new(link)), reads: Rc::default(), task: None }
    }

    pub fn for_task(&self, repair_uid: &str, attempt: usize) -> Self {
        Self { reads: Rc::default(), task: Some((repair_uid.to_owned(), attempt)), ..self.clone() }
    }

    pub async fn call<T: 'static>(
        &self,
        serve: impl FnOnce(&mut Server) -> Result<T, CallError> + 'static,
    ) -> Result<T, CallError> {
        if self.link.get() == Link::Instant {
            return serve(&mut self.network.server());
        }
        let ((arrives, takes, error), result) = (self.network.fate_of_call(self.link.get()), Rc::new(Cell::new(None)));
        if let Some(after) = arrives {
            let (at, result) = (self.network.now() + after, Rc::clone(&result));
            self.network.0.requests.borrow_mut().push((at, Box::new(move |server| result.set(Some(serve(server))))));
        }
        self.network.sleep(takes).await;
        error.map(Err).or(result.take()).unwrap_or(Err(CallError::TimedOut))
    }

    fn begin_read(&self, which: usize) {
        let mut reads = self.reads.get();
        reads[which] = self.network.now();
        self.reads.set(reads);
    }

    /// What the journal gets once the step that this client's last reads have allowed is carried out.
    pub fn step(&self, node: &str, repair_uid: &str, attempt: usize) -> AuditEvent {
        let read_since = self.reads.get().into_iter().min().unwrap_or_default();
        AuditEvent::Step { node: node.into(), repair_uid: repair_uid.into(), attempt, read_since }
    }

    async fn make_step(
        &self,
        node: &str,
        serve: impl FnOnce(&mut Server) -> Result<(), CallError> + 'static,
    ) -> Result<(), CallError> {
        let step = self.task.as_ref().map(|(repair_uid, attempt)| self.step(node, repair_uid, *attempt));
        self.call(move |server| {
            // It goes before what it changes.
            let place = server.journal.as_ref().map_or(0, Vec::len);
            serve(server)?;
            if let (Some(journal), Some(step)) = (&mut server.journal, step) {
                journal.insert(place, step);
            }
            Ok(())
        })
        .await
    }
}

impl KubeApi for MemoryApi {
    fn monotonic(&self) -> Duration {
        self.network.now()
    }

    fn wall_clock(&self) -> Timestamp {
        self.network.server().wall_clock()
    }

    async fn sleep(&self, duration: Duration) {
        self.network.sleep(duration).await;
    }

    async fn node(&self, name: &str) -> Result<NodeSnapshot, CallError> {
        let name = name.to_owned();
        self.begin_read(0);
        self.call(move |server| server.node(&name).cloned()).await
    }

    async fn write_node(&self, edit: NodeEdit) -> Result<Attempt<NodeSnapshot>, CallError> {
        self.call(move |server| server.write(&edit)).await
    }

    async fn delete_node(&self, node: &NodeSnapshot) -> Result<(), CallError> {
        let read = node.clone();
        self.make_step(&node.name, move |server| server.delete_node(&read)).await
    }

    async fn repair(&self, name: &str) -> Result<Option<Repair>, CallError> {
        let name = name.to_owned();
        self.begin_read(1);
        self.call(move |server| Ok(server.stored.repairs.get(&name).cloned())).await
    }

    async fn policy(&self, name: &str) -> Result<Option<UncheckedPolicy>, CallError> {
        let name = name.to_owned();
        self.begin_read(2);
        self.call(move |server| Ok(server.stored.policies.get(&name).cloned())).await
    }

    async fn drained_node(&self, name: &str) -> Result<DrainedNode, CallError> {
        let name = name.to_owned();
        self.call(move |server| server.drained_node(&name)).await
    }

    async fn pods_on(&self, node: &str, _: bool) -> Result<Vec<DrainPod>, CallError> {
        let node = node.to_owned();
        self.call(move |server| server.pods_on(&node)).await
    }

    async fn evict(&self, pod: &DrainPod, grace_period_seconds: Option<u32>, dry_run: bool) -> Result<(), CallError> {
        let uid = pod.uid.clone();
        self.call(move |server| server.evict(&uid, grace_period_seconds, dry_run)).await
    }

    async fn blocking_disruption_budget(&self, pods: &[DrainPod]) -> Result<Option<String>, CallError> {
        let pods = pods.to_vec();
        self.call(move |server| Ok(server.pods.blocking_disruption_budget(&pods))).await
    }

    /// No admission webhook answers 403 here.
    async fn may_evict_in(&self, _: &str) -> bool {
        false
    }

    async fn collection(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Option<ApiCollection>, CallError> {
        let (group, version) = api_version.split_once('/').unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Ok(Some(ApiCollection { resource, namespace: namespace.map(Into::into) }))
    }

    async fn object(&self, collection: &ApiCollection, name: &str) -> Result<Option<DynamicObject>, CallError> {
        let (kind, name) = (collection.resource.kind.clone(), name.to_owned());
        self.call(move |server| Ok(server.object(&kind, &name))).await
    }

    async fn create_object(
        &self,
        collection: &ApiCollection,
        object: DynamicObject,
        dry_run: bool,
    ) -> Result<(), CallError> {
        let (kind, node) = (collection.resource.kind.clone(), remediated_node(&object).to_owned());
        let is_a_step = kind != POD;
        let create = move |server: &mut Server| server.create_object(&kind, object, dry_run);
        if is_a_step { self.make_step(&node, create).await } else { self.call(create).await }
    }

    async fn patch_object(&self, _: &ApiCollection, object: &DynamicObject, patch: Value) -> Result<(), CallError> {
        // A Pod's step is made when its gate is lifted.
        let (is_a_step, read) = (patch["spec"]["schedulingGates"].is_array(), object.clone());
        let edit = move |server: &mut Server| server.patch_object(&read, &patch);
        if is_a_step { self.make_step(repaired_node(object), edit).await } else { self.call(edit).await }
    }

    async fn delete_object(&self, _: &ApiCollection, object: &DynamicObject) -> Result<(), CallError> {
        let object = object.clone();
        self.call(move |server| {
            server.delete_object(&object);
            Ok(())
        })
        .await
    }
}
