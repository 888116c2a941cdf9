//! Edit a copy of a Node, and send the smallest patch that makes the edit.
//!
//! ```no_run
//! # async fn example(client: kube::Client) -> Result<(), nodepulse::node::Error> {
//! let writer = nodepulse::node::Writer::new(client, "my-operator");
//! writer
//!     .edit("worker-1", |node| {
//!         node.metadata.labels.get_or_insert_default().insert("example.com/checked".into(), "true".into());
//!     })
//!     .await?;
//! # Ok(())
//! # }
//! ```
//!
//! Many programs write to a Node, and a careless patch erases their work. A [`Writer`] keeps these rules:
//!
//! - It never replaces the whole object and never sends an empty patch. `status` goes to the status subresource, after
//!   the rest has gone to the Node.
//! - Conditions go whole and merge by `type`. Labels, annotations, capacity and allocatable merge by key. None of
//!   these conflicts with another writer.
//! - Every patch names the Node's UID. Any other edit (taints, `podCIDRs`, `volumesAttached`, removing a condition)
//!   also names the `resourceVersion` that it was made from. On a conflict the Node is read afresh and edited again.
//! - A write that fails is retried with jittered backoff, and a Node that is missing is waited for. Calls share no
//!   queue, so one node holds up no other.
//! - A [dry-run](Writer::dry_run) writer logs each patch through `tracing` and sends none.

mod apply;
mod json_patch;
mod patch;
mod writer;

pub(crate) use apply::Applied;
pub(crate) use json_patch::{JsonPatch, as_stored};
pub(crate) use writer::Attempt;
pub use writer::{Error, Writer};
