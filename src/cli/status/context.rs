//! What a node's report needs besides the Node: what the planner holds back, its repairs, and for one node its Events.

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::action::{ActionStage, HeldAction, Limits, explain};
use crate::api::{Amount, Repair};
use crate::cli::history::RepairHistory;
use crate::cli::remote;
use crate::cluster::{call, list_nodes};
use crate::policy::Policies;
use crate::preview::{ClusterCopy, held_actions};
use crate::snapshot::NodeSnapshot;
use crate::time::Timestamp;

/// Which nodes a command shows.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeFilter {
    AllNodes,
    SomeNodes,
    /// With its whole history and its Events.
    OneNode,
}

#[derive(Default)]
pub struct ReportContext {
    /// In the order of their nodes. `None` if the planner was not asked.
    held: Option<Vec<HeldAction>>,
    /// `None` if no policy has a repair, or the repairs cannot be read.
    pub history: Option<RepairHistory>,
    /// Why they cannot.
    pub failure: Option<String>,
    pub events: Vec<Event>,
}

impl ReportContext {
    /// Reads only what the actions on `nodes` make necessary. Whoever lacks the right to that gets the report without it.
    pub async fn of(
        client: &Client,
        policies: &Policies,
        nodes: &[NodeSnapshot],
        shown: NodeFilter,
        now: Timestamp,
    ) -> Self {
        let (mut this, has_repairs) = (Self::default(), policies.values().any(|policy| policy.has_repairs()));
        if has_repairs {
            match RepairHistory::read(client, now).await {
                Ok(history) => this.history = Some(history),
                Err(error) => this.failure = Some(remote::cannot_list_repairs(&error)),
            }
        }
        if let ([node], NodeFilter::OneNode) = (nodes, shown) {
            this.add_history(vec![node.uid.clone()]).await;
            let of_node =
                ListParams::default().fields(&format!("involvedObject.kind=Node,involvedObject.name={}", node.name));
            let events = call(Api::<Event>::namespaced(client.clone(), "default").list(&of_node)).await;
            this.events = events.map(|list| list.items).unwrap_or_default();
        }
        let is_acted_on = |node: &NodeSnapshot| {
            node.is_held() || explain(policies, node, None, now).iter().any(|action| action.stage().is_some())
        };
        if this.failure.is_none() && nodes.iter().any(is_acted_on) {
            let others = if shown == NodeFilter::AllNodes { Ok(None) } else { list_nodes(client).await.map(Some) };
            if let Ok(others) = others {
                // A guess at the cluster's budget could name a check that is not there.
                let unlimited = Limits { max_disrupted: Amount::Percent(100), ..Limits::DEFAULT };
                let limits = remote::controller_limits(client).await.unwrap_or(unlimited);
                let fleet = others.as_deref().unwrap_or(nodes);
                this.ask_planner(ClusterCopy { policies, nodes: fleet, repairs: &[], limits, now }, nodes).await;
            }
        }
        this
    }

    /// Where a repair is due and nothing else holds it back, the node's own history may.
    async fn ask_planner(&mut self, cluster: ClusterCopy<'_>, shown: &[NodeSnapshot]) {
        self.plan_on(cluster);
        let awaits_a_repair = |node: &&NodeSnapshot| {
            explain(cluster.policies, node, self.held_on(&node.name), cluster.now).iter().any(|action| {
                action.stage() == Some(ActionStage::Waiting)
                    && cluster.policies.get(&action.policy).is_some_and(|policy| policy.has_repairs())
            })
        };
        let unread = shown.iter().filter(|node| self.history.as_ref().is_some_and(|it| !it.has_node(&node.uid)));
        let uids: Vec<_> = unread.filter(awaits_a_repair).map(|node| node.uid.clone()).collect();
        if !uids.is_empty() {
            self.add_history(uids).await;
            self.plan_on(cluster);
        }
    }

    fn plan_on(&mut self, cluster: ClusterCopy) {
        let mut held = held_actions(ClusterCopy { repairs: self.repairs(), ..cluster });
        held.sort_by(|a, b| a.node.cmp(&b.node));
        self.held = Some(held);
    }

    async fn add_history(&mut self, uids: Vec<String>) {
        if let Some(history) = &mut self.history
            && let Err(error) = history.add_nodes(uids).await
        {
            self.failure = Some(remote::cannot_list_repairs(&error));
        }
    }

    pub fn held_on(&self, node: &str) -> Option<&[HeldAction]> {
        let held = self.held.as_ref()?;
        Some(&held[held.partition_point(|it| *it.node < *node)..held.partition_point(|it| *it.node <= *node)])
    }

    pub fn repairs(&self) -> &[Repair] {
        self.history.as_ref().map_or(&[], RepairHistory::repairs)
    }

    /// Those of this very Node that have been read, the oldest first.
    pub fn repairs_of<'a>(&'a self, node: &'a NodeSnapshot) -> impl Iterator<Item = &'a Repair> {
        let of_name = self.history.iter().flat_map(|history| history.of_node(&node.name));
        of_name.filter(|repair| repair.spec.node_uid == node.uid)
    }
}
