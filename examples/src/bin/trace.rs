//! One lookup hop by hop, in Chord as published and with the tuned router.

use chordial::{Node, Settings, testing::TestRing};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    for settings in [Settings::textbook(), Settings::default()] {
        let ring = TestRing::start_with(Node::builder().settings(settings), 20).await?;
        println!("{:?}\n{}\n", settings.routing, ring.node(0).trace("greeting").await?);
    }
    Ok(())
}
