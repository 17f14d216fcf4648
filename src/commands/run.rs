//! `iacp run`.

use anyhow::Context;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::config::ConfigSource;
use crate::logging;
use crate::node::{Node, Plan, Status, supervisor};
use crate::output::{Failure, Output};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub source: ConfigSource,
    /// This node is the whole overlay, though it has lost its store or its peers. Give it once
    #[arg(long)]
    alone: bool,
    /// Stop when this parent process ends, however it ends
    #[arg(long, hide = true, value_name = "PID")]
    pub stop_with: Option<u32>,
}

impl Run {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let mut plan = Plan::load(&self.source)?;
        plan.is_alone = self.alone;
        let buffer_bytes = plan.config.dataplane.socket_buffer_bytes;
        serve(plan, self.stop_with, |node| {
            let status = node.status();
            log_start(&status, buffer_bytes);
            logging::flush();
            output.print(
                &status,
                format!("ready: node {} listens on {}", status.eid, status.listen[0]),
            );
        })
    }
}

/// Runs a node until it is told to stop.
pub fn serve(plan: Plan, parent: Option<u32>, on_ready: impl FnOnce(&Node)) -> Result<(), Failure> {
    logging::start(plan.config.log, Some(&plan.cores.housekeeping))?;
    // With SIGXFSZ caught, a limit on file size is a failed write like any other.
    let mut signals =
        Signals::new([SIGHUP, SIGINT, SIGTERM, SIGXFSZ]).context("cannot catch signals")?;
    if let Some(parent) = parent {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)
            .context("cannot follow the parent process")?;
        if std::os::unix::process::parent_id() != parent {
            return Ok(());
        }
    }
    let node = Node::start(plan)?;
    on_ready(&node);
    supervisor::announce_ready();
    for signal in signals.forever() {
        match signal {
            SIGHUP => node.reload(),
            SIGXFSZ => {}
            _ => break,
        }
    }
    supervisor::announce_stopping();
    node.stop();
    tracing::info!("stopped");
    Ok(())
}

fn log_start(status: &Status, buffer_bytes: usize) {
    tracing::info!("back end {}: {}", status.backend, status.backend_reason);
    tracing::info!("{} records; {}", status.records, status.admission());
    if let Some(socket) = status
        .sockets
        .iter()
        .find(|s| s.receive_buffer_bytes.min(s.send_buffer_bytes) < buffer_bytes)
    {
        tracing::warn!(
            "the kernel granted socket buffers of {} and {} bytes, not {buffer_bytes}: raise net.core.rmem_max and net.core.wmem_max",
            socket.receive_buffer_bytes,
            socket.send_buffer_bytes,
        );
    }
}
