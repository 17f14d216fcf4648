//! A UDP load generator with many sources.
