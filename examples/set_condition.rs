//! Sets a condition and a label on a Node, and leaves what others wrote alone.
//!
//!     cargo run --example set_condition -- NODE

use k8s_openapi::api::core::v1::NodeCondition;
use nodepulse::node::Writer;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("give the name of a node")?;
    let writer = Writer::new(kube::Client::try_default().await?, "burn-in");
    let node = writer
        .edit(&name, |node| {
            node.metadata.labels.get_or_insert_default().insert("example.com/burn-in".into(), "done".into());
            let conditions = node.status.get_or_insert_default().conditions.get_or_insert_default();
            conditions.retain(|condition| condition.type_ != "BurnInPassed");
            conditions.push(NodeCondition {
                type_: "BurnInPassed".into(),
                status: "True".into(),
                ..Default::default()
            });
        })
        .await?;
    println!("{name} is now at version {}", node.metadata.resource_version.unwrap_or_default());
    Ok(())
}
