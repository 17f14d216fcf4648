//! Trust on first use: which admin signed the roster at each address and network.

use std::path::Path;

use iacp_proto::files::FileError;
use iacp_proto::{Eid, Network};

use crate::state_file::StateFile;
use crate::{Error, Via};

/// Lines of `HOST:PORT NETWORK ADMIN`.
pub(crate) struct KnownAdmins(pub StateFile);

impl KnownAdmins {
    pub fn new(state_dir: Option<&Path>) -> Result<Self, Error> {
        StateFile::new(state_dir, "known_admins").map(Self)
    }

    pub fn get(&self, via: &Via, network: &Network) -> Result<Option<Eid>, Error> {
        self.find(&self.0.read()?, via, network)
    }

    pub fn remember(&self, via: &Via, network: &Network, admin: Eid) -> Result<(), Error> {
        self.0.update(|text| {
            if self.find(text, via, network)?.is_none() {
                let lines: String = text.lines().flat_map(|line| [line, "\n"]).collect();
                *text = format!("{lines}{} {network} {admin}\n", via.host_and_port);
            }
            Ok(())
        })
    }

    fn find(&self, text: &str, via: &Via, network: &Network) -> Result<Option<Eid>, Error> {
        let wanted = [via.host_and_port.as_str(), network.name()];
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::split_whitespace);
        let admin = lines.find_map(|mut words| {
            words.by_ref().take(2).eq(wanted).then(|| words.next().unwrap_or_default())
        });
        Ok(admin
            .map(str::parse)
            .transpose()
            .map_err(|error| FileError::new(&self.0.path, error))?)
    }
}
