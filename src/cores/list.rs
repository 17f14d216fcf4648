//! Sets of CPUs, in the kernel's list syntax.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// The largest that Linux can be built for.
const MAX_CPUS: usize = 8192;

/// Kernel CPU ids, such as `2-5,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct CpuList(pub BTreeSet<usize>);

impl CpuList {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = usize> + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, cpu: usize) -> bool {
        self.0.contains(&cpu)
    }

    pub fn filter(&self, keeps: impl Fn(usize) -> bool) -> Self {
        self.iter().filter(|&cpu| keeps(cpu)).collect()
    }
}

impl FromIterator<usize> for CpuList {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse::<usize>().ok()?, last.trim().parse().ok()?);
            (first <= last && last < MAX_CPUS).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let wrong = || {
            format!(
                "expected \"auto\" or CPU ids below {MAX_CPUS}, such as \"2-5,8\", not {text:?}"
            )
        };
        Ok(ranges.ok_or_else(wrong)?.into_iter().flatten().collect())
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let run = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        f.write_str(&cpus.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_and_print_as_the_kernel_writes_them() {
        let list: CpuList = "8, 2-4,3,10-11\n".parse().unwrap();
        assert_eq!(list.iter().collect::<Vec<_>>(), [2, 3, 4, 8, 10, 11]);
        assert_eq!(list.to_string(), "2-4,8,10-11");
        for wrong in ["", "3-1", "1,,2", "one", "-1", "0-99999999"] {
            assert!(wrong.parse::<CpuList>().is_err(), "{wrong:?}");
        }
    }
}
