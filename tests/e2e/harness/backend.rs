//! The back ends, and running a scenario on each.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// For tests that are not about packets.
    Auto,
    IoUring,
    Mio,
    /// Its nodes run on a [`Lan`](super::Lan).
    AfXdp,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::IoUring => "io-uring",
            Self::Mio => "mio",
            Self::AfXdp => "af-xdp",
        }
    }
}

/// Makes a test for each back end from each of the named `fn(Backend)`.
macro_rules! on_each_backend {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::harness::Backend;

            #[test]
            fn io_uring() {
                super::$scenario(Backend::IoUring);
            }

            #[test]
            fn mio() {
                super::$scenario(Backend::Mio);
            }

            $crate::harness::on_af_xdp!($scenario);
        }
    )+};
}

/// Leaves out the scenarios whose nodes listen on loopback, where AF_XDP has no queue to take.
macro_rules! on_af_xdp {
    (dev_runs_seven_nodes_as_documented) => {};
    (dev_keeps_its_records_and_settings_in_its_dir) => {};
    (every_workload_runs_on_its_own_node) => {};
    (an_overlay_works_on_ipv6_alone) => {};
    (dual_stack_nodes_join_both_families) => {};
    (a_wildcard_node_answers_on_every_address) => {};
    ($scenario:ident) => {
        #[test]
        #[ignore = "needs root: creates network namespaces"]
        fn af_xdp() {
            super::$scenario(Backend::AfXdp);
        }
    };
}

pub(crate) use {on_af_xdp, on_each_backend};
