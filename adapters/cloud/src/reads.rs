//! Reads of cloud groups, in which one group's failure does not hide the others.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::Name;
use ebbtide_remote::Fault;
use futures_util::future::{join, join_all};

use crate::{Cloud, Group};

/// Each group that was asked for is in exactly one of the fields.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    pub groups: Vec<Group>,
    /// The cloud says that these do not exist.
    pub missing: Vec<Name>,
    pub unreadable: BTreeMap<Name, Fault>,
}

impl Reading {
    fn add(&mut self, names: &[Name], answer: Result<Vec<Group>, Fault>) {
        for name in names {
            match &answer {
                Ok(groups) if groups.iter().any(|group| group.report.name == *name) => {}
                Ok(_) => self.missing.push(name.clone()),
                Err(fault) => drop(self.unreadable.insert(name.clone(), fault.clone())),
            }
        }
        self.groups.extend(answer.unwrap_or_default());
    }
}

/// Reads the groups in one call, or one by one if that fails. Those that `failed_before` are read
/// one by one from the start.
pub async fn describe_all(
    cloud: &dyn Cloud,
    names: &BTreeSet<Name>,
    failed_before: &BTreeSet<Name>,
) -> Reading {
    let (apart, together): (Vec<Name>, Vec<Name>) =
        names.iter().cloned().partition(|name| failed_before.contains(name));
    let read_together = async {
        match together.is_empty() {
            true => Ok(Vec::new()),
            false => cloud.describe(&together).await,
        }
    };
    let (shared_answer, mut answers) = join(read_together, describe_each(cloud, &apart)).await;
    match shared_answer {
        Err(_) if together.len() > 1 => answers.extend(describe_each(cloud, &together).await),
        answer => answers.push((&together, answer)),
    }
    let mut reading = Reading::default();
    for (names, answer) in answers {
        reading.add(names, answer);
    }
    reading
}

async fn describe_each<'a>(
    cloud: &dyn Cloud,
    names: &'a [Name],
) -> Vec<(&'a [Name], Result<Vec<Group>, Fault>)> {
    let answers = join_all(names.chunks(1).map(|name| cloud.describe(name))).await;
    names.chunks(1).zip(answers).collect()
}
