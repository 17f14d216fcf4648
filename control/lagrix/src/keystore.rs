//! Version 3 of Web3 Secret Storage: the JSON key files of geth, Foundry and most wallets.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use aws_lc_rs::cipher::{AES_128, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::pbkdf2;
use iacp_proto::files::{FileError, read_text};
use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

use crate::Wallet;
use crate::wallet::keccak;

/// Four times what geth asks for.
const MAX_SCRYPT_BYTES: u128 = 1 << 30;
const MAX_SCRYPT_LANES: u32 = 16;
const MAX_PBKDF2_ROUNDS: u32 = 16_000_000;

/// A key file that has been read, and is still locked.
pub struct Keystore {
    path: PathBuf,
    crypto: Crypto,
}

#[derive(Deserialize)]
struct Crypto {
    cipher: String,
    cipherparams: CipherParams,
    ciphertext: Hex,
    mac: Hex,
    #[serde(flatten)]
    kdf: Kdf,
}

#[derive(Deserialize)]
struct CipherParams {
    iv: Hex,
}

#[derive(Deserialize)]
#[serde(tag = "kdf", content = "kdfparams", rename_all = "lowercase")]
enum Kdf {
    Scrypt { salt: Hex, n: u64, r: u32, p: u32 },
    Pbkdf2 { salt: Hex, c: NonZeroU32, prf: String },
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Hex(Vec<u8>);

impl TryFrom<String> for Hex {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text.strip_prefix("0x").unwrap_or(&text)).map(Self)
    }
}

impl Keystore {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let crypto = parse(&read_text(path)?).map_err(|problem| {
            FileError::new(path, format!("not a version 3 Ethereum keystore: {problem}"))
        })?;
        crypto.kdf.check_cost().map_err(|problem| FileError::new(path, problem))?;
        Ok(Self { path: path.to_owned(), crypto })
    }

    pub fn unlock(&self, password: &[u8]) -> Result<Wallet, FileError> {
        self.crypto.unlock(password).map_err(|problem| FileError::new(&self.path, problem))
    }
}

fn parse(text: &str) -> Result<Crypto, String> {
    let file: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if file["version"] != 3 {
        return Err(format!("its version is {}", file["version"]));
    }
    // ethers and early geth write the capital.
    let crypto = file.get("crypto").or(file.get("Crypto")).ok_or("it has no `crypto`")?;
    Crypto::deserialize(crypto).map_err(|error| error.to_string())
}

impl Crypto {
    fn unlock(&self, password: &[u8]) -> Result<Wallet, String> {
        let (Hex(iv), Hex(ciphertext)) = (&self.cipherparams.iv, &self.ciphertext);
        if self.cipher != "aes-128-ctr" {
            return Err(format!("the cipher is {:?}, and only aes-128-ctr is known", self.cipher));
        }
        let iv: [u8; 16] = iv[..].try_into().map_err(|_| "the IV is not 16 bytes")?;
        // Some old wallets dropped the key's leading zeros.
        let start = 32usize.checked_sub(ciphertext.len()).ok_or("the key is over 32 bytes")?;
        let derived = self.kdf.derive(password)?;
        let (key, mac_key) = derived.split_at(16);
        verify_slices_are_equal(&keccak(&[mac_key, ciphertext].concat()), &self.mac.0)
            .map_err(|_| "wrong password, or the file is damaged")?;
        let mut secret = Zeroizing::new([0; 32]);
        secret[start..].copy_from_slice(ciphertext);
        let context = DecryptionContext::Iv128(iv.into());
        UnboundCipherKey::new(&AES_128, key)
            .and_then(DecryptingKey::ctr)
            .and_then(|key| key.decrypt(&mut secret[start..], context).map(drop))
            .expect("the key and the IV have their sizes");
        Wallet::from_secret(&secret).ok_or("it holds no secp256k1 key".into())
    }
}

impl Kdf {
    fn check_cost(&self) -> Result<(), String> {
        match *self {
            // It keeps n blocks of 128 r bytes, and another p of them.
            Self::Scrypt { n, r, p, .. }
                if 128 * u128::from(n.max(p.into())) * u128::from(r) > MAX_SCRYPT_BYTES
                    || p > MAX_SCRYPT_LANES =>
            {
                Err(format!(
                    "scrypt may take at most 1 GiB and {MAX_SCRYPT_LANES} lanes, not n = {n}, r = {r}, p = {p}"
                ))
            }
            Self::Pbkdf2 { c, .. } if c.get() > MAX_PBKDF2_ROUNDS => {
                Err(format!("PBKDF2 may take at most {MAX_PBKDF2_ROUNDS} rounds, not {c}"))
            }
            _ => Ok(()),
        }
    }

    /// Only the first 32 bytes are used, and they do not depend on `dklen`.
    fn derive(&self, password: &[u8]) -> Result<Zeroizing<[u8; 32]>, String> {
        let mut derived = Zeroizing::new([0; 32]);
        match self {
            &Self::Scrypt { ref salt, n, r, p } => {
                let params = (n > 1 && n.is_power_of_two())
                    .then(|| scrypt::Params::new(n.ilog2() as u8, r, p).ok());
                let params = params.flatten().ok_or("its scrypt parameters are not valid")?;
                scrypt::scrypt(password, &salt.0, &params, &mut *derived).expect("32 bytes");
            }
            Self::Pbkdf2 { salt, c, prf } => {
                if prf != "hmac-sha256" {
                    return Err(format!("PBKDF2 must use hmac-sha256, not {prf:?}"));
                }
                pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, *c, &salt.0, password, &mut *derived);
            }
        }
        Ok(derived)
    }
}
