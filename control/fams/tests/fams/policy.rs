//! Sections 6.4, 7.6, 8 and 10.

use iacp_fams::*;

use crate::rig::*;

fn scoped(origin: &str, id: &str, relay: bool) -> Record {
    signed(origin, &Agent { relay, ..agent(id) }, T0, Flag::Announce)
}

#[test]
fn a_peer_hears_only_of_the_agents_listed_for_it() {
    let mut rig = Rig::with(|config| {
        config.peer[0].export = patterns(&["shop-*"]);
        config.peer[1].export = PeerConfig::default().export;
    });
    ["shop-1", "secret-1"].into_iter().for_each(|id| rig.add(agent(id)));
    let [a, z] = ["a", "z"].map(|name| rig.synced(name, &[]));
    assert_eq!((rig.exported_ids(a), rig.exported(z)), (vec!["shop-1".into()], vec![]));
    ["shop-2", "secret-2"].into_iter().for_each(|id| rig.add(agent(id)));
    ["shop-1", "secret-1"].into_iter().for_each(|id| rig.gateway.remove_agent(id));
    rig.pass(SECOND);
    assert_eq!(rig.exported_ids(a), ["shop-2", "shop-1"]);
    assert_eq!(rig.exported(z), []);
}

#[test]
fn patterns_match_whole_ids() {
    let cases = [
        ("*", "", true),
        ("a", "ab", false),
        ("a*a", "a", false),
        ("a*b*c", "a-b-c", true),
        ("*b*c*", "cb", false),
        ("*.x", "a.x.y", false),
    ];
    for (pattern, text, matches) in cases {
        assert_eq!(Pattern(pattern.into()).matches(text), matches, "{pattern} {text}");
    }
}

#[test]
fn a_record_is_relayed_only_if_the_operator_and_its_scope_both_allow_it() {
    let records =
        [scoped("a", "open", true), scoped("a", "closed", false), scoped("far", "far", true)];
    for (relay, expected) in [(&[][..], &[][..]), (&["a"], &[0]), (&["*"], &[0, 2])] {
        for is_early in [true, false] {
            let mut rig = Rig::with(|config| {
                config.peer.iter_mut().for_each(|it| it.relay = patterns(relay))
            });
            let (a, z) =
                (rig.synced("a", if is_early { &records } else { &[] }), rig.synced("z", &[]));
            let mut relayed = rig.exported(z);
            records.iter().for_each(|record| rig.update(a, record));
            relayed.extend(rig.exported(z));
            assert_eq!(
                relayed,
                Vec::from_iter(expected.iter().map(|&it: &usize| records[it].clone()))
            );
            assert_eq!(rig.exported(a), []);
        }
    }
}

#[test]
fn a_relay_ends_its_full_sync_only_after_it_has_relearned() {
    let relay = || Rig::with(|config| config.peer[1].relay = patterns(&["*"]));
    let (mut rig, has_synced) = (relay(), |bytes: Vec<u8>| {
        messages(&bytes).iter().any(|it| matches!(it, message::Message::FullSync { .. }))
    });
    let z = rig.synced("z", &[]);
    assert!(!has_synced(rig.drain(z)));
    rig.synced("a", &[scoped("a", "x", true)]);
    assert_eq!(rig.exported_ids(z), ["x"]);

    let mut rig = relay();
    let z = rig.synced("z", &[]);
    rig.pass(SECOND * 10);
    assert!(has_synced(rig.drain(z)));
}

#[test]
fn a_record_stays_while_any_peer_offers_it() {
    let (mut rig, record) = (Rig::new(), [scoped("far", "x", true)]);
    ["a", "z"].into_iter().for_each(|name| _ = rig.synced(name, &record));
    rig.synced("a", &[]);
    assert_eq!(rig.ids(), ["x"]);
    rig.synced("z", &[]);
    assert!(rig.ids().is_empty());
}

#[test]
fn import_refuses_unlisted_ids_and_what_should_not_have_been_relayed() {
    let mut rig = Rig::with(|config| config.peer[0].import = Some(patterns(&["ok-*"])));
    let wordy = Agent { capabilities: vec!["c".into(); 257], ..agent("ok-wordy") };
    let wordy = signed("a", &wordy, T0, Flag::Announce);
    rig.synced(
        "a",
        &[
            scoped("a", "ok-1", false),
            scoped("a", "no", false),
            scoped("far", "ok-2", false),
            wordy,
        ],
    );
    assert_eq!((rig.ids(), rig.count("a", Count::PolicyRejections)), (vec!["ok-1".into()], 3));
}

#[test]
fn private_addresses_internal_names_and_places_are_redacted() {
    let private = [
        "https://10.1.2.3/",
        "https://172.16.0.1:8443",
        "http://192.168.1.1",
        "http://169.254.1.1",
        "http://127.0.0.1",
        "http://100.64.0.1",
        "http://[fe80::1]",
        "http://[fd00::1]:80",
        "http://[::ffff:10.0.0.1]",
        "grpc://0xa.1:1",
        "http://167772161",
        "https://db",
        "https://DB.Internal./",
        "https://a.svc.cluster.local",
        "https://a.hq.example.net",
        "https://user:secret@example.net",
        "https://example.net/?to=http%3A%2F%2F10.0.0.1",
        "https://example.net/via/db.lan:80",
        "geo:48.2,16.3",
        "file:///srv/agent",
        "https://example.net/@48.2082,16.3738",
    ];
    let public = [
        "https://example.net/v1.2",
        "https://172.32.0.1",
        "https://[2001:db8::1]",
        "https://local.example.net",
        "did:web:example.net",
    ];
    let leaky = Agent {
        endpoints: private.iter().chain(&public).map(|it| it.to_string()).collect(),
        capabilities: ["geo:search", "at 48.2082, -16.3738", "host-10.0.0.7"]
            .map(Into::into)
            .into(),
        authentication: vec!["kerberos:kdc.corp".into()],
        trust_reference: Some("https://ca.internal/x".into()),
        provenance: Some("built on 192.168.0.9.".into()),
        card_uri: Some("https://10.0.0.1/card".into()),
        ..agent("x")
    };
    let internal = vec!["hq.example.net".to_owned()];
    assert_eq!(leaky.check(&internal).unwrap()[..private.len()], private);
    let mut rig = Rig::with(|config| config.internal_domains = internal);
    rig.add(leaky);
    let a = rig.synced("a", &[]);
    let clean = Agent {
        endpoints: public.map(Into::into).into(),
        capabilities: vec!["geo:search".into()],
        ..agent("x")
    };
    assert_eq!(rig.exported(a)[0].agent(), clean);

    assert_eq!(agent("db.internal").check(&[]), Err(AgentError::Private("db.internal".into())));
    let hidden = Agent { endpoints: vec![private[0].into()], ..agent("x") };
    assert_eq!(hidden.check(&[]), Err(AgentError::NoPublicEndpoint));
}

#[test]
fn redaction_sees_through_escapes_nesting_and_unusual_uris() {
    let is_endpoint_redacted = |uri: &&str| {
        let mut agent = agent("x");
        agent.endpoints.push(uri.to_string());
        agent.check(&[]).unwrap() == [*uri]
    };
    let is_text_redacted = |text: &&str| {
        Agent { provenance: Some(text.to_string()), ..agent("x") }.check(&[]).unwrap() == [*text]
    };
    let private_uris = [
        "buildbox:8080",
        "https://example.net/a2a?v=1&api_key=s3cret",
        "https://example.net/a2a?X-Amz-Signature=s3cret",
        "https://example.net/#accessToken=s3cret",
        "https://example.net/?to=https%3A%2F%2Fexample.org%2F%3Fkey%3Ds3cret",
        "dns:///buildbox:50051",
        "jdbc:postgresql://db/orders",
        "https://10.0.0.1.example.net/",
        "https://example.net/via/http%3A%2F%2F10.0.0.1",
        "https://example.net/?to=http://db:8080/",
        "https://example.net/#48.2082%2C16.3738",
    ];
    let private_texts = ["https://me:secret@example.net", "see http://ci/job", "on fd00::1."];
    let public_uris = [
        "grpc.example.net:443",
        "urn:oid:1.2.840.10.0.0.1",
        "https://example.net/a%20b?c=d+e",
        "https://example.net/token?monkey=1&max_tokens=9&key={key}&token=",
    ];
    let public_texts = ["Acme (https://example.net), Inc.", "c++", "100%"];
    let mut wrong = Vec::from_iter(private_uris.into_iter().filter(|it| !is_endpoint_redacted(it)));
    wrong.extend(private_texts.into_iter().filter(|it| !is_text_redacted(it)));
    wrong.extend(public_uris.into_iter().filter(is_endpoint_redacted));
    wrong.extend(public_texts.into_iter().filter(is_text_redacted));
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn relayed_records_go_when_their_origins_key_is_taken_out_of_the_config() {
    for (signers, expected) in
        [(&["new", "far"][..], &["own", "x"][..]), (&["new"], &["own"]), (&[], &["own"])]
    {
        let (mut rig, records) = (Rig::new(), [scoped("far", "x", true), scoped("a", "own", true)]);
        rig.synced("a", &records);
        let keys = Vec::from_iter(signers.iter().map(|it| public_key(it)));
        let keys = Keys::from_iter((!keys.is_empty()).then(|| ("far".to_owned(), keys)));
        rig.gateway.reconfigure(rig.now, rig.gateway.config().clone(), None, keys);
        assert_eq!(rig.ids(), expected);
        rig.synced("a", &records);
        assert_eq!(rig.ids(), expected);
    }
}
