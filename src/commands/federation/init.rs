//! `iacp federation init`.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use iacp_fams::{Address, GatewayId};
use iacp_federation::certificate;
use iacp_proto::files::{Mode, write_durably};
use serde_json::json;
use toml::Value;

use crate::config::{ConfigSource, FILE_NAME};
use crate::output::{Failure, Output};

#[derive(clap::Args)]
pub struct Init {
    /// This gateway's name: a lowercase DNS name or a URI
    #[arg(value_name = "GATEWAY_ID")]
    id: GatewayId,
    /// The node's config, which is made if it is missing
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = FILE_NAME)]
    file: PathBuf,
    /// Where the gateway listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4790")]
    listen: SocketAddr,
    /// Where partners reach it: HOST:PORT, or a domain with SRV records [default: --listen, or for a wildcard the gateway's name]
    #[arg(long, value_name = "ADDRESS")]
    address: Option<Address>,
}

impl Init {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let address = self.address().map_err(Failure::usage)?;
        let stem = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let names = ["pem", "key"].map(|ending| format!("{stem}-gateway.{ending}"));
        let [certificate, key] = names.each_ref().map(|name| self.file.with_file_name(name));
        self.check_is_new([&certificate, &key]).map_err(Failure::usage)?;

        let made = certificate::self_signed(&self.id)?;
        let [id, listen, address, certificate_name, key_name] =
            [&self.id, &*self.listen.to_string(), &address.to_string(), &names[0], &names[1]]
                .map(Value::from);
        let section = format!(
            "\n[federation]\ngateway_id = {id}\nlisten = {listen}\ncertificate = {certificate_name}\nkey = {key_name}\n"
        );
        let write = || {
            write_durably(&key, made.key.as_bytes(), Mode::Secret)?;
            write_durably(&certificate, made.certificate.as_bytes(), Mode::Replace)?;
            let append = File::options().create(true).append(true).open(&self.file);
            append
                .and_then(|mut file| file.write_all(section.as_bytes()))
                .context(self.file.display().to_string())
        };
        write()?;

        let stanza = format!(
            "[[federation.peer]]\ngateway_id = {id}\naddress = {address}\n\
             export = []  # the ids of your agents that it may see, such as [\"shop-*\"]\n\
             certificate = \"\"\"\n{}\"\"\"\n",
            made.certificate
        );
        output.print(
            &json!({ "gateway_id": self.id, "config": self.file, "certificate": certificate, "key": key, "stanza": stanza }),
            format!("\n# Add this to the end of the partner's config.\n{stanza}"),
        );
        Ok(())
    }

    fn address(&self) -> Result<Address, &'static str> {
        let host = if self.listen.ip().is_unspecified() {
            format!("{}:{}", self.id, self.listen.port())
        } else {
            self.listen.to_string()
        };
        let guess = || host.parse().or(Err("say with --address where partners reach this gateway"));
        self.address.clone().map_or_else(guess, Ok)
    }

    fn check_is_new(&self, files: [&Path; 2]) -> anyhow::Result<()> {
        let table = self.file.exists().then(|| ConfigSource::read_table(&self.file)).transpose()?;
        if table.is_some_and(|table| table.contains_key("federation")) {
            bail!("{} has a [federation] section already", self.file.display());
        }
        match files.into_iter().find(|file| file.exists()) {
            Some(file) => bail!("{} exists, and is never overwritten", file.display()),
            None => Ok(()),
        }
    }
}
