pub async fn run(_: std::path::PathBuf) -> anyhow::Result<()> {
    Ok(())
}
