//! Finds the jobs that pages, files or attempts list more than once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ebbtide_formats::input::{BadInput, quoted};

use super::flags::{Flags, IdColumn};
use super::record::{File, Identity, Record, hash};
use crate::import::Remarks;

pub(super) fn remove(
    files: &mut [File],
    flags: &Flags,
    remarks: &mut Remarks,
) -> Result<(), BadInput> {
    if flags.id_column == IdColumn::None {
        return Ok(());
    }
    check_rows_without_ids(files)?;
    let count = |files: &[File]| files.iter().map(|file| file.records.len()).sum::<usize>();
    let before = count(files);
    keep_latest_listings(files);
    keep_first_attempts(files);
    remarks.leave_out("rows that repeat a job", before - count(files));
    Ok(())
}

/// Two files with an identical dated row may overlap or may have identical jobs, so the user must
/// say which.
fn check_rows_without_ids(files: &[File]) -> Result<(), BadInput> {
    let mut first_files = BTreeMap::new();
    for (at, file) in files.iter().enumerate().filter(|(_, file)| file.is_dated && files.len() > 1)
    {
        for record in &file.records {
            if let Identity::Row(row) = record.identity
                && let first = *first_files.entry(row).or_insert(at)
                && first != at
            {
                let cause = format_args!(
                    "has a row that {} has too: is it the same job? If so, answer with --column id=NAME, \
                     for a column that is the same each time a job is listed, such as its submission; \
                     if not, with --column id=none",
                    quoted(&files[first].name)
                );
                return Err(BadInput::new(&file.name, cause));
            }
        }
    }
    Ok(())
}

/// For each record, a key that is the same wherever that job is listed.
fn keys(file: &File) -> Vec<Option<u64>> {
    let mut seen = BTreeMap::<u64, u32>::new();
    let mut key = |record: &Record| match record.identity {
        Identity::Unique(id) => Some(id),
        Identity::Named(id) => {
            // Every undated file may have a job 1 at time 0.
            let duration = record.duration.filter(|_| !file.is_dated);
            let job = hash((id, record.submit, record.size, record.pods, duration));
            let times = seen.entry(job).or_default();
            *times += u32::from(!file.has_pages);
            Some(hash((job, times.saturating_sub(1))))
        }
        Identity::Row(_) | Identity::Unknown => None,
    };
    file.records.iter().map(&mut key).collect()
}

/// Keeps each job's latest listing, because a later export has the end of a job that was still
/// running in an earlier one.
fn keep_latest_listings(files: &mut [File]) {
    let keys = Vec::from_iter(files.iter().flat_map(keys));
    let mut best = BTreeMap::new();
    let records = files.iter().flat_map(|file| &file.records);
    for (position, (record, key)) in records.zip(&keys).enumerate() {
        let Some(key) = key else { continue };
        match best.entry(key) {
            Entry::Vacant(entry) => _ = entry.insert((record.duration, position)),
            Entry::Occupied(mut entry) if entry.get().0 < record.duration => {
                entry.insert((record.duration, position));
            }
            Entry::Occupied(_) => {}
        }
    }
    let mut kept = keys
        .iter()
        .enumerate()
        .map(|(position, key)| key.as_ref().is_none_or(|key| best[key].1 == position));
    for file in files {
        file.records.retain(|_| kept.next() == Some(true));
    }
}

fn keep_first_attempts(files: &mut [File]) {
    let mut first = BTreeMap::new();
    for attempt in files.iter().flat_map(|file| &file.records).filter_map(|record| record.attempt) {
        let rank = first.entry(attempt.execution).or_insert(attempt.rank);
        *rank = attempt.rank.min(*rank);
    }
    for file in files {
        file.records.retain(|record| {
            record.attempt.is_none_or(|attempt| first[&attempt.execution] == attempt.rank)
        });
    }
}
