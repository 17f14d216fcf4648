//! Stands in front of a real node, keeps it out of every sitting, and lies about names.

use iacp_planes::Tables;
use iacp_proto::names::{self, Line, Page};
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Reply, Request};
use iacp_proto::{Identity, Network};

use super::liar::Deed;

/// How it does a replica's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    Faithful,
    /// Answers no read or post of a client's or a sitting's.
    Silent,
    /// Acknowledges posts, drops them, and shows nothing but [`Turncoat::shown`].
    Hiding,
}

pub struct Turncoat {
    pub keeping: Keeping,
    pub shown: Page,
    own: Identity,
    network: Network,
}

impl Turncoat {
    pub fn new(keeping: Keeping, own: Identity, network: Network) -> Box<Self> {
        Box::new(Self { keeping, shown: Page::default(), own, network })
    }

    pub(super) fn answer(&self, request: Request<&[u8]>, tables: &Tables) -> Option<Deed> {
        let roster_version = tables.view().membership.version();
        Some(Deed::Reply(match (request, self.keeping) {
            (
                Request::SubmitDeed(_) | Request::FindValue(..) | Request::Post(_),
                Keeping::Silent,
            ) => {
                return Some(Deed::Ignore);
            }
            (Request::Deliberate(_), _) => Reply::Accepted,
            (Request::SubmitDeed(deed), _) => match names::Deed::parse(deed).ok()? {
                names::Deed::Claim(_) => Reply::Accepted,
                names::Deed::Grant(grant) => {
                    let signature = Line::endorse(&self.network, &self.own, &grant, roster_version);
                    Reply::Endorsement { roster_version, signature }
                }
            },
            (Request::Post(_), Keeping::Hiding) => {
                Reply::LedgerAck { roster_version, root: [0; 32] }
            }
            (Request::FindValue(_, key) | Request::Fetch(_, key), Keeping::Hiding) => {
                let page = Some(self.shown.clone()).filter(|page| page.key() == Some(key));
                Reply::Value {
                    roster_version,
                    items: Dossier::from(page.unwrap_or_default()).encode(),
                }
            }
            _ => return None,
        }))
    }
}
