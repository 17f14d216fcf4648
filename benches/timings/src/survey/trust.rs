//! Revoking, reversing and accusing, and reading a ledger.

use anyhow::{Result, ensure};
use iacp_client::{Cause, Identity, Offence, Revocation, Standing};
use iacp_proto::{Network, Now};

use super::Stage;
use super::agents::signed;
use super::floor::{Floor, VOTES};
use super::web::Web;
use crate::timed;

/// Each voter checks the filing, and keeps it before it signs. The submitter checks the votes, and
/// each replica checks them again and keeps the certificate.
fn filing(floor: &Floor, signatures: f64) -> f64 {
    let vote = floor.on_replicas(floor.check(signatures + 1.0) + floor.sign) + floor.commit;
    let certify = floor.check(VOTES) + floor.on_replicas(floor.check(VOTES)) + floor.commit;
    floor.sign + vote + certify
}

pub fn survey(stage: &mut Stage) -> Result<()> {
    revocations(stage)?;
    offences(stage)
}

fn revocations(stage: &mut Stage) -> Result<()> {
    let (floor, mut web, mut revoked) = (stage.floor, Web::connect(stage.overlay.api)?, Vec::new());
    let (revoke, command) = (floor.sign + filing(&floor, 1.0), floor.connected_process(false));
    stage.one_by_one(["revoke", "library"], revoke, |stage| {
        let agent = stage.new_agent()?;
        revoked.push(agent.eid());
        timed(|| Ok(stage.client.revoke(&agent, Cause::KeyCompromise, None).map(drop)?))
    })?;
    stage.one_by_one(["revoke", "HTTP"], floor.stream_hop + filing(&floor, 1.0), |stage| {
        let (agent, now_ms) = (stage.new_agent()?, Now::read().unix_ms);
        let signed =
            Revocation::sign(&Network::default(), &agent, Cause::KeyCompromise, None, 1, now_ms)?;
        let file = stage.overlay.folder().join(format!("{}.cert", agent.eid()));
        signed.save(&file)?;
        let body = std::fs::read(file)?;
        timed(|| web.post("/v1/revocations", &body))
    })?;
    stage.command("revoke", command + floor.load_key + revoke, |stage| {
        Ok(format!("revoke --key {}.key --reason key-compromise", stage.new_agent()?.eid()))
    })?;
    // The record, the revocation, its filing and the votes.
    let (read, mut client) = (floor.read(3.0 + VOTES), stage.fresh_client()?);
    let mut unseen = revoked.iter().cycle();
    stage.one_by_one(["resolve a revoked key", "library"], read, |_| {
        timed(|| {
            let standing = client.resolve(*unseen.next().expect("a cycle"))?.standing;
            ensure!(standing == Standing::Revoked, "it is {standing}");
            Ok(())
        })
    })?;
    stage.command("ledger", command + read + floor.round, |_| {
        Ok(format!("ledger {}", unseen.next().expect("a cycle")))
    })?;
    let reverse = command + floor.load_key + read + floor.sign + filing(&floor, 3.0);
    stage.command("unrevoke", reverse, |stage| {
        let (agent, successor) = (stage.new_agent()?, stage.new_key()?);
        stage.client.revoke(&agent, Cause::OperationalRotation, Some(&successor))?;
        Ok(format!("unrevoke {} --key {}.key", agent.eid(), successor.eid()))
    })
}

fn offences(stage: &mut Stage) -> Result<()> {
    let (floor, accuser) = (stage.floor, stage.new_key()?);
    let contradiction = |agent: Identity| {
        let generation = Now::read().unix_ms - 1000;
        anyhow::Ok([signed(&agent, generation)?, signed(&agent, generation)?])
    };
    stage.one_by_one(["accuse", "library"], filing(&floor, 2.0), |stage| {
        let [a, b] = contradiction(stage.new_agent()?)?;
        let offence = Offence::new(a, b)?;
        timed(|| Ok(stage.client.accuse(offence, &accuser).map(drop)?))
    })?;
    let command = floor.connected_process(false) + floor.load_key + filing(&floor, 2.0);
    stage.command("accuse", command, |stage| {
        for (name, record) in ["a.rec", "b.rec"].iter().zip(contradiction(stage.new_agent()?)?) {
            std::fs::write(stage.overlay.folder().join(name), record.to_pem())?;
        }
        Ok(format!("accuse a.rec b.rec --key {}.key", accuser.eid()))
    })
}
