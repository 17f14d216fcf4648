//! What lying nodes cannot bring about, however many they are.

use iacp_proto::call::Failure;
use iacp_proto::trust::Standing;
use iacp_proto::wire::MessageType;
use iacp_sim::check::Verdict;
use iacp_sim::scenario::Stage;
use iacp_sim::secs;
use iacp_sim::world::Perjury;

use super::{resolve, seven, staged, standing};

#[test]
fn seven_lying_nodes_cannot_make_a_client_believe_that_a_key_is_revoked() -> Verdict {
    let (mut stage, client) = seven()?;
    let (eid, all) = (stage.key(0).eid(), stage.members());
    // Each answer has one forgery. Only a slash has no signature of the agent's to fail on.
    stage.suborn(&all, &[Perjury::Forge], vec![eid]);
    let (mut refused, mut with_slash) = (0, 0);
    for _ in 0..200 {
        match resolve(&mut stage, client, eid) {
            Ok(answer) => {
                assert_eq!((answer.standing, answer.record.is_some()), (Standing::Nominal, true));
                with_slash += answer.ledger.entries().filter(|it| it.certificate.is_some()).count();
            }
            Err(shortfall) => refused += usize::from(shortfall.cause == Failure::Invalid),
        }
    }
    assert!(refused > 150 && with_slash > 0, "{refused} refused, {with_slash} with a slash");
    stage.run_for(secs(1))
}

#[test]
fn a_filter_of_all_ones_refuses_no_good_key() -> Verdict {
    let (mut stage, _) = staged(Stage::roster, 14, |it| it.quorum.filter_interval = secs(40))?;
    let (key, entrances) = (stage.key(0), stage.entrances());
    let holder = stage.world.add_client_as(Some(key.clone()), &entrances);
    assert_eq!(standing(&mut stage, holder, key.eid()), Standing::Nominal);
    let inquiries = |stage: &Stage| stage.world.traffic.of(MessageType::FindValue).datagrams;
    let before = inquiries(&stage);
    stage.suborn(&[0, 1, 2, 3, 4, 5, 6], &[Perjury::FullFilter], Vec::new());
    stage.run_for(secs(20))?;
    assert!(inquiries(&stage) > before + 1000, "the filters were not believed enough to ask");
    for node in &stage.world.nodes {
        assert!(node.tables().unwrap().barred.is_empty());
        assert_eq!(node.view().unwrap().contacts.len(), 13);
    }
    assert_eq!(standing(&mut stage, holder, key.eid()), Standing::Nominal);
    stage.serve(1, Stage::write)
}
