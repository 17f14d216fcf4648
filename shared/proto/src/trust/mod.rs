//! Whether an agent can be trusted. Evidence convicts, and votes only date it.
//!
//! [`Evidence`] proves itself. A [`Filing`] asks a [`Jury`] to date it, and with the votes it is an
//! [`Entry`] of its agent's [`Ledger`]. [`Standing`] follows from the ledger and the time alone.

mod authority;
mod certificate;
mod dossier;
mod evidence;
mod jury;
mod ledger;
mod offence;
mod revocation;
mod standing;

pub use authority::Authority;
pub use certificate::{Ballot, Certificate, Entry, Filing, Submission, Terms, Vote};
pub use dossier::Dossier;
pub use evidence::{Evidence, EvidenceKind, Slash, Slot};
pub use jury::Jury;
pub use ledger::Ledger;
pub use offence::{NoOffence, Offence};
pub use revocation::{Cause, Reversal, Revocation, RevocationError};
pub use standing::{Standing, Status};
