//! Infers a column's content from its name.

use ebbtide_formats::traces::Role;
use ebbtide_formats::traces::header::{self, POD_WORDS};
use ebbtide_formats::traces::units::{self, Units};

/// Whether a size is that of each pod or of the whole job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    PerPod,
    Total,
}

/// What a name such as `gpus_per_node` or `total_cpus` says of its sizes.
pub(crate) fn share_by_name(name: &str) -> Option<Share> {
    let heading = Heading::new(name);
    if heading.is_per_pod() || heading.has("pod node worker replica") {
        return Some(Share::PerPod);
    }
    heading.has("total").then_some(Share::Total)
}

/// The words of a column's name.
pub(crate) struct Heading(Vec<String>);

impl Heading {
    pub(crate) fn new(name: &str) -> Self {
        Self(header::words(name))
    }

    fn has(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.0.iter().any(|part| part == word))
    }

    fn is_per_pod(&self) -> bool {
        let names_a_pod = |word: &String| POD_WORDS.split(' ').any(|known| known == word);
        self.0.windows(2).any(|pair| pair[0] == "per" && names_a_pod(&pair[1]))
    }

    /// The canonical name of the unit in the heading. The last wins, as in `cores_milli`.
    pub(crate) fn unit(&self, units: Units) -> Option<&'static str> {
        let mut words = self.0.iter().rev().filter(|word| *word != "cpu");
        words.find_map(|word| units::usual_name(units, word))
    }
}

/// How well the heading matches the role; 0 is no match.
pub(crate) fn score(role: Role, heading: &Heading) -> u32 {
    const LENGTHS: &str = "duration elapsed runtime wait waited delay latency";
    const MEASURED: &str = "used usage util utilization avg ave average mean peak max rss percent pct time seconds hours";
    let (words, against) = match role {
        Role::Submit => (
            "submit submitted submission submittime creation created create queued enqueued arrival arrived",
            LENGTHS,
        ),
        Role::Start => ("start started starttime scheduled begin began launched", LENGTHS),
        Role::End => (
            "end ended endtime finish finished completed completion deletion deleted stop stopped",
            LENGTHS,
        ),
        Role::Duration
            if heading.has("run exec execution wall")
                && heading.has("time seconds secs s ms minutes") =>
        {
            ("run exec execution wall", "limit requested req")
        }
        Role::Duration => {
            ("duration runtime elapsed walltime", "queue queued wait pending limit requested req")
        }
        Role::Cpu if heading.has("mem memory ram") => return 0,
        Role::Cpu => {
            ("cpu cpus vcpu vcpus ncpus core cores millicores millicpu procs processors", MEASURED)
        }
        Role::Memory if heading.has("gpu") || (heading.has("per") && !heading.is_per_pod()) => {
            return 0;
        }
        Role::Memory => ("mem memory ram", MEASURED),
        Role::Gpu if heading.has("milli mem memory type model spec") => return 0,
        Role::Gpu => ("gpu gpus ngpus", MEASURED),
        Role::Pods if !header::is_count_of_pods(&heading.0) => return 0,
        Role::Pods => (POD_WORDS, ""),
    };
    if !heading.has(words) || heading.has(against) || heading.has("by id user") {
        return 0;
    }
    let is_exact = heading.0 == [role.key()];
    let is_request = heading.has("request requests requested req");
    // A pod is scheduled before it starts, and deleted after it ends.
    let is_second_best =
        heading.has("limit limits alloc allocated scheduled deletion deleted queued enqueued");
    2 + 2 * u32::from(is_request) + u32::from(is_exact) - u32::from(is_second_best)
}
