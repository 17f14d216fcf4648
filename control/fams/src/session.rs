//! The session state machine (5.5) and its timers (5.4), for one connection.

use std::fmt;
use std::time::Duration;

use rand::rngs::StdRng;

use crate::config::Config;
use crate::message::{Code, Message, Notification};
use crate::pace;

pub(crate) const MIN_HOLD_TIME: u16 = 30;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    /// A peer with no connection, and so with no session.
    Idle,
    Connect,
    OpenSent,
    OpenConfirm,
    Established,
}

pub(crate) enum Event<'a> {
    /// With ALPN "fams" and a valid certificate, which bears out these Gateway-IDs.
    TlsEstablished(Vec<String>),
    Received(&'a Message<'a>),
    Tick,
}

/// Why a session returns to Idle.
pub(crate) enum End {
    Sent(Notification),
    Received(Notification),
    Lost(String),
    /// 5.6. The draft has no code for it, and any other would make the peer back off.
    Collision,
}

impl From<Notification> for End {
    fn from(notification: Notification) -> Self {
        Self::Sent(notification)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sent(notification) => write!(f, "sent {notification}"),
            Self::Received(notification) => write!(f, "received {notification}"),
            Self::Lost(cause) => f.write_str(cause),
            Self::Collision => f.write_str("another connection has taken its place"),
        }
    }
}

pub(crate) struct Session {
    pub state: State,
    pub hold_time: Duration,
    /// Our OPEN, until the connection takes it.
    pub unsent: Vec<u8>,
    certified_ids: Vec<String>,
    /// The HoldTimer. Before the peer's OPEN it limits the whole handshake.
    expires_at: Duration,
    keepalive_at: Duration,
}

impl Session {
    pub fn new(now: Duration, config: &Config) -> Self {
        Self {
            state: State::Connect,
            hold_time: config.hold_time,
            unsent: Vec::new(),
            certified_ids: Vec::new(),
            expires_at: now + config.handshake_timeout,
            keepalive_at: now,
        }
    }

    pub fn handle(&mut self, now: Duration, config: &Config, event: Event<'_>) -> Result<(), End> {
        use Event::{Received, Tick, TlsEstablished};
        use State::{Connect, Established, Idle, OpenConfirm, OpenSent};
        self.state = match (self.state, event) {
            (Connect, TlsEstablished(ids)) => {
                let hold_time = config.hold_time.as_secs() as u16;
                Message::Open { hold_time, gateway_id: &config.gateway_id }.write(&mut self.unsent);
                self.certified_ids = ids;
                OpenSent
            }
            (Connect, Tick) if now >= self.expires_at => {
                return Err(End::Lost("the connection or its TLS handshake timed out".into()));
            }

            (_, Received(Message::Notification(it))) => return Err(End::Received(it.clone())),
            (_, Tick) if now >= self.expires_at => {
                return Err(Code::HOLD_TIME_EXPIRED.because("nothing has arrived").into());
            }

            (OpenSent, Received(&Message::Open { hold_time, gateway_id })) => {
                self.check_open(hold_time, gateway_id)?;
                self.hold_time = self.hold_time.min(Duration::from_secs(hold_time.into()));
                (self.expires_at, self.keepalive_at) = (now + self.hold_time, now);
                OpenConfirm
            }
            // The draft has no code for a message out of turn.
            (Idle | Connect | OpenSent, Received(_)) | (_, Received(Message::Open { .. })) => {
                return Err(Code::UNKNOWN_MESSAGE_TYPE.because("OPEN comes first, once").into());
            }

            (OpenConfirm | Established, Received(_)) => {
                self.expires_at = now + self.hold_time;
                Established
            }
            // As RFC 9687 has it for BGP: a peer may talk and yet not listen.
            (OpenConfirm | Established, Tick) if now >= self.keepalive_at + self.hold_time => {
                return Err(Code::HOLD_TIME_EXPIRED.because("the peer does not read").into());
            }

            (state, Tick | TlsEstablished(_)) => state,
        };
        Ok(())
    }

    fn check_open(&self, hold_time: u16, gateway_id: &str) -> Result<(), Notification> {
        if hold_time < MIN_HOLD_TIME {
            let reason = format!("{hold_time}s is below {MIN_HOLD_TIME}s");
            return Err(Code::UNACCEPTABLE_HOLD_TIME.because(reason));
        }
        if !self.certified_ids.iter().any(|id| id == gateway_id) {
            let reason = format!("the certificate is not one that is trusted for {gateway_id}");
            return Err(Code::CERTIFICATE_MISMATCH.because(reason));
        }
        Ok(())
    }

    /// OPEN and KEEPALIVE, which go ahead of any records and whatever else has been sent.
    pub fn transmit(&mut self, now: Duration, rng: &mut StdRng, out: &mut Vec<u8>) {
        out.append(&mut self.unsent);
        if self.state >= State::OpenConfirm && now >= self.keepalive_at {
            Message::Keepalive.write(out);
            self.keepalive_at = now + pace::within(self.hold_time / 3, rng);
        }
    }

    /// A KEEPALIVE now, so that a peer which has restarted resets the connection.
    pub fn probe(&mut self, now: Duration) {
        self.keepalive_at = self.keepalive_at.min(now);
    }
}
