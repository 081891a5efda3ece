//! Finds columns by name, whatever their case and spacing.

use crate::input::{did_you_mean, quoted};

/// The indexes of the columns called `wanted`. An exact match hides the looser ones.
pub fn positions(header: &[String], wanted: &str) -> Vec<usize> {
    let matching = |same: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..header.len()).filter(|&index| same(&header[index])).collect()
    };
    let exact = matching(&|name| name == wanted);
    if exact.is_empty() { matching(&|name| same_name(name, wanted)) } else { exact }
}

pub fn same_name(one: &str, other: &str) -> bool {
    folded(one).eq(folded(other))
}

/// `#` is dropped too, since some tools write the header as a comment.
fn folded(name: &str) -> impl Iterator<Item = char> {
    let is_spacing = |c: char| c.is_whitespace() || matches!(c, '_' | '-');
    let name = name.strip_prefix('#').filter(|rest| !rest.is_empty()).unwrap_or(name);
    name.chars().filter(move |&c| !is_spacing(c)).flat_map(char::to_lowercase)
}

/// The one of `names` that was most likely meant as the column `wanted`.
pub(crate) fn likely_meant<'a>(wanted: &str, names: &[&'a str]) -> Option<&'a str> {
    let plain: String = folded(wanted).collect();
    let containing =
        names.iter().copied().filter(|name| String::from_iter(folded(name)).contains(&plain));
    containing.min_by_key(|name| name.len()).or_else(|| did_you_mean(wanted, names.iter().copied()))
}

/// Names for a message, cut short.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_NAMES: usize = 30;
    let mut names = names.into_iter();
    let mut shown = Vec::from_iter(names.by_ref().take(MAX_NAMES).map(|n| quoted(n.as_ref())));
    shown.extend(names.next().map(|_| "...".to_owned()));
    shown.join(", ")
}

/// A name's words, in lower case: `ReqCPUS` and `req_cpus` are both `req`, `cpus`.
pub fn words(name: &str) -> Vec<String> {
    let name = ["KiB", "MiB", "GiB", "TiB", "kB"].iter().fold(name.to_owned(), |name, unit| {
        name.replace(unit, &format!(" {} ", unit.to_lowercase()))
    });
    let mut spaced = String::new();
    let mut last = ' ';
    for character in name.chars() {
        spaced.extend((last.is_lowercase() && character.is_uppercase()).then_some(' '));
        spaced.extend(character.to_lowercase());
        last = character;
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}

/// What job files call the pods of one job.
pub const POD_WORDS: &str = "pod pods node nodes nnodes numnodes host hosts nhosts worker workers replica replicas instance instances inst";

/// Whether a name's [`words`] say that it counts pods. `node` alone is a name, and so is `node_pool`.
pub fn is_count_of_pods(words: &[String]) -> bool {
    const OTHER_WORDS: &str =
        "n no nr num number count cnt of total req requested alloc allocated job";
    let is_in = |list: &str, word: &str| list.split(' ').any(|own| own == word);
    words.iter().any(|word| is_in(POD_WORDS, word))
        && words.iter().any(|word| word.ends_with('s') || is_in("num count cnt", word))
        && words.iter().all(|word| is_in(POD_WORDS, word) || is_in(OTHER_WORDS, word))
}
