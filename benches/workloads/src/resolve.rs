//! Whole resolves through the client library, paced and timed by the same generator.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use iacp_client::{Client, Completion, OperationId};
use iacp_load::transport::{Deliver, Outbox};
use iacp_load::{Check, Generator, Reply, Request, Transport, Workload};

use crate::Population;

/// A "request" is its own id, and a "reply" is the record that the library confirmed and checked.
pub fn resolver(client: Client, population: Arc<Population>) -> Generator {
    let delivering = Rc::new(Cell::new(0));
    let library = Library {
        client,
        population: population.clone(),
        begun: HashMap::new(),
        delivering: delivering.clone(),
    };
    Generator::new(Box::new(library), Box::new(Resolves { population, delivering }))
}

struct Library {
    client: Client,
    population: Arc<Population>,
    begun: HashMap<OperationId, u32>,
    /// The id of the request whose record is being delivered.
    delivering: Rc<Cell<u32>>,
}

impl Transport for Library {
    fn sources(&self) -> usize {
        1
    }

    fn describe(&self) -> String {
        "the client library, which asks every replica and checks every signature".to_owned()
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        let ids = outbox
            .iter()
            .filter_map(|(_, bytes)| bytes.first_chunk().copied().map(u32::from_be_bytes));
        let begin = |id| {
            let record = self.population.record(self.population.pick(Request { source: 0, id }));
            self.begun.insert(self.client.begin_resolve(record.eid()), id);
        };
        Ok(ids.map(begin).count())
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        while let Some((operation, end)) =
            self.client.next_completion(Duration::ZERO).map_err(io::Error::other)?
        {
            // An unavailable resolve delivers nothing, and so counts as lost.
            if let (Some(id), Completion::Resolved(Ok(resolution))) =
                (self.begun.remove(&operation), end)
            {
                self.delivering.set(id);
                deliver(
                    0,
                    &mut resolution.record.map_or(Vec::new(), |record| record.as_bytes().to_vec()),
                );
            }
        }
        Ok(())
    }
}

struct Resolves {
    population: Arc<Population>,
    delivering: Rc<Cell<u32>>,
}

impl Workload for Resolves {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        *buffer.first_chunk_mut()? = request.id.to_be_bytes();
        Some(size_of::<u32>())
    }

    fn reply(&mut self, source: usize, record: &mut [u8], _: Check) -> Reply {
        let id = self.delivering.get();
        Reply::judged(
            id,
            record == self.population.bytes(self.population.pick(Request { source, id })),
        )
    }
}
