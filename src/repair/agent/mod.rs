//! The agent's part in a repair.
//!
//! The `repairer` follows the controller's orders, and `order` decides what it does about each. `live` connects it to a real
//! node: it notes `attempts` on disk, carries out `steps` on the host, and keeps their `outputs`.

pub mod attempts;
pub mod live;
pub mod order;
pub mod outputs;
pub mod repairer;
pub mod steps;
