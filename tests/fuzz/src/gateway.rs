//! The records between a node and a gateway, and a session's frames.

use std::sync::LazyLock;
use std::time::Duration;

use iacp_proto::wire::{MAX_DATAGRAM_BYTES, Malformed, Outbox, Path, Reader, Token};
use iacp_proto::{Eid, Network};
use iacp_rig::samples::{START, address, identity};
use iacp_session::gateway::{Cause, Command, Event};
use iacp_session::stream::{Field, Inbox, MAX_RECORD_BYTES, Queue};
use iacp_session::{
    Data, FrameType, Grant, Header, Init, Initiator, Portable, Reason, Rejection, Responder, Terms,
};

use crate::{Parser, Target, written};

pub const TARGET: Target = Target(&[
    Parser { check: |it| stream(it, |inbox| put(inbox.pop::<Command<'_>>())), seeds: commands },
    Parser { check: |it| stream(it, |inbox| put(inbox.pop::<Event<'_>>())), seeds: events },
    Parser { check: frame, seeds: frame_seeds },
    Parser { check: import, seeds: || vec![written(|out| portable().put(out))] },
]);

type Popped = Option<Result<Vec<u8>, Malformed>>;

fn put<'a>(record: Option<Result<impl Field<'a>, Malformed>>) -> Popped {
    Some(record?.map(|record| written(|out| record.put(out))))
}

/// The size of a read, then the stream. However it is cut, each record comes out as it went in.
fn stream(bytes: &[u8], pop: fn(&mut Inbox) -> Popped) -> Option<()> {
    let (&read_bytes, bytes) = bytes.split_first()?;
    let (mut inbox, mut model) = (Inbox::default(), Reader::new(bytes));
    for mut piece in bytes.chunks(usize::from(read_bytes) + 1) {
        inbox.fill(&mut piece).unwrap();
        while let Some(record) = pop(&mut inbox) {
            let (record, length) = (record.ok()?, model.u32().unwrap() as usize);
            assert!(
                length <= MAX_RECORD_BYTES && model.bytes(length).unwrap().starts_with(&record)
            );
        }
    }
    let is_drained = model.rest().is_empty();
    assert!(model.u32().and_then(|length| model.bytes(length as usize)).is_err());
    is_drained.then_some(())
}

fn queued<'a>(records: &[impl Field<'a>]) -> Vec<Vec<u8>> {
    let (mut queue, mut seed) = (Queue::default(), vec![40]);
    records.iter().for_each(|record| queue.push(record));
    queue.flush(&mut seed).unwrap();
    vec![seed]
}

fn commands() -> Vec<Vec<u8>> {
    queued(&[
        Command::Register { grant: grant(), name: b"org.example" },
        Command::Send { session: 1, data: data() },
        Command::Move { agent: agent(), ticket: b"ticket" },
        Command::Import { session: portable() },
        Command::Sync {},
    ])
}

fn events() -> Vec<Vec<u8>> {
    let (agent, caller) = (agent(), identity(2).eid());
    queued(&[
        Event::Hello { version: 1, node: identity(1).eid(), network: b"default" },
        Event::Refused { agent, reason: Reason::Taken },
        Event::Opened { session: 1, agent, caller, addressed: agent, address: address(2) },
        Event::Message { session: 1, flags: 0, data: data() },
        Event::Closed { session: 1, cause: Cause::Idle },
        Event::Exported { session: portable() },
    ])
}

/// A frame as it is once opened.
fn frame(bytes: &[u8]) -> Option<()> {
    let header = Header::parse(bytes).ok()?;
    let body = bytes.strip_prefix(&header.to_bytes()).unwrap();
    assert!(bytes.len() <= MAX_DATAGRAM_BYTES);
    let again = match header.frame_type {
        FrameType::Init => {
            let (init, token) = Init::parse(&header, bytes).ok()?;
            [&token.0[..], &written(|out| init.put(out))[9..]].concat()
        }
        FrameType::Reject => Rejection::parse(body).ok()?.to_bytes(),
        FrameType::Data => {
            let mut parts = Data::reassembler(1);
            let data = Data::join(&mut parts, Duration::ZERO, &header, body).ok()??;
            [&(data.envelope().len() as u16).to_be_bytes(), data.envelope(), data.payload()]
                .concat()
        }
        _ => return None,
    };
    assert!(body.starts_with(&again));
    Some(())
}

fn frame_seeds() -> Vec<Vec<u8>> {
    let initiator = initiator();
    let header = |frame_type| initiator.init().header(frame_type, &Network::default());
    let rejection = Rejection { reason: Reason::AgentBarred, successor: Some(agent()) };
    vec![
        initiator.frame(Token::NONE),
        header(FrameType::Reject).with_body(&rejection.to_bytes()),
        header(FrameType::Data).with_body(b"\0\x08envelope, and then the payload"),
    ]
}

/// Whatever numbers an imported session has, it and its next host never seal with the same one.
fn import(bytes: &[u8]) -> Option<()> {
    let mut channel = Portable::take(&mut Reader::new(bytes)).ok()?.channel;
    let (mut next_host, mut outbox) = (channel.split_off(), Outbox::default());
    let long = Data::new(&[], &[0; MAX_DATAGRAM_BYTES]).unwrap();
    for end in [&mut channel, &mut next_host] {
        for data in [long, data()] {
            end.send_data(Path::to(address(2)), data, &mut outbox);
        }
    }
    let mut last = None;
    for sent in outbox.transmits().flat_map(|run| run.datagrams()) {
        let sequence = u64::from_be_bytes(*sent[..Header::BYTES].last_chunk().unwrap());
        assert!(last.replace(sequence) < Some(sequence));
        // With equal keys a reflected frame opens, and must then be spent.
        let header = Header { sequence, ..Header::open(FrameType::Data, [0; 4], channel.id) };
        if channel.open(&header, &mut sent.to_vec()).is_some() {
            assert!(!channel.is_fresh(&header));
        }
    }
    Some(())
}

pub(crate) fn agent() -> Eid {
    static AGENT: LazyLock<Eid> = LazyLock::new(|| identity(0).eid());
    *AGENT
}

fn data() -> Data<'static> {
    Data::new(b"envelope", b"payload").unwrap()
}

fn grant() -> Grant {
    Grant::sign(&Network::default(), &identity(0), identity(1).eid(), START.unix_ms)
}

fn initiator() -> Initiator {
    Initiator::new(&Network::default(), &identity(2), agent(), None, 7)
}

pub(crate) fn portable() -> Portable {
    let terms = Terms { cookie: 1, idle: Duration::from_secs(60), grant: grant() };
    let responder = Responder::new(&Network::default(), &identity(1));
    let (channel, _) = responder.respond(initiator().init(), &terms).unwrap();
    let (agent, caller) = (agent(), identity(2).eid());
    Portable { agent, caller, addressed: agent, address: address(2), channel }
}
