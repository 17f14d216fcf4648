//! Runs iacp beside rival servers and echo ceilings, under one generator.
//!
//! As root: `cargo run --release -p iacp-rivals`. The cases are listed in `lineup.rs`.

fn main() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    return iacp_rivals::main();
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("this benchmark needs Linux's network namespaces");
}
