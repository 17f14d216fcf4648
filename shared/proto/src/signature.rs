//! The one Ed25519 acceptance rule: the cofactored equation of ZIP 215, small-order keys refused.
//!
//! The library's own single and batch checks disagree on crafted signatures, which would let an
//! author choose which replicas accept a record. Under this rule both give the same verdict.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::edwards::{CompressedEdwardsY, EdwardsPoint};
use curve25519_dalek::scalar::Scalar;
use curve25519_dalek::traits::VartimeMultiscalarMul;
use sha2::{Digest, Sha512};

use crate::Eid;

pub type Signature = [u8; 64];

/// For each group, whether all of its claims hold, by one call of `check`.
pub(crate) fn check_groups(
    groups: impl IntoIterator<Item = impl IntoIterator<Item = Claim>>,
    check: impl FnOnce(&[Claim]) -> Vec<bool>,
) -> Vec<bool> {
    let mut claims = Vec::new();
    let span = |group| {
        let first = claims.len();
        claims.extend(group);
        first..claims.len()
    };
    let spans: Vec<_> = groups.into_iter().map(span).collect();
    let verdicts = check(&claims);
    spans.into_iter().map(|span| !verdicts[span].contains(&false)).collect()
}

/// The claim that `signer` signed `message`.
#[derive(Clone, Debug)]
pub struct Claim {
    pub signer: Eid,
    pub message: Vec<u8>,
    pub signature: Signature,
}

impl Claim {
    pub fn holds(&self) -> bool {
        Equation::of(self, public_point(self.signer)).is_some_and(|equation| equation.holds())
    }
}

/// The verdict of [`Claim::holds`] for each claim, at a fraction of the cost when all are true.
/// A signer's further claims cost half as much as its first.
pub fn check_batch(claims: &[impl Borrow<Claim>]) -> Vec<bool> {
    let mut keys = BTreeMap::new();
    let equation = |claim: &Claim| {
        Equation::of(claim, *keys.entry(claim.signer).or_insert_with(|| public_point(claim.signer)))
    };
    let equations: Vec<_> = claims.iter().map(Borrow::borrow).map(equation).collect();
    let decoded: Vec<_> = equations.iter().flatten().collect();
    let mut verdicts = Vec::with_capacity(decoded.len());
    judge(&decoded, &mut verdicts);
    let mut verdicts = verdicts.into_iter();
    equations.iter().map(|equation| equation.is_some() && verdicts.next() == Some(true)).collect()
}

/// Gives the verdicts of [`check_batch`].
pub type BatchCheck = fn(&[&Claim]) -> Vec<bool>;

/// Remembers the signatures that have held lately, so that none is checked twice.
#[derive(Debug)]
pub struct Memo {
    check: BatchCheck,
    remembered: RefCell<Remembered>,
}

#[derive(Debug, Default)]
struct Remembered {
    /// The newer half, and the older, which is dropped when the newer is full.
    halves: [HashSet<[u8; 32]>; 2],
    checked: u64,
}

impl Default for Memo {
    fn default() -> Self {
        Self::new(|claims| check_batch(claims))
    }
}

impl Memo {
    /// At least this many stay, and at most twice as many.
    const CAPACITY: usize = 32_768;

    /// `check` may use threads, which nothing in this crate does.
    pub fn new(check: BatchCheck) -> Self {
        Self { check, remembered: RefCell::default() }
    }

    /// [`check_batch`], for those that are new.
    pub fn check_batch(&self, claims: &[Claim]) -> Vec<bool> {
        let Remembered { halves, checked } = &mut *self.remembered.borrow_mut();
        let id = |Claim { signer, message, signature }: &Claim| -> [u8; 32] {
            blake3::Hasher::new()
                .update(&signer.0)
                .update(signature)
                .update(message)
                .finalize()
                .into()
        };
        let ids: Vec<_> = claims.iter().map(id).collect();
        if halves[0].len() >= Self::CAPACITY {
            halves[1] = std::mem::take(&mut halves[0]);
        }
        // Each is entered first, so that a repeat within the batch is not new either.
        let is_new = |(id, _): &(&[u8; 32], _)| halves[0].insert(**id) && !halves[1].contains(*id);
        let (new_ids, new): (Vec<_>, Vec<_>) = ids.iter().zip(claims).filter(is_new).unzip();
        *checked += new.len() as u64;
        for (id, _) in new_ids.into_iter().zip((self.check)(&new)).filter(|(_, holds)| !holds) {
            halves[0].remove(id);
        }
        ids.iter().map(|id| halves[0].contains(id)).collect()
    }

    /// How many signatures it has had to check.
    pub fn checked(&self) -> u64 {
        RefCell::borrow(&self.remembered).checked
    }
}

/// One forgery spoils its batch. Splitting wide keeps both a lone forgery and a flood of them cheap.
fn judge(equations: &[&Equation], verdicts: &mut Vec<bool>) {
    const PARTS: usize = 16;
    match equations {
        [] => {}
        [only] => verdicts.push(only.holds()),
        _ if all_hold(equations) => verdicts.extend(equations.iter().map(|_| true)),
        _ => {
            let part = if equations.len() > 4 * PARTS { PARTS } else { 1 };
            equations.chunks(part).for_each(|part| judge(part, verdicts));
        }
    }
}

/// Sums the equations with random 128-bit weights, so that errors cannot be made to cancel.
fn all_hold(equations: &[&Equation]) -> bool {
    let mut scalars = Vec::with_capacity(2 * equations.len() + 1);
    let mut points = Vec::with_capacity(scalars.capacity());
    let (mut base, mut key_terms) = (Scalar::ZERO, BTreeMap::new());
    for equation in equations {
        let weight = Scalar::from(rand::random::<u128>());
        base -= weight * equation.response;
        let term = *key_terms.entry(equation.signer).or_insert_with(|| {
            scalars.push(Scalar::ZERO);
            points.push(&equation.key);
            scalars.len() - 1
        });
        scalars[term] += weight * equation.challenge;
        scalars.push(weight);
        points.push(&equation.commitment);
    }
    scalars.push(base);
    points.push(&ED25519_BASEPOINT_POINT);
    EdwardsPoint::vartime_multiscalar_mul(scalars, points).is_small_order()
}

fn public_point(signer: Eid) -> Option<EdwardsPoint> {
    CompressedEdwardsY(signer.0).decompress().filter(|point| !point.is_small_order())
}

/// `8 * response * B = 8 * commitment + 8 * challenge * key`.
struct Equation {
    signer: Eid,
    key: EdwardsPoint,
    commitment: EdwardsPoint,
    challenge: Scalar,
    response: Scalar,
}

impl Equation {
    /// `key` is the signer's [`public_point`].
    fn of(claim: &Claim, key: Option<EdwardsPoint>) -> Option<Self> {
        let (commitment, response) =
            (claim.signature.first_chunk()?, claim.signature.last_chunk()?);
        let hash = Sha512::new()
            .chain_update(commitment)
            .chain_update(claim.signer.0)
            .chain_update(&claim.message);
        Some(Self {
            response: Scalar::from_canonical_bytes(*response).into_option()?,
            signer: claim.signer,
            key: key?,
            commitment: CompressedEdwardsY(*commitment).decompress()?,
            challenge: Scalar::from_bytes_mod_order_wide(&hash.finalize().into()),
        })
    }

    fn holds(&self) -> bool {
        let expected = EdwardsPoint::vartime_double_scalar_mul_basepoint(
            &self.challenge,
            &-self.key,
            &self.response,
        );
        (expected - self.commitment).is_small_order()
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;
    use crate::Identity;

    fn honest(n: u8) -> Claim {
        let identity = Identity::from_seed([n; 32]);
        Claim { signer: identity.eid(), message: vec![n], signature: identity.sign(&[n]) }
    }

    /// Signs as the holder of `secret` and `nonce`, whatever encodings are shown for their points.
    fn crafted(secret: u64, key: [u8; 32], nonce: u64, commitment: [u8; 32]) -> Claim {
        let hash = Sha512::digest([&commitment[..], &key, b"m"].concat());
        let challenge = Scalar::from_bytes_mod_order_wide(&hash.into());
        let response = Scalar::from(nonce) + challenge * Scalar::from(secret);
        let signature = [commitment, response.to_bytes()].concat().try_into().unwrap();
        Claim { signer: Eid(key), message: b"m".to_vec(), signature }
    }

    fn point(scalar: u64, torsion: usize) -> [u8; 32] {
        (EdwardsPoint::mul_base(&scalar.into()) + EIGHT_TORSION[torsion]).compress().0
    }

    fn edge_cases() -> Vec<(String, Claim, bool)> {
        let mut cases = Vec::new();
        for (a, r) in (0..8).flat_map(|a| (0..8).map(move |r| (a, r))) {
            let mut add = |name, secret, nonce, verdict| {
                let claim = crafted(secret, point(secret, a), nonce, point(nonce, r));
                cases.push((format!("{name}, torsion {a} and {r}"), claim, verdict));
            };
            add("mixed order", 5, 9, true);
            add("small-order commitment", 5, 0, true);
            add("small-order key", 0, 9, false);
            add("both of small order", 0, 0, false);
        }
        let mut negative_zero = point(0, 0);
        negative_zero[31] |= 0x80;
        let mut above_modulus = [0xff; 32];
        (above_modulus[0], above_modulus[31]) = (0xee, 0x7f);
        for neutral in [negative_zero, above_modulus] {
            cases.push(("non-canonical R".into(), crafted(5, point(5, 0), 0, neutral), true));
            cases.push(("non-canonical A".into(), crafted(0, neutral, 9, point(9, 0)), false));
        }
        let mut off_curve = [0; 32];
        off_curve[0] = 2;
        cases.push(("R off the curve".into(), crafted(5, point(5, 0), 9, off_curve), false));
        cases.push(("A off the curve".into(), crafted(5, off_curve, 9, point(9, 0)), false));

        let mut overflowed = honest(1);
        let mut carry = 1;
        for (byte, order) in overflowed.signature[32..].iter_mut().zip((-Scalar::ONE).to_bytes()) {
            carry += u16::from(*byte) + u16::from(order);
            *byte = carry as u8;
            carry >>= 8;
        }
        cases.push(("S plus the group order".into(), overflowed, false));
        cases.push(("another message".into(), Claim { message: vec![], ..honest(1) }, false));
        cases
    }

    #[test]
    fn edge_cases_get_one_verdict_alone_and_in_any_batch() {
        let cases = edge_cases();
        for (name, claim, verdict) in &cases {
            assert_eq!(claim.holds(), *verdict, "{name}, alone");
            let batch = [honest(2), claim.clone(), honest(3)];
            assert_eq!(check_batch(&batch), [true, *verdict, true], "{name}, in a batch");
        }
        let (claims, verdicts): (Vec<_>, Vec<_>) = cases.into_iter().map(|c| (c.1, c.2)).unzip();
        assert_eq!(check_batch(&claims), verdicts);
    }

    #[test]
    fn valid_edge_cases_do_not_spoil_a_batch() {
        let cases = edge_cases();
        let valid: Vec<_> = cases
            .iter()
            .filter(|c| c.2)
            .flat_map(|c| Equation::of(&c.1, public_point(c.1.signer)))
            .collect();
        assert!(all_hold(&valid.iter().collect::<Vec<_>>()));
    }

    #[test]
    fn a_forgery_is_found_among_the_claims_of_its_own_signer() {
        let identity = Identity::from_seed([1; 32]);
        let claim = |n| Claim { message: vec![n], signature: identity.sign(&[n]), ..honest(1) };
        let mut claims = Vec::from_iter((0..100).map(claim));
        claims[70].message[0] = 71;
        assert_eq!(check_batch(&claims), Vec::from_iter((0..100).map(|n| n != 70)));
    }

    #[test]
    fn two_forgeries_cannot_cancel() {
        let shifted = |n, by: Scalar| {
            let mut claim = honest(n);
            let response = Scalar::from_bytes_mod_order(*claim.signature.last_chunk().unwrap());
            claim.signature[32..].copy_from_slice((response + by).as_bytes());
            claim
        };
        assert_eq!(check_batch(&[shifted(1, Scalar::ONE), shifted(2, -Scalar::ONE)]), [false; 2]);
        assert_eq!(check_batch(&[shifted(1, Scalar::ONE), shifted(1, -Scalar::ONE)]), [false; 2]);
    }
}
