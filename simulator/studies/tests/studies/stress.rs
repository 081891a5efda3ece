//! The fixed seeds, and the regression scenarios in which a seed once found a bug.

use std::num::NonZero;
use std::path::Path;

use ebbtide_simulator::Scenario;
use ebbtide_studies::Stress;

fn of_seeds(seeds: std::ops::RangeInclusive<u64>, threads: usize) -> Stress {
    Stress::of_seeds(seeds, NonZero::new(threads).unwrap(), &()).unwrap()
}

#[test]
fn the_first_seeds_are_clean_and_meet_every_kind_of_fault() {
    let stress = of_seeds(1..=400, 2);
    assert_eq!((stress.runs, stress.violations), (400, 0), "{stress}");
    assert!(
        stress.faults.len() == 19 && stress.faults.values().all(|&count| count >= 10),
        "{stress}"
    );
}

#[test]
fn the_first_seeds_generate_every_hard_case() {
    let generated = Vec::from_iter((1..=400).map(|seed| Stress::generated_scenario(seed).unwrap()));
    let count = |has: &dyn Fn(&str) -> bool| generated.iter().filter(|text| has(text)).count();
    for words in [
        "foreign:",
        "podAntiAffinity",
        "nodeTaintsPolicy: Honor",
        "kind: PersistentVolume\n",
        "emptyDir",
        "do-not-disrupt",
        "schedulingGates",
        "terminationGracePeriodSeconds",
        "template: {allocatable:",
    ] {
        assert!(count(&|text| text.contains(words)) >= 5, "{words}");
    }
    assert!(count(&|text| text.contains("name: b\n") && !text.contains("label_value: b")) >= 5);
}

#[test]
fn a_seed_gives_the_same_on_any_number_of_threads_and_from_its_file() {
    assert_eq!(of_seeds(1..=12, 1).faults, of_seeds(1..=12, 3).faults);
    for seed in 1..=12 {
        let text = Stress::generated_scenario(seed).unwrap();
        let scenario = Scenario::parse(Path::new("s"), &text, &[], &mut Vec::new()).unwrap();
        assert_eq!(Stress::of_scenario(&scenario).faults, of_seeds(seed..=seed, 1).faults);
    }
}

#[test]
fn bugs_that_were_found_stay_fixed() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/found");
    let paths =
        Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    assert!(paths.len() >= 31);
    for path in paths {
        let stress = Stress::of_scenario(&Scenario::load(&path, &[], &mut Vec::new()).unwrap());
        assert_eq!(stress.violations, 0, "{}: {stress}", path.display());
    }
}
