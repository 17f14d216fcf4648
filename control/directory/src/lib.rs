//! The control plane of an iacp node: verification, routing upkeep, records and storage.
