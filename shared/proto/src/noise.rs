//! Noise's primitives, with aws-lc's X25519, which takes half the time of the library's own.

use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use snow::Error;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{BoxedCryptoResolver, CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};

const KEY_BYTES: usize = 32;

/// For `snow::Builder::with_resolver`.
pub fn noise_resolver() -> BoxedCryptoResolver {
    Box::new(Resolver)
}

struct Resolver;

impl CryptoResolver for Resolver {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        DefaultResolver.resolve_rng()
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        (*choice == DHChoice::Curve25519).then(|| Box::<KeyPair>::default() as _)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        DefaultResolver.resolve_cipher(choice)
    }
}

#[derive(Default)]
struct KeyPair {
    parsed: Option<PrivateKey>,
    secret: [u8; KEY_BYTES],
    public: [u8; KEY_BYTES],
}

impl Dh for KeyPair {
    fn name(&self) -> &'static str {
        "25519"
    }

    fn pub_len(&self) -> usize {
        KEY_BYTES
    }

    fn priv_len(&self) -> usize {
        KEY_BYTES
    }

    fn set(&mut self, secret: &[u8]) {
        let parsed = PrivateKey::from_private_key(&X25519, secret).expect("any 32 bytes are a key");
        let public = parsed.compute_public_key().expect("a key has a public half");
        self.secret.copy_from_slice(secret);
        self.public.copy_from_slice(public.as_ref());
        self.parsed = Some(parsed);
    }

    fn generate(&mut self, rng: &mut dyn Random) -> Result<(), Error> {
        let mut secret = [0; KEY_BYTES];
        rng.try_fill_bytes(&mut secret).map(|()| self.set(&secret))
    }

    fn pubkey(&self) -> &[u8] {
        &self.public
    }

    fn privkey(&self) -> &[u8] {
        &self.secret
    }

    /// Fails for a point of small order, with which anyone would know the result.
    fn dh(&self, other: &[u8], out: &mut [u8]) -> Result<(), Error> {
        // The library passes a buffer that fits any curve.
        let other = UnparsedPublicKey::new(&X25519, other.get(..KEY_BYTES).ok_or(Error::Dh)?);
        agree(self.parsed.as_ref().ok_or(Error::Dh)?, other, Error::Dh, |shared| {
            out[..KEY_BYTES].copy_from_slice(shared);
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::MontgomeryPoint;

    use super::*;

    #[test]
    fn it_agrees_with_another_implementation_and_refuses_small_orders() {
        let (mut own, mut shared) = (KeyPair::default(), [0; KEY_BYTES]);
        own.set(&[0xff; KEY_BYTES]);
        let other = MontgomeryPoint::mul_base_clamped([2; KEY_BYTES]);
        own.dh(other.as_bytes(), &mut shared).unwrap();
        assert_eq!(shared, MontgomeryPoint(own.public).mul_clamped([2; KEY_BYTES]).0);
        assert_eq!(own.dh(&[0; KEY_BYTES], &mut shared), Err(Error::Dh));
    }
}
