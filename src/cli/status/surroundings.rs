//! What a node's report needs besides the Node: what the planner holds back, and for one node its repairs and Events.

use chrono::Utc;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::action::{ActionState, HeldAction, Limits, explain};
use crate::api::{Amount, Repair};
use crate::cli::remote;
use crate::cluster::{RepairApi, call, list_nodes};
use crate::policy::Policies;
use crate::preview::{ClusterCopy, held_actions};
use crate::snapshot::{CONTROLLER, NodeSnapshot};

#[derive(Default)]
pub struct Surroundings {
    /// In the order of their nodes. `None` if the planner was not asked.
    held: Option<Vec<HeldAction>>,
    /// Only for the story of one node. The oldest is first.
    pub repairs: Vec<Repair>,
    pub events: Vec<Event>,
}

impl Surroundings {
    /// Reads only what the actions on `shown` make necessary. Whoever lacks the right to that gets the report without it.
    pub async fn of(client: &Client, policies: &Policies, shown: &[&NodeSnapshot], is_story: bool) -> Self {
        let now = Utc::now();
        let mut repairs = Some(Vec::new());
        if policies.values().any(|policy| policy.has_repairs()) {
            repairs = RepairApi::new(client.clone(), CONTROLLER).list().await.ok();
        }
        let mut found = Self::default();
        let mut actions = shown.iter().flat_map(|node| explain(policies, node, None, now));
        let is_acted_on = actions.any(|action| matches!(action.state, ActionState::Triggered | ActionState::Applied));
        if (is_acted_on || shown.iter().any(|node| node.is_held()))
            && let Some((repairs, nodes)) = repairs.as_ref().zip(list_nodes(client).await.ok())
        {
            // A guess at the cluster's budget could name a brake that is not there.
            let unlimited = Limits { max_disrupted: Amount::Percent(100), ..Limits::DEFAULT };
            let limits = remote::controller_limits(client).await.unwrap_or(unlimited);
            let mut held = held_actions(ClusterCopy { policies, nodes: &nodes, repairs, limits, now });
            held.sort_by(|a, b| a.node.cmp(&b.node));
            found.held = Some(held);
        }
        if let ([node], true) = (shown, is_story) {
            found.repairs = repairs.into_iter().flatten().filter(|repair| repair.spec.node_uid == node.uid).collect();
            found.repairs.sort_by(|a, b| a.order().cmp(&b.order()));
            let of_node =
                ListParams::default().fields(&format!("involvedObject.kind=Node,involvedObject.name={}", node.name));
            let events = call(Api::<Event>::namespaced(client.clone(), "default").list(&of_node)).await;
            found.events = events.map(|list| list.items).unwrap_or_default();
        }
        found
    }

    pub fn held_on(&self, node: &str) -> Option<&[HeldAction]> {
        let held = self.held.as_ref()?;
        Some(&held[held.partition_point(|it| *it.node < *node)..held.partition_point(|it| *it.node <= *node)])
    }
}
