//! Splits a search into shards, to run on several machines.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use ebbtide_formats::input::{BadInput, MAX_DATA_BYTES, quoted, read_text};
use serde::{Deserialize, Serialize};

use super::{Candidate, Plan, Search};

/// The prefix of a shard's output line, by which it is found in a pod's log.
const LINE_PREFIX: &str = r#"{"ebbtide_shard":"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// Counted from 1.
    index: u32,
    count: u32,
}

/// Parses `i/n`. Shard 0 is shard n, so that an Indexed Job, which counts from 0, also covers all
/// shards.
impl FromStr for Shard {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let numbers = text
            .split_once('/')
            .and_then(|(i, n)| Some((i.trim().parse().ok()?, n.trim().parse().ok()?)));
        match numbers {
            Some((index, count @ 1..=100_000)) if index <= count => {
                Ok(Self { index: if index == 0 { count } else { index }, count })
            }
            _ => Err(BadInput::new(
                format!("--shard {}", quoted(text)),
                "expected i/n with i at most n, such as 2/8",
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardResult {
    ebbtide_shard: Shard,
    /// A hash of the version, the options and every input file.
    search: String,
    candidates: Vec<Candidate>,
}

impl ShardResult {
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

impl Search<'_> {
    fn points_of(&self, shard: Shard) -> Vec<Vec<usize>> {
        self.points
            .iter()
            .skip(shard.index as usize - 1)
            .step_by(shard.count as usize)
            .cloned()
            .collect()
    }

    fn fingerprint(&self) -> Result<String, BadInput> {
        let settings =
            Vec::from_iter(self.study.settings.iter().map(|change| (change.key(), change.value())));
        let mut text = serde_json::to_string(&(env!("CARGO_PKG_VERSION"), &self.options, settings))
            .unwrap_or_default();
        for path in self.inputs() {
            text += &format!("{:x}", md5::compute(read_text(&path, MAX_DATA_BYTES)?));
        }
        Ok(format!("{:x}", md5::compute(text)))
    }

    pub fn run_shard(&self, shard: Shard) -> Result<ShardResult, BadInput> {
        let search = self.fingerprint()?;
        Ok(ShardResult {
            ebbtide_shard: shard,
            search,
            candidates: self.try_all(&self.points_of(shard), self.kills_allowed_in_search()?),
        })
    }

    /// Finishes the search from files that contain the shards' lines. Other lines are ignored.
    pub fn merge(&self, paths: &[PathBuf]) -> Result<Plan, BadInput> {
        let search = self.fingerprint()?;
        let mut found = BTreeMap::new();
        let mut count = None;
        for path in paths {
            let text = read_text(path, MAX_DATA_BYTES)?;
            for (number, line) in (1..).zip(text.lines()) {
                let Some(start) = line.find(LINE_PREFIX) else { continue };
                let fault = |cause: &dyn std::fmt::Display| {
                    BadInput::new(format!("{}: line {number}", path.display()), cause)
                };
                let result: ShardResult = serde_json::from_str(&line[start..])
                    .map_err(|error| fault(&format_args!("is a damaged shard: {error}")))?;
                let shard = result.ebbtide_shard;
                if result.search != search {
                    return Err(fault(
                        &"is a shard of another search; expected the same version, files and flags",
                    ));
                }
                if *count.get_or_insert(shard.count) != shard.count {
                    return Err(fault(&"has a different shard count than the shards before it"));
                }
                let is_whole = (1..=shard.count).contains(&shard.index)
                    && result
                        .candidates
                        .iter()
                        .map(|candidate| &candidate.point)
                        .eq(&self.points_of(shard));
                if !is_whole {
                    return Err(fault(
                        &"is a damaged shard: it has other candidates than it should",
                    ));
                }
                found.insert(shard.index, result.candidates);
            }
        }
        let count = count.ok_or_else(|| {
            BadInput::new("--merge", "found no shard; expected what `plan --shard` prints")
        })?;
        let missing =
            Vec::from_iter((1..=count).filter(|index| !found.contains_key(index)).take(20));
        if !missing.is_empty() {
            return Err(BadInput::new(
                "--merge",
                format_args!("lacks shards {missing:?} of {count}"),
            ));
        }
        self.conclude(found.into_values().flatten().collect(), self.kills_allowed_in_search()?)
    }
}
