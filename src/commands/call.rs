//! `iacp call`.

use std::path::PathBuf;
use std::time::Duration;

use iacp_client::{Callee, RejectReason, SessionError};
use iacp_proto::files::read_at_most;
use iacp_session::{Data, MAX_ENVELOPE_BYTES};
use serde_json::json;

use super::connection::{Connection, load_key, span};
use crate::output::{Exit, Failure, Output};

#[derive(clap::Args)]
pub struct Call {
    /// The agent to call
    #[arg(value_name = "EID|NAME")]
    agent: Callee,
    /// The payload
    message: String,
    /// The caller's key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The authorization envelope, of up to 16 KiB
    #[arg(long, value_name = "FILE")]
    envelope: Option<PathBuf>,
    /// If the agent is revoked, accept the successor that its revocation names
    #[arg(long)]
    follow: bool,
    /// How long to wait for the answer
    #[arg(long, value_name = "T", default_value = "2s", value_parser = span)]
    wait: Duration,
    #[command(flatten)]
    connection: Connection,
}

impl Call {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let caller = load_key(&self.key)?;
        let envelope = self
            .envelope
            .as_deref()
            .map_or(Ok(Vec::new()), |path| read_at_most(path, MAX_ENVELOPE_BYTES))
            .map_err(Failure::usage)?;
        Data::new(&envelope, self.message.as_bytes()).map_err(Failure::usage)?;
        let callee = if self.follow { Callee::or_successor(self.agent) } else { self.agent };
        let mut session = self.connection.connect(None)?.open_session(&caller, callee)?;
        session.send(&envelope, self.message.as_bytes())?;
        let Some(answer) = session.receive(self.wait)? else {
            return Err(Failure::new(
                Exit::Unavailable,
                "no answer: the message or its answer was lost, or the gateway has refused it",
            ));
        };
        let text = String::from_utf8_lossy(&answer.payload);
        let fields = json!({
            "answer": text,
            "answer_hex": hex::encode(&answer.payload),
            "envelope_hex": hex::encode(&answer.envelope),
            "forwarded": answer.is_forwarded,
            "locator": session.address(),
        });
        // A stranger's bytes must not drive the terminal.
        output.print(&fields, text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}"));
        Ok(session.close()?)
    }
}

impl From<SessionError> for Failure {
    fn from(error: SessionError) -> Self {
        let (exit, successor) = match error {
            SessionError::Directory(error) => return error.into(),
            SessionError::Absent(_) | SessionError::Unbound(_) => (Exit::Absent, None),
            SessionError::BrokenName(_) => (Exit::Untrusted, None),
            SessionError::Untrusted { successor, .. }
            | SessionError::Rejected { reason: RejectReason::AgentBarred, successor } => {
                (Exit::Untrusted, successor)
            }
            SessionError::Rejected { reason, .. } if reason.is_passing() => {
                (Exit::Unavailable, None)
            }
            SessionError::Silent(_) => (Exit::Unavailable, None),
            _ => (Exit::Failed, None),
        };
        Self::new(exit, error).with(json!({ "successor": successor }))
    }
}
