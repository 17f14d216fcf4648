//! Locator records, and the rules that every replica and client applies to them.

mod locator;
mod policy;
pub mod stamp;
mod versions;

pub use locator::{Content, Form, Record, RecordError};
pub use policy::Policy;
pub use versions::{Verdict, Versions};
