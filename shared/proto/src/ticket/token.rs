//! Address tokens: a stateless proof that a peer can receive where it claims to be.

use std::net::SocketAddr;
use std::time::Duration;

use crate::wire::{Token, encode_address};

/// A token is good for its own period and the next.
const PERIOD: Duration = Duration::from_secs(300);

/// Every worker of a node has a copy, so any of them can check any token.
#[derive(Clone)]
pub struct TokenIssuer {
    secret: [u8; 32],
}

impl TokenIssuer {
    pub fn new(secret: [u8; 32]) -> Self {
        Self { secret }
    }

    /// The token to hand to `peer`, and whether the one that it `showed` proves its address.
    #[inline]
    pub fn check(&self, uptime: Duration, peer: SocketAddr, showed: Token) -> (Token, bool) {
        let period = uptime.as_secs() / PERIOD.as_secs();
        let current = self.issue(peer, period);
        let valid = showed != Token::NONE
            && (same(showed, current) || same(showed, self.issue(peer, period.wrapping_sub(1))));
        (current, valid)
    }

    fn issue(&self, peer: SocketAddr, period: u64) -> Token {
        let mut input = [0; 26];
        input[..18].copy_from_slice(&encode_address(peer));
        input[18..].copy_from_slice(&period.to_be_bytes());
        let hash = blake3::keyed_hash(&self.secret, &input);
        Token(std::array::from_fn(|i| hash.as_bytes()[i]))
    }
}

/// One wide comparison, so that timing does not tell how many bytes were right.
fn same(a: Token, b: Token) -> bool {
    std::hint::black_box(u128::from_ne_bytes(a.0) ^ u128::from_ne_bytes(b.0)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_bound_to_its_address_node_and_time() {
        let issuer = TokenIssuer::new([1; 32]);
        let peer: SocketAddr = "192.0.2.1:9".parse().unwrap();
        let (token, valid) = issuer.check(Duration::ZERO, peer, Token::NONE);
        assert!(!valid);
        assert!(issuer.check(PERIOD * 2 - Duration::from_secs(1), peer, token).1);
        assert!(!issuer.check(PERIOD * 2, peer, token).1);
        assert!(!issuer.check(Duration::ZERO, "192.0.2.1:10".parse().unwrap(), token).1);
        assert!(!issuer.check(Duration::ZERO, "192.0.2.2:9".parse().unwrap(), token).1);
        assert!(!TokenIssuer::new([2; 32]).check(Duration::ZERO, peer, token).1);
    }
}
