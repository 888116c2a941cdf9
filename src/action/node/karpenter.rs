//! Where a node stands in Karpenter's registration. In it, Karpenter sets the node's start-up taints a second time.

use crate::snapshot::NodeSnapshot;

pub fn is_registering(node: &NodeSnapshot) -> bool {
    node.taints.iter().any(|taint| taint.key == "karpenter.sh/unregistered")
}

pub fn is_registered(node: &NodeSnapshot) -> bool {
    node.label("karpenter.sh/registered") == Some("true") && !is_registering(node)
}
