//! The gateway against the draft, under a virtual clock. docs/federation.md maps each MUST to a test.

mod net;
mod rig;

mod conflicts;
mod limits;
mod meshes;
mod origin;
mod policy;
mod records;
mod sessions;
mod sync;
