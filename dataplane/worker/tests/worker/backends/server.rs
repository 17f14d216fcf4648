//! A node's workers, each on its thread.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use iacp_dataplane::{BackendKind, DataplaneConfig, Listener};
use iacp_rig::{Node, Setup};

pub const BUFFER_BYTES: usize = 4 << 20;

pub struct Server {
    pub node: Arc<Node>,
    pub address: SocketAddr,
    /// The first worker's socket.
    pub listener: Listener,
    crew: Crew,
}

struct Crew {
    node: Arc<Node>,
    /// Workers wait until these are dropped.
    gates: Vec<mpsc::Sender<()>>,
    /// Each one's directory in `/proc`, which it sends when it is built and again when it runs.
    tasks: Vec<mpsc::Receiver<PathBuf>>,
    /// Each gives the number of allocations in its loop.
    threads: Vec<JoinHandle<u64>>,
}

impl Server {
    pub fn running(backend: BackendKind, listen: &str) -> Self {
        let mut server = Self::held(backend, listen);
        server.release();
        server
    }

    /// Takes nothing from its socket until released, so all that is sent arrives as one burst.
    pub fn held(backend: BackendKind, listen: &str) -> Self {
        Self::held_with(backend, listen, 1, BUFFER_BYTES)
    }

    pub fn held_with(backend: BackendKind, listen: &str, workers: usize, buffer: usize) -> Self {
        // There is no control thread to beat.
        let config = DataplaneConfig { control_stall: Duration::MAX, ..Default::default() };
        let node = Node::new(Setup { workers, config, ..Setup::default() });
        let sockets = Listener::bind_all(&[listen.parse().unwrap()], workers, buffer).unwrap();
        let listener = sockets[0][0].try_clone().unwrap();
        let mut crew = Crew { node: node.clone(), gates: vec![], tasks: vec![], threads: vec![] };
        sockets.into_iter().for_each(|listeners| crew.add(backend, listeners));
        Self { node, address: listener.address(), listener, crew }
    }

    /// Gives each worker's directory in `/proc`.
    pub fn release(&mut self) -> Vec<PathBuf> {
        self.crew.gates.clear();
        self.crew.tasks.iter().map(|task| task.recv().unwrap()).collect()
    }

    /// Gives the number of allocations that the workers made while they ran.
    pub fn stop(mut self) -> u64 {
        self.crew.stop().into_iter().map(Result::unwrap).sum()
    }
}

impl Crew {
    fn add(&mut self, backend: BackendKind, listeners: Vec<Listener>) {
        let (node, index) = (self.node.clone(), self.threads.len());
        let ((gate, opened), (report, task)) = (mpsc::channel(), mpsc::channel());
        self.threads.push(thread::spawn(move || {
            let worker = node.worker(index, backend, listeners);
            let own = Path::new("/proc/thread-self").canonicalize().unwrap();
            report.send(own.clone()).unwrap();
            _ = opened.recv();
            report.send(own).unwrap();
            allocation_counter::measure(|| worker.run().unwrap()).count_total
        }));
        task.recv().expect("the worker starts");
        self.gates.push(gate);
        self.tasks.push(task);
    }

    fn stop(&mut self) -> Vec<thread::Result<u64>> {
        self.node.facts.fabric.stop();
        self.gates.clear();
        self.threads.drain(..).map(JoinHandle::join).collect()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let results = self.stop();
        assert!(thread::panicking() || results.iter().all(Result::is_ok), "a worker panicked");
    }
}
