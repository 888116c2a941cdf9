//! One process's lists and watches, as `cluster::Watch` gives them. They may lag, expire and break.

use std::time::Duration;

use kube::api::ObjectMeta;

use super::network::{Link, MemoryApi, Network};
use super::server::{Server, ServerEvent};
use crate::api::{Repair, StoredRepair, UncheckedPolicy};
use crate::cluster::{Change, WatchStep};
use crate::repair::controller::CATCH_UP_TIMEOUT;
use crate::snapshot::NodeSnapshot;

pub struct MemoryWatch<T> {
    state: WatchPhase<T>,
    /// Whether it goes on from its version after an error, as an agent's does.
    resumes: bool,
    /// Whether its events are kept back.
    pub lags: bool,
    pub failed_at: Option<Duration>,
    starts_at: Duration,
    /// For a new leader: the version that it must have brought to be current, and when it lists instead.
    catching_up: Option<(u64, Duration)>,
    /// The objects of the list that is being read.
    listed: Vec<T>,
}

enum WatchPhase<T> {
    ToList,
    /// The list was read at this version, and is on its way.
    Listing(u64, Vec<T>),
    Watching(u64),
    ToResume(u64),
}

impl<T> MemoryWatch<T> {
    fn new(resumes: bool) -> Self {
        Self {
            state: WatchPhase::ToList,
            resumes,
            lags: false,
            failed_at: None,
            starts_at: Duration::ZERO,
            catching_up: None,
            listed: Vec::new(),
        }
    }

    pub fn is_current(&self) -> bool {
        matches!(self.state, WatchPhase::Watching(_)) && self.catching_up.is_none()
    }

    pub fn restart(&mut self) {
        (self.state, self.catching_up) = (WatchPhase::ToList, None);
    }

    /// As `RepairWatch::catch_up`, with the server's latest event in place of the marker.
    pub fn catch_up(&mut self, server: &Server) {
        match self.state {
            WatchPhase::Watching(_) => self.catching_up = Some((server.last_event(), server.now + CATCH_UP_TIMEOUT)),
            _ => self.restart(),
        }
    }

    /// `list` gives the objects that there are, and `pick` those of the events that are for this watch.
    fn poll(
        &mut self,
        api: &MemoryApi,
        list: impl FnOnce(&Server) -> Vec<T>,
        pick: impl Fn(&ServerEvent) -> Option<T>,
    ) -> Vec<WatchStep<T>> {
        let (server, link, mut steps) = (&*api.network.server(), api.link.get(), Vec::new());
        if link == Link::Down {
            return self.fail(server.now);
        }
        // A few at a time, so that decisions are also made halfway through catching up.
        let (list_time, batch) = if link == Link::Instant { (0, usize::MAX) } else { (80, 4) };
        if let WatchPhase::Watching(version) = &mut self.state {
            match server.events_after(*version) {
                _ if self.lags || *version == server.last_event() => {}
                Some(events) => {
                    let events = events.inspect(|(at, ..)| *version = *at);
                    let step = |(_, object, is_deleted): &(_, _, bool)| {
                        pick(object).map(if *is_deleted { WatchStep::Deleted } else { WatchStep::Applied })
                    };
                    steps.extend(events.filter_map(step).take(batch));
                }
                None => self.restart(),
            }
        }
        match (self.catching_up, &self.state) {
            // The events of this batch come before it is current.
            (Some((wanted, _)), WatchPhase::Watching(version)) if *version >= wanted && steps.is_empty() => {
                self.catching_up = None;
                steps.push(WatchStep::Resumed);
            }
            (Some((_, deadline)), _) if server.now >= deadline => self.restart(),
            _ => {}
        }
        if matches!(self.state, WatchPhase::ToList) && server.now >= self.starts_at {
            self.state = WatchPhase::Listing(server.version(), list(server));
            self.starts_at = server.now + Duration::from_millis(list_time);
            steps.push(WatchStep::ListBegan);
        }
        match &mut self.state {
            _ if server.now < self.starts_at => {}
            WatchPhase::Listing(version, objects) => {
                steps.extend(objects.drain(..).map(WatchStep::Listed).chain([WatchStep::ListEnded]));
                (self.state, self.failed_at) = (WatchPhase::Watching(*version), None);
            }
            WatchPhase::ToResume(version) => {
                steps.push(WatchStep::Resumed);
                (self.state, self.failed_at) = (WatchPhase::Watching(*version), None);
            }
            WatchPhase::ToList | WatchPhase::Watching(_) => {}
        }
        steps
    }

    fn fail(&mut self, now: Duration) -> Vec<WatchStep<T>> {
        self.state = match self.state {
            WatchPhase::Watching(version) | WatchPhase::ToResume(version) if self.resumes => {
                WatchPhase::ToResume(version)
            }
            _ => WatchPhase::ToList,
        };
        (self.starts_at, self.catching_up) = (now + Duration::from_millis(200), None);
        let is_first = self.failed_at.is_none();
        self.failed_at.get_or_insert(now);
        is_first.then_some(WatchStep::Failed).into_iter().collect()
    }

    pub fn changes(&mut self, steps: Vec<WatchStep<T>>) -> Vec<Change<T>> {
        steps.into_iter().filter_map(|step| step.into_change(&mut self.listed)).collect()
    }
}

/// One process's connections, and what can go wrong with them and with it.
pub struct Connection {
    pub api: MemoryApi,
    pub is_paused: bool,
    pub nodes: MemoryWatch<NodeSnapshot>,
    pub policies: MemoryWatch<UncheckedPolicy>,
    pub repairs: MemoryWatch<StoredRepair>,
}

impl Connection {
    pub fn new(network: Network, link: Link, resumes: bool) -> Self {
        let (nodes, policies, repairs) =
            (MemoryWatch::new(resumes), MemoryWatch::new(resumes), MemoryWatch::new(false));
        Self { api: MemoryApi::new(network, link), is_paused: false, nodes, policies, repairs }
    }

    /// Those of a new process, over the same link.
    pub fn renewed(&self) -> Self {
        Self::new(self.api.network.clone(), self.api.link.get(), self.nodes.resumes)
    }

    pub fn set_link(&mut self, link: Link) {
        self.api.link.set(link);
    }

    pub fn restart_watches(&mut self) {
        self.nodes.restart();
        self.policies.restart();
        self.repairs.restart();
    }

    /// The server has stopped. A paused process goes on, so that no call of its outlasts that.
    pub fn cut(&mut self) {
        self.set_link(Link::Down);
        self.is_paused = false;
    }

    pub fn heal(&mut self) {
        self.set_link(Link::Healthy);
        (self.is_paused, self.nodes.lags, self.policies.lags, self.repairs.lags) = Default::default();
    }

    /// `only` is the UID of the one Node whose repairs to watch, if not all.
    pub fn poll_repairs(&mut self, only: Option<&str>) -> Vec<WatchStep<StoredRepair>> {
        let stored = |repair: &Repair| {
            let is_wanted = only.is_none_or(|uid| repair.spec.node_uid == uid);
            is_wanted.then(|| StoredRepair { metadata: ObjectMeta::default(), repair: Some(repair.clone()) })
        };
        let pick = |event: &ServerEvent| if let ServerEvent::Repair(repair) = event { stored(repair) } else { None };
        self.repairs.poll(&self.api, |server| server.stored.repairs.values().filter_map(stored).collect(), pick)
    }

    pub fn poll_policies(&mut self) -> Vec<Change<UncheckedPolicy>> {
        let pick =
            |event: &ServerEvent| if let ServerEvent::Policy(policy) = event { Some(*policy.clone()) } else { None };
        let steps = self.policies.poll(&self.api, |server| server.stored.policies.values().cloned().collect(), pick);
        self.policies.changes(steps)
    }

    /// `only` is the name of the one Node to watch, if not all.
    pub fn poll_nodes(&mut self, only: Option<&str>) -> Vec<WatchStep<NodeSnapshot>> {
        let wanted = |node: &NodeSnapshot| only.is_none_or(|only| *node.name == *only).then(|| node.clone());
        let pick = |event: &ServerEvent| if let ServerEvent::Node(node) = event { wanted(node) } else { None };
        self.nodes.poll(&self.api, |server| server.stored.nodes.values().filter_map(wanted).collect(), pick)
    }
}
