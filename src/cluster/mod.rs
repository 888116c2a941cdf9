//! Access to the API server: finding it, typed calls with a time limit, and watches that restart by themselves.

mod backoff;
mod call;
mod client;
mod heartbeats;
mod kubeconfig;
mod location;
mod node_repairs;
mod objects;
mod oidc;
mod policies;
mod proxy;
mod resource_slices;
mod transport;
mod watch;

pub use backoff::{Backoff, wait_after_refusals};
pub use call::{CallError, PAGE_SIZE, call, list, unless_missing, with_server_timeout};
pub use heartbeats::batching_heartbeats;
pub use location::Location;
pub use node_repairs::RepairApi;
pub use objects::{NodeAs, TrimmedPod, get_node, list_nodes, list_selected_nodes};
pub use policies::{PolicyCache, watch_policies};
pub use resource_slices::list_resource_slices;
pub use watch::{Change, Watch, WatchStep};
