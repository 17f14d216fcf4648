//! Publish and resolve agents in an iacp directory.
