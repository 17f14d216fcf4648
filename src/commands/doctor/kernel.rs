//! Checks of the kernel, its clocks, and what it allows the process.

use iacp_dataplane::BackendKind;

use super::{Finding, Patient};

const IO_URING_SINCE: (u32, u32) = (6, 1);
const AF_XDP_SINCE: (u32, u32) = (5, 9);
const UPGRADE_KERNEL: &str = "apt-get install \"linux-image-$(dpkg --print-architecture)\"";

/// Bits in `CapEff`, from linux/capability.h.
const AF_XDP_CAPABILITIES: [(&str, u32); 3] =
    [("CAP_NET_ADMIN", 12), ("CAP_NET_RAW", 13), ("CAP_BPF", 39)];
const CAP_IPC_LOCK: u32 = 14;

/// Newer kernels count a ring's queues as locked. This leaves room for larger pages.
const RING_LOCKED_BYTES: usize = 256 << 10;
const DROP_INS: &str = "/etc/systemd/system/iacp.service.d";
const RESTART: &str = "systemctl daemon-reload && systemctl try-restart iacp";

fn release(patient: &Patient) -> Option<(String, (u32, u32))> {
    let release = patient.tree().text("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some((release, version))
}

pub fn version(patient: &Patient) -> Vec<Finding> {
    let Some((release, version)) = release(patient) else {
        return vec![Finding::skip("this host shows no Linux version")];
    };
    let (name, since) = match patient.backend() {
        BackendKind::AfXdp => ("AF_XDP", AF_XDP_SINCE),
        // Distributions add io_uring's features to older kernels, so the trial has the last word.
        BackendKind::Auto | BackendKind::IoUring if patient.ring_failure.is_some() => {
            ("io_uring", IO_URING_SINCE)
        }
        _ => ("", (0, 0)),
    };
    if version >= since {
        return vec![Finding::ok(format!("Linux {release}"))];
    }
    let detail = format!("Linux {release}; {name} needs {}.{} or later", since.0, since.1);
    vec![Finding::warn(detail, [UPGRADE_KERNEL]).fatal_if(patient.backend() != BackendKind::Auto)]
}

pub fn io_uring(patient: &Patient) -> Vec<Finding> {
    if matches!(patient.backend(), BackendKind::Mio | BackendKind::AfXdp) {
        return vec![Finding::skip(format!("the back end is {}", patient.backend()))];
    }
    let Some(failure) = &patient.ring_failure else {
        return vec![Finding::ok("a trial receive worked")];
    };
    let is_disabled = patient.tree().value("/proc/sys/kernel/io_uring_disabled").unwrap_or(0) != 0;
    let is_old = release(patient).is_some_and(|(_, version)| version < IO_URING_SINCE);
    let is_filtered = patient.process_field("status", "Seccomp:").is_some_and(|mode| mode != "0");
    // None of these is for a script to run: each undoes a choice that someone made.
    let mend = match () {
        () if is_disabled => vec!["sysctl -w kernel.io_uring_disabled=0".to_owned()],
        () if is_old => vec![UPGRADE_KERNEL.to_owned()],
        () if failure.contains("ulimit -l") => raise_memlock(patient, ring_bytes(patient)),
        () if is_filtered && is_in_container(patient) => {
            vec!["docker run --security-opt seccomp=unconfined --network host iacp".to_owned()]
        }
        () if is_filtered => drop_in("io-uring", "SystemCallFilter=@aio"),
        () => vec![UPGRADE_KERNEL.to_owned()],
    };
    vec![Finding::warn(failure, mend).fatal_if(patient.backend() == BackendKind::IoUring)]
}

fn is_in_container(patient: &Patient) -> bool {
    ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"]
        .iter()
        .any(|mark| patient.tree().has(mark))
}

fn holds(patient: &Patient, capability: u32) -> bool {
    let mask = patient.process_field("status", "CapEff:").unwrap_or_default();
    u64::from_str_radix(&mask, 16).is_ok_and(|mask| mask >> capability & 1 == 1)
}

pub fn capabilities(patient: &Patient) -> Vec<Finding> {
    if patient.backend() != BackendKind::AfXdp {
        return vec![Finding::ok("this back end needs none")];
    }
    let missing = AF_XDP_CAPABILITIES.iter().filter(|(_, bit)| !holds(patient, *bit));
    let (missing, who) = (Vec::from_iter(missing.map(|(name, _)| *name)), patient.process_name());
    let mend =
        [format!("install -Dm644 -t {DROP_INS} /usr/share/iacp/af-xdp.conf"), RESTART.to_owned()];
    // Root has them all, which says nothing about the service.
    let is_service_without = patient.node_pid.is_none()
        && patient.tree().has("/lib/systemd/system/iacp.service")
        && !patient.tree().has(&format!("{DROP_INS}/af-xdp.conf"));
    vec![if !missing.is_empty() {
        Finding::warn(format!("{who} lacks {} for AF_XDP", missing.join(", ")), mend).fatal_if(true)
    } else if is_service_without {
        Finding::warn("iacp.service lacks the drop-in that allows it AF_XDP", mend)
    } else {
        Finding::ok(format!("{who} has what AF_XDP needs"))
    }]
}

fn ring_bytes(patient: &Patient) -> usize {
    patient.cores.workers.len() * RING_LOCKED_BYTES
}

#[cfg(target_os = "linux")]
fn frame_bytes(patient: &Patient) -> usize {
    let all = patient.cards.first().and_then(|card| card.queues).map_or(1, |it| it.current);
    let queues = patient.config.dataplane.queues.as_ref().map_or(all, Vec::len);
    queues * iacp_xdp::SocketConfig::default().locked_bytes()
}

pub fn memlock(patient: &Patient) -> Vec<Finding> {
    let needed = match patient.backend() {
        #[cfg(target_os = "linux")]
        BackendKind::AfXdp => frame_bytes(patient),
        BackendKind::Auto | BackendKind::IoUring => ring_bytes(patient),
        _ => return vec![Finding::skip("this back end locks no memory")],
    };
    let Some(limits) = patient.process_field("limits", "Max locked memory") else {
        return vec![Finding::skip("this host shows no limits")];
    };
    let soft = limits.split_whitespace().next().and_then(|bytes| bytes.parse::<usize>().ok());
    let who = patient.process_name();
    let Some(limit) = soft.filter(|_| !holds(patient, CAP_IPC_LOCK)) else {
        return vec![Finding::ok(format!("{who} has no limit"))];
    };
    let detail = format!("{who} may lock {} KiB and needs {} KiB", limit >> 10, needed >> 10);
    vec![if limit >= needed {
        Finding::ok(detail)
    } else {
        Finding::warn(detail, raise_memlock(patient, needed))
            .fatal_if(patient.backend() == BackendKind::AfXdp)
    }]
}

fn raise_memlock(patient: &Patient, bytes: usize) -> Vec<String> {
    let is_service =
        patient.process_field("cgroup", "0::").is_some_and(|it| it.ends_with("/iacp.service"));
    if is_service {
        return drop_in("memlock", &format!("LimitMEMLOCK={bytes}"));
    }
    // Root raises it for the shell that the doctor, and so the node, is started from.
    let shell = patient.process_field("status", "PPid:").unwrap_or_default();
    vec![format!("prlimit --pid {shell} --memlock={bytes}")]
}

fn drop_in(name: &str, setting: &str) -> Vec<String> {
    vec![
        format!("mkdir -p {DROP_INS}"),
        format!("printf '[Service]\\n{setting}\\n' > {DROP_INS}/{name}.conf"),
        RESTART.to_owned(),
    ]
}

pub fn huge_pages(patient: &Patient) -> Vec<Finding> {
    const FILE: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    vec![match patient.tree().text(FILE) {
        None => Finding::skip("this kernel has no transparent huge pages"),
        Some(modes) if modes.contains("[never]") => Finding::warn(
            "transparent huge pages are off, so reads of a large table miss the TLB",
            [format!("echo madvise > {FILE}")],
        )
        .until_reboot(),
        Some(_) => Finding::ok("the records can use transparent huge pages"),
    }]
}

pub fn clocksource(patient: &Patient) -> Vec<Finding> {
    const FOLDER: &str = "/sys/devices/system/clocksource/clocksource0";
    /// Read without a system call, best first.
    const QUICK: [&str; 4] =
        ["tsc", "arch_sys_counter", "kvm-clock", "hyperv_clocksource_tsc_page"];
    const SLOW: [&str; 5] = ["hpet", "acpi_pm", "xen", "jiffies", "refined-jiffies"];
    let read = |name| patient.tree().text(&format!("{FOLDER}/{name}_clocksource"));
    let Some(current) = read("current") else {
        return vec![Finding::skip("this host shows no clock source")];
    };
    if !SLOW.contains(&current.as_str()) {
        return vec![Finding::ok(current)];
    }
    let available = read("available").unwrap_or_default();
    let detail = format!("{current} is slow to read, and workers read the clock for every batch");
    vec![match QUICK.iter().find(|quick| available.split_whitespace().any(|it| it == **quick)) {
        Some(quick) => {
            Finding::warn(detail, [format!("echo {quick} > {FOLDER}/current_clocksource")])
                .until_reboot()
        }
        None => Finding::warn(
            format!("{detail}; the kernel offers no better one, and its log says why"),
            ["dmesg | grep -i -e tsc -e clocksource"],
        ),
    }]
}

pub fn clock(patient: &Patient) -> Vec<Finding> {
    let allowed = patient.config.records.clock_skew;
    vec![match patient.clock_error {
        Some(error) if error <= allowed => {
            Finding::ok(format!("synchronised to within {} ms", error.as_millis()))
        }
        Some(error) => Finding::warn(
            format!("it may be off by {} ms, more than records.clock_skew", error.as_millis()),
            ["chronyc burst 4/4 && chronyc makestep"],
        ),
        None => Finding::warn(
            "no time daemon keeps it, so the node votes only while most peers' clocks agree with it",
            ["apt-get install chrony"],
        ),
    }]
}
