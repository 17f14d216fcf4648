//! P-256 keys on disk: PEM, or a NEP-6 wallet whose keys NEP-2 encrypts.

use std::path::Path;

use aws_lc_rs::cipher::{AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey};
use data_encoding::BASE64;
use iacp_meshline::{Address, PublicKey, SigningKey};
use iacp_proto::Key;
use iacp_proto::files::{self, FileError, Mode, armour, write_durably};

const PKCS8_LABEL: &str = "PRIVATE KEY";
const NEP2_PREFIX: [u8; 3] = [0x01, 0x42, 0xe0];
/// Of n, r and p together. The standard cost is 2^20, and this takes 1 GiB at most.
const MAX_SCRYPT_COST: u128 = 1 << 23;

pub enum KeyFile {
    Plain(SigningKey),
    Wallet(Wallet),
}

impl KeyFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let bytes = files::read(path)?;
        if bytes.trim_ascii_start().starts_with(b"{") {
            let wallet = serde_json::from_slice(&bytes).map(Self::Wallet);
            return wallet.map_err(|it| FileError::new(path, format!("not a NEP-6 wallet: {it}")));
        }
        let blocks = pem::parse_many(bytes).unwrap_or_default();
        let mut keys =
            blocks.iter().filter(|it| [PKCS8_LABEL, "EC PRIVATE KEY"].contains(&it.tag()));
        (keys.find_map(|block| SigningKey::from_der(block.contents())).map(Self::Plain))
            .ok_or(FileError::new(path, "expected a P-256 private key in PEM, or a NEP-6 wallet"))
    }

    /// Writes a new key as PKCS#8, with mode 0600. An existing file is never overwritten.
    pub fn create(path: &Path) -> Result<SigningKey, FileError> {
        let key = SigningKey::generate();
        write_durably(path, armour(PKCS8_LABEL, &key.to_pkcs8()).as_bytes(), Mode::Secret)?;
        Ok(key)
    }
}

#[derive(serde::Deserialize)]
pub struct Wallet {
    scrypt: Option<Scrypt>,
    accounts: Vec<WalletAccount>,
}

#[derive(Clone, Copy, serde::Deserialize)]
struct Scrypt {
    n: u64,
    r: u32,
    p: u32,
}

#[derive(serde::Deserialize)]
struct WalletAccount {
    address: String,
    #[serde(default, rename = "isDefault", alias = "isdefault")]
    is_default: bool,
    key: Option<String>,
    contract: Option<Contract>,
}

#[derive(serde::Deserialize)]
struct Contract {
    script: Option<String>,
}

impl Wallet {
    /// The account at `address`, else the only one, else the default one.
    fn account(&self, address: Option<Address>) -> Result<&WalletAccount, String> {
        let address = address.map(|address| address.to_string());
        let is_meant = |account: &&WalletAccount| match &address {
            Some(address) => account.address == *address,
            None => account.is_default || self.accounts.len() == 1,
        };
        self.accounts.iter().find(is_meant).ok_or_else(|| {
            let all = Vec::from_iter(self.accounts.iter().map(|account| &account.address));
            format!("choose one of the wallet's addresses: {all:?}")
        })
    }

    /// Needs no password.
    pub fn public_key(&self, address: Option<Address>) -> Result<PublicKey, String> {
        let account = self.account(address)?;
        let read = || {
            let script = account.contract.as_ref()?.script.as_ref()?;
            let script = BASE64.decode(script.as_bytes()).ok()?;
            let key = PublicKey(script.get(2..35)?.try_into().ok()?);
            (key.script() == script && key.address().to_string() == account.address).then_some(key)
        };
        read().ok_or_else(|| format!("{:?} is not a Neo N3 account of one key", account.address))
    }

    pub fn unlock(&self, address: Option<Address>, password: &str) -> Result<SigningKey, String> {
        let account = self.account(address)?;
        let encrypted = account.key.as_deref().ok_or("the wallet has no key for this account")?;
        let (salt, mut scalar) = read_nep2(encrypted).ok_or("the account's key is not NEP-2")?;
        let params = self.scrypt.and_then(Scrypt::params);
        let params = params.ok_or_else(|| {
            format!("the wallet's scrypt cost is missing or malformed, or n × r × p is above {MAX_SCRYPT_COST}")
        })?;
        let mut derived = [0; 64];
        scrypt::scrypt(password.as_bytes(), &salt, &params, &mut derived)
            .expect("64 bytes are fine");
        let (mask, cipher_key) = derived.split_at(32);
        UnboundCipherKey::new(&AES_256, cipher_key)
            .and_then(DecryptingKey::ecb)
            .and_then(|cipher| cipher.decrypt(&mut scalar, DecryptionContext::None).map(drop))
            .expect("two whole blocks always decrypt");
        scalar.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
        SigningKey::from_scalar(&scalar)
            .filter(|key| key.public().address().to_string() == account.address)
            .ok_or_else(|| "the password is wrong".into())
    }
}

impl Scrypt {
    fn params(self) -> Option<scrypt::Params> {
        let Self { n, r, p } = self;
        let cost = u128::from(n) * u128::from(r) * u128::from(p);
        (n > 1 && n.is_power_of_two() && cost <= MAX_SCRYPT_COST)
            .then(|| scrypt::Params::new(n.ilog2() as u8, r, p).ok())?
    }
}

/// The salt, and the encrypted scalar.
fn read_nep2(text: &str) -> Option<([u8; 4], [u8; 32])> {
    let mut bytes = [0; 43];
    bs58::decode(text).onto(&mut bytes).ok()?;
    let (payload, checksum) = bytes.split_at(39);
    Key::of(&Key::of(payload).0).0.starts_with(checksum).then_some(())?;
    let (salt, scalar) = payload.strip_prefix(&NEP2_PREFIX)?.split_first_chunk()?;
    Some((*salt, scalar.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wallet_s_cost_is_limited() {
        let is_taken = |p| Scrypt { n: 16_384, r: 8, p }.params().is_some();
        assert_eq!([64, 65].map(is_taken), [true, false]);
    }
}
