//! The AccountRoute, and the two steps that sign it.

use std::sync::Arc;

use aws_lc_rs::digest::{Digest, SHA256, digest};

use crate::json::Object;
use crate::{Account, Checker, Context, Invalid, PublicKey, RelayId, Signature, SigningKey};

const TYPE: &str = "meshline.account.route";
const ACCOUNT_SIGNATURE: &str = "account_signature";
const RELAY_SIGNATURE: &str = "relay_signature";
/// What the relay's step adds to the canonical form: a comma, the name, and 86 characters.
const RELAY_SIGNATURE_BYTES: usize = r#","relay_signature":"""#.len() + 86;

/// What an account chooses. Times are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub revision: u64,
    pub relay_id: RelayId,
    pub updated_at: u64,
    pub expires_at: u64,
}

impl Terms {
    /// Ten years of 365 days.
    pub const MAX_LIFETIME_S: u64 = 315_360_000;

    pub fn has_expired(&self, now_s: u64) -> bool {
        now_s >= self.expires_at
    }

    /// For a route that is submitted or used.
    pub fn check_times(&self, now_s: u64, skew_s: u64) -> Result<(), Invalid> {
        if self.updated_at > now_s.saturating_add(skew_s) {
            return Err(Invalid::FromTheFuture);
        }
        if self.has_expired(now_s) { Err(Invalid::Expired) } else { Ok(()) }
    }
}

/// What a draft and a route have in common. It obeys every rule that needs no key and no clock.
#[derive(Clone, Debug)]
pub struct Contents {
    pub context: Context,
    pub account: Account,
    pub terms: Terms,
    account_key: PublicKey,
    account_input: Digest,
    account_signature: Signature,
}

impl Contents {
    fn read(object: &Object<'_>, context: &Context, bytes_to_come: usize) -> Result<Self, Invalid> {
        object.require_type(TYPE)?;
        let relay_id = object.text("relay_id")?.parse();
        let terms = Terms {
            revision: object.natural("revision")?,
            relay_id: relay_id
                .map_err(|_| Invalid::Member("relay_id", "0x and 40 lower-case hex digits"))?,
            updated_at: object.natural("updated_at")?,
            expires_at: object.natural("expires_at")?,
        };
        let account_key = PublicKey(object.bytes("account_public_key")?);
        let account_signature = object.bytes(ACCOUNT_SIGNATURE)?;
        let account = (object.text("account")?.parse::<Account>().ok())
            .filter(|account| account.address == account_key.address())
            .ok_or(Invalid::Member("account", "the one that `account_public_key` derives"))?;
        context.require_own(&account)?;
        let lifetime = terms.expires_at.saturating_sub(terms.updated_at);
        if !(1..=Terms::MAX_LIFETIME_S).contains(&lifetime) {
            return Err(Invalid::Member("expires_at", "after `updated_at`, by 3650 days at most"));
        }
        let size = object.canonical().len() + bytes_to_come;
        if size > Route::MAX_CANONICAL_BYTES {
            return Err(Invalid::TooLarge(size));
        }
        let input = object.bound(context, &[ACCOUNT_SIGNATURE, RELAY_SIGNATURE])?;
        let account_input = digest(&SHA256, &input);
        Ok(Self {
            context: *context,
            account,
            terms,
            account_key,
            account_input,
            account_signature,
        })
    }

    /// Equal for two documents exactly if they say the same, whatever their spelling and signatures.
    pub fn digest(&self) -> &[u8] {
        self.account_input.as_ref()
    }

    pub fn key(&self) -> [u8; 32] {
        self.context.key_of(&self.account)
    }

    pub fn check_account_signature(&self) -> Result<(), Invalid> {
        let key = (self.account_key.checker())
            .ok_or(Invalid::Member("account_public_key", "a compressed point on P-256"))?;
        key.accepts_digest(&self.account_input, &self.account_signature)
            .then_some(())
            .ok_or(Invalid::Signature(ACCOUNT_SIGNATURE))
    }
}

/// A route that only its account has signed.
#[derive(Clone, Debug)]
pub struct Draft {
    contents: Contents,
    document: Vec<u8>,
}

impl Draft {
    /// `members` are the application's own, and are signed with the rest.
    pub fn sign(
        context: &Context,
        account: &SigningKey,
        terms: Terms,
        mut members: Object<'_>,
    ) -> Result<Self, Invalid> {
        let key = account.public();
        members.set("$type", TYPE.to_owned());
        members.set("account", key.account(context).to_string());
        members.set("account_public_key", key.to_string());
        members.set("revision", terms.revision);
        members.set("relay_id", terms.relay_id.to_string());
        members.set("updated_at", terms.updated_at);
        members.set("expires_at", terms.expires_at);
        account.sign_into(&mut members, ACCOUNT_SIGNATURE, context)?;
        Self::parse(&members.canonical(), context)
    }

    /// Checks the account's signature too.
    pub fn parse(document: &[u8], context: &Context) -> Result<Self, Invalid> {
        let object = Object::received(document)?;
        if object.get(RELAY_SIGNATURE).is_some() {
            return Err(Invalid::Member(RELAY_SIGNATURE, "absent from a draft"));
        }
        let contents = Contents::read(&object, context, RELAY_SIGNATURE_BYTES)?;
        contents.check_account_signature()?;
        Ok(Self { contents, document: object.canonical() })
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn document(&self) -> &[u8] {
        &self.document
    }

    /// The home relay's step.
    pub fn countersign(&self, relay: &SigningKey) -> Result<Route, Invalid> {
        let Contents { context, terms, .. } = &self.contents;
        require_relay(relay.public().relay_id(), terms)?;
        let mut object = Object::parse(&self.document)?;
        relay.sign_into(&mut object, RELAY_SIGNATURE, context)?;
        Route::parse(&object.canonical(), context)
    }
}

fn require_relay(signer: RelayId, terms: &Terms) -> Result<(), Invalid> {
    (signer == terms.relay_id).then_some(()).ok_or(Invalid::OtherRelay(signer, terms.relay_id))
}

/// A document with both signatures, in the bytes that it came in. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Route(Arc<Final>);

#[derive(Debug)]
struct Final {
    contents: Contents,
    document: String,
    relay_input: Digest,
    relay_signature: Signature,
}

impl Route {
    pub const MAX_CANONICAL_BYTES: usize = 4096;

    /// No signature is checked, and no time against a clock.
    pub fn parse(document: &[u8], context: &Context) -> Result<Self, Invalid> {
        let text = str::from_utf8(document).map_err(|error| Invalid::Json(error.to_string()))?;
        let object = Object::received(document)?;
        Ok(Self(Arc::new(Final {
            contents: Contents::read(&object, context, 0)?,
            relay_signature: object.bytes(RELAY_SIGNATURE)?,
            relay_input: digest(&SHA256, &object.bound(context, &[RELAY_SIGNATURE])?),
            document: text.to_owned(),
        })))
    }

    pub fn contents(&self) -> &Contents {
        &self.0.contents
    }

    pub fn terms(&self) -> &Terms {
        &self.0.contents.terms
    }

    pub fn document(&self) -> &str {
        &self.0.document
    }

    /// The same route in its shortest spelling.
    pub fn canonical(&self) -> Self {
        Object::parse(self.document().as_bytes())
            .and_then(|object| Self::parse(&object.canonical(), &self.contents().context))
            .expect("it has been parsed before")
    }

    /// The document does not carry the relay's key, only the id that the key must derive.
    pub fn check_signatures(&self, relay: &Checker) -> Result<(), Invalid> {
        require_relay(relay.relay_id(), self.terms())?;
        self.contents().check_account_signature()?;
        (relay.accepts_digest(&self.0.relay_input, &self.0.relay_signature))
            .then_some(())
            .ok_or(Invalid::Signature(RELAY_SIGNATURE))
    }
}
