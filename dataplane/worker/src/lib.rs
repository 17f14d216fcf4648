//! The workers of an iacp node: one packet pipeline and its I/O back ends.
