//! Two peers, one key, and a peer that leaves without taking the key along.

use chordial::Node;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let first = Node::builder().start().await?;
    let second = Node::builder().join(first.ticket()).start().await?;
    first.put("greeting", "hello").await?;
    first.leave().await?;

    let entry = second.get("greeting").await?.expect("it was handed over");
    println!("{} at version {}", chordial::Text(&entry.value), entry.version);
    Ok(())
}
