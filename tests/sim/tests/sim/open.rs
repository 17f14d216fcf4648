//! Open overlays.

use iacp_proto::wire::MessageType;
use iacp_sim::check::{Verdict, subnets_are_limited};
use iacp_sim::experiment::{Churn, Deceit, deceive, look_up};
use iacp_sim::scenario::Stage;
use iacp_sim::secs;
use iacp_sim::world::{Host, Lie, Partition};

use crate::world;

fn settled(size: usize) -> Stage {
    let mut stage = Stage::open(world(), size);
    assert_eq!(stage.settle(), Ok(()));
    stage
}

/// [`Stage::run_for`] fails on the first datagram to a private address.
#[test]
fn a_private_address_from_a_public_peer_is_never_used() -> Verdict {
    let mut stage = settled(10);
    stage.corrupt(&[0, 1, 2], Lie::Private);
    let (behind_nat, seed) = (stage.world.add_node(None), stage.world.nodes[0].address);
    let node = &mut stage.world.nodes[behind_nat];
    (node.advertise, node.seeds) = ("[fd00::1]:4700".parse().ok(), vec![seed]);
    stage.world.start(behind_nat);
    stage.serve(20, Stage::write)?;
    stage.run_for(secs(60))?;
    let contacts = stage.world.nodes[0].view().expect("it runs").contacts.clone();
    assert!(contacts.has_address(stage.world.nodes[behind_nat].address));
    Ok(())
}

#[test]
fn one_subnet_gets_few_places() -> Verdict {
    let mut stage = settled(10);
    for _ in 0..40 {
        stage.join(Some(9999));
        stage.run_for(secs(1))?;
    }
    let known = stage.world.nodes[0].view().expect("it runs").contacts.len();
    assert!((10..=19).contains(&known), "{known}");
    subnets_are_limited(&stage.world)
}

#[test]
fn a_node_that_has_not_joined_acknowledges_no_write() -> Verdict {
    let mut stage = settled(10);
    let newcomer = stage.join(None);
    let client = stage.world.add_client(&[newcomer]);
    let island = [Host::Node(newcomer), Host::Client(client)].into();
    stage.partition(Some(Partition { island, is_one_way: false }));
    stage.write(client, 0);
    stage.run_for(secs(10))?;
    assert_eq!((stage.history.tally.writes, stage.history.tally.acknowledged), (1, 0));
    Ok(())
}

#[test]
fn a_join_looks_at_its_neighbourhood_a_few_times_and_no_more() -> Verdict {
    let mut stage = settled(60);
    stage.run_for(secs(30))?;
    let before = stage.world.traffic.of(MessageType::FindNode).datagrams;
    stage.join(None);
    stage.run_for(secs(15))?;
    let queries = stage.world.traffic.of(MessageType::FindNode).datagrams - before;
    assert!((20..300).contains(&queries), "{queries}");
    assert_eq!(look_up(&mut stage.world, 100).exact, 100);
    Ok(())
}

#[test]
fn records_outlive_every_node_that_first_held_them() -> Verdict {
    let mut stage = settled(16);
    let churn = Churn { hourly: 24.0, span: secs(900), agents: 50, operations: 500 };
    let result = churn.run(&mut stage, |_, _| ())?;
    assert!(stage.world.running().iter().all(|&node| node >= 16));
    assert_eq!((result.lost, result.tally.stale), (0, 0));
    assert!(result.tally.confirmed * 100 >= result.tally.reads * 98, "{result:?}");
    Ok(())
}

#[test]
fn false_contacts_do_not_hide_the_replicas() -> Verdict {
    for lie in [Lie::Colluding, Lie::Invented, Lie::Impostors] {
        let tally = deceive(&mut settled(50), Deceit { share: 0.2, lie, agents: 40 })?;
        assert!(tally.confirmed - tally.stale >= 38, "{lie:?}: {tally:?}");
    }
    Ok(())
}
