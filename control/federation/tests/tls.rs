//! Whom a gateway lets in, on real sockets. The gateway is `m.example`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use iacp_fams::message::{Code, Message};
use iacp_fams::{Config, PeerConfig, Pem};
use iacp_federation::{Handle, Service, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, name);
    Authority::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

fn peer(id: &str) -> PeerConfig {
    PeerConfig { gateway_id: id.parse().unwrap(), ..PeerConfig::default() }
}

struct World {
    dir: TempDir,
    ca: Authority,
}

impl World {
    fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), ca: authority("common") }
    }

    /// A gateway that trusts the common authority, with a P-256 certificate from `issuer`.
    fn issue(
        &self,
        issuer: &Authority,
        id: &str,
        change: impl FnOnce(&mut CertificateParams),
    ) -> Config {
        let (key, mut parameters) = (
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
            CertificateParams::new([id.to_owned()]).unwrap(),
        );
        change(&mut parameters);
        let path = self.dir.path().join(format!("{}.key", rand::random::<u64>()));
        std::fs::write(&path, key.serialize_pem()).unwrap();
        Config {
            gateway_id: id.parse().unwrap(),
            certificate: Some(Pem(parameters.signed_by(&key, issuer).unwrap().pem())),
            key: Some(path),
            ca: Some(Pem(self.ca.pem())),
            ..Config::default()
        }
    }

    fn member(&self, id: &str) -> Config {
        self.issue(&self.ca, id, |_| {})
    }

    fn gateway(&self, peers: Vec<PeerConfig>) -> Config {
        Config { listen: Some(([127, 0, 0, 1], 0).into()), peer: peers, ..self.member("m.example") }
    }
}

struct Running(Handle, #[expect(dead_code, reason = "it holds the store")] TempDir);

impl Running {
    /// Every name has these `addresses`.
    fn start(config: Config, addresses: Vec<SocketAddr>) -> Self {
        let dir = TempDir::new().unwrap();
        let service =
            Service::open(config, dir.path(), Arc::new(move |_| Ok(addresses.clone()))).unwrap();
        std::thread::spawn(service.network);
        std::thread::spawn(service.disk);
        Self(service.handle, dir)
    }

    fn address(&self) -> SocketAddr {
        self.0.status().unwrap().listen.unwrap()
    }

    #[track_caller]
    fn await_status(&self, holds: impl Fn(&iacp_fams::Status) -> bool) {
        let started = Instant::now();
        while let status = self.0.status().unwrap().gateway
            && !holds(&status)
        {
            assert!(started.elapsed() < PATIENCE, "{status:?}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn greet_with(&self, tls: &Tls, id: &str) -> Outcome {
        let socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut stream =
            rustls::StreamOwned::new(tls.dial("m.example", self.address().ip()).unwrap(), socket);
        let (mut hello, mut heard, mut buffer) = (Vec::new(), Vec::new(), [0; 1024]);
        Message::Open { hold_time: 30, gateway_id: id }.write(&mut hello);
        _ = stream.write_all(&hello);
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            heard.extend(&buffer[..length]);
            let mut rest = &heard[..];
            while let Some(message) = Message::take(&mut rest).unwrap() {
                match message {
                    Message::Keepalive => return Outcome::Welcome,
                    Message::Notification(it) => return Outcome::Notified(it.code),
                    _ => {}
                }
            }
        }
        assert_eq!(heard, b"");
        Outcome::Shut
    }

    fn greet(&self, config: &Config) -> Outcome {
        self.greet_with(&Tls::load(config).unwrap(), &config.gateway_id)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Welcome,
    Notified(Code),
    /// Without a byte of the protocol.
    Shut,
}

#[test]
fn a_certificate_must_be_trusted_current_and_for_the_claimed_id() {
    let world = World::new();
    let m = Running::start(world.gateway(vec![peer("a.example"), peer("urn:gw:b")]), vec![]);
    let a = |change: fn(&mut CertificateParams)| world.issue(&world.ca, "a.example", change);
    assert_eq!(m.greet(&a(|_| {})), Outcome::Welcome);
    let subject_only = a(|it| {
        it.subject_alt_names.clear();
        it.distinguished_name.push(DnType::CommonName, "a.example");
    });
    assert_eq!(m.greet(&subject_only), Outcome::Welcome);
    let uri = world.issue(&world.ca, "urn:gw:b", |it| {
        it.subject_alt_names = vec![SanType::URI("urn:gw:b".try_into().unwrap())]
    });
    assert_eq!(m.greet(&uri), Outcome::Welcome);

    assert_eq!(m.greet(&a(|it| it.not_after = rcgen::date_time_ymd(2001, 1, 1))), Outcome::Shut);
    assert_eq!(m.greet(&world.issue(&authority("other"), "a.example", |_| {})), Outcome::Shut);
    let c = world.issue(&world.ca, "c.example", |it| {
        it.subject_alt_names.push(SanType::DnsName("*.example".try_into().unwrap()));
        it.distinguished_name.push(DnType::CommonName, "a.example");
    });
    assert_eq!(m.greet(&c), Outcome::Notified(Code(5, 1)));
    assert_eq!(m.greet_with(&Tls::load(&c).unwrap(), "a.example"), Outcome::Notified(Code(2, 3)));
}

#[test]
fn a_peers_own_trust_vouches_for_it_alone_and_nothing_else_does() {
    let (world, theirs) = (World::new(), authority("b's"));
    let a = world.member("a.example");
    let expired =
        world.issue(&theirs, "e.example", |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let peers = vec![
        PeerConfig { certificate: a.certificate.clone(), ..peer("a.example") },
        PeerConfig { ca: Some(Pem(theirs.pem())), ..peer("b.example") },
        peer("c.example"),
        PeerConfig { certificate: expired.certificate.clone(), ..peer("e.example") },
    ];
    let m = Running::start(world.gateway(peers), vec![]);
    let from_b = |id| world.issue(&theirs, id, |_| {});
    assert_eq!([m.greet(&a), m.greet(&from_b("b.example"))], [Outcome::Welcome, Outcome::Welcome]);
    for impostor in [
        from_b("a.example"),
        from_b("c.example"),
        world.member("a.example"),
        world.member("b.example"),
        expired,
    ] {
        assert_eq!(m.greet(&impostor), Outcome::Shut, "{}", impostor.gateway_id);
    }
}

#[test]
fn there_is_no_session_without_tls_a_client_certificate_and_alpn_fams() {
    let world = World::new();
    let m = Running::start(world.gateway(vec![peer("a.example")]), vec![]);
    let refused =
        |why| m.await_status(|it| it.last_refusal.as_ref().is_some_and(|it| it.contains(why)));
    let greet = |change: &dyn Fn(&mut rustls::ClientConfig)| {
        let mut tls = Tls::load(&world.member("a.example")).unwrap();
        change(Arc::make_mut(&mut tls.client));
        m.greet_with(&tls, "a.example")
    };
    assert_eq!(greet(&|it| it.alpn_protocols.insert(0, b"h2".into())), Outcome::Welcome);
    assert_eq!(greet(&|it| it.alpn_protocols = vec![b"h2".into()]), Outcome::Shut);
    refused("was not offered");
    assert_eq!(greet(&|it| it.alpn_protocols.clear()), Outcome::Shut);
    refused("was not negotiated");
    let anonymous = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(rustls::RootCertStore::empty())
    .with_no_client_auth();
    assert_eq!(
        greet(&|it| it.client_auth_cert_resolver = anonymous.client_auth_cert_resolver.clone()),
        Outcome::Shut
    );
    refused("no certificates");
    TcpStream::connect(m.address())
        .unwrap()
        .write_all(b"\x01\x01\0\0\0\0\0\x0d\0\x1e\x01\0a")
        .unwrap();
    refused("corrupt message");
}

#[test]
fn a_dialler_tries_each_address_checks_the_server_and_obeys_a_reload() {
    let world = World::new();
    let m = Running::start(world.gateway(vec![peer("a.example")]), vec![]);
    // Nothing listens on this socket's own port, so that address refuses.
    let taken = TcpStream::connect(m.address()).unwrap();
    let server = PeerConfig { address: Some("m.example:1".parse().unwrap()), ..peer("m.example") };
    let right = Config { peer: vec![server], ..world.member("a.example") };
    let wrong = Config { ca: Some(Pem(authority("other").pem())), ..right.clone() };
    let a = Running::start(wrong.clone(), vec![taken.local_addr().unwrap(), m.address()]);
    let fails = |why| {
        a.await_status(|it| {
            it.peers == 0 && it.sessions[0].last_error.as_ref().is_some_and(|it| it.contains(why))
        })
    };
    fails("the certificate of m.example is not trusted");
    a.0.reload(right.clone()).unwrap();
    a.await_status(|it| it.peers == 1);

    assert!(a.0.reload(Config { ca: Some(Pem("-----BEGIN".into())), ..right.clone() }).is_err());
    assert!(
        a.0.reload(Config { listen: Some(([127, 0, 0, 1], 9).into()), ..right.clone() }).is_err()
    );
    a.0.reload(right).unwrap();
    assert_eq!(a.0.status().unwrap().gateway.peers, 1);
    a.0.reload(wrong).unwrap();
    assert_eq!(a.0.status().unwrap().gateway.peers, 0);
}

#[test]
fn a_revocation_list_beside_the_authority_is_obeyed() {
    let world = World::new();
    let (then, later) = (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(2021, 1, 1));
    let list = rcgen::CertificateRevocationListParams {
        this_update: then,
        next_update: later,
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![rcgen::RevokedCertParams {
            serial_number: 7.into(),
            revocation_time: then,
            reason_code: None,
            invalidity_date: None,
        }],
        key_identifier_method: rcgen::KeyIdMethod::Sha256,
    };
    let ca = Some(Pem(world.ca.pem() + &list.signed_by(&world.ca).unwrap().pem().unwrap()));
    let m = Running::start(Config { ca, ..world.gateway(vec![peer("a.example")]) }, vec![]);
    let numbered = |serial: u64| {
        world.issue(&world.ca, "a.example", |it| it.serial_number = Some(serial.into()))
    };
    assert_eq!(m.greet(&numbered(7)), Outcome::Shut);
    assert_eq!(m.greet(&numbered(8)), Outcome::Welcome);
}

#[test]
fn a_dialler_tries_sixteen_addresses_of_a_peer() {
    let world = World::new();
    let m = Running::start(world.gateway(vec![peer("a.example")]), vec![]);
    // Nothing listens on this socket's own port, so that address refuses.
    let taken = TcpStream::connect(m.address()).unwrap();
    let server = PeerConfig { address: Some("m.example:1".parse().unwrap()), ..peer("m.example") };
    let config = Config { peer: vec![server], ..world.member("a.example") };
    let dial_with_m_at = |place: usize| {
        let mut addresses = vec![taken.local_addr().unwrap(); place - 1];
        addresses.push(m.address());
        Running::start(config.clone(), addresses)
    };
    dial_with_m_at(17).await_status(|it| it.peers == 0 && it.sessions[0].last_error.is_some());
    dial_with_m_at(16).await_status(|it| it.peers == 1);
}
