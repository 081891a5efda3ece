use ebbtide_engine::model::{CapacityType, GPU, Price};
use ebbtide_formats::catalog::{built_in, parse_catalog, read_catalog, write_catalog};

const CLEAN: &str = "name,price_per_hour,spot_price_per_hour,cpu,memory,nvidia.com/gpu,label:team,volume_limit:ebs.csi.aws.com
small,0.0765,,1930m,3114Mi,,,
large,1.5,0.25,16,64Gi,1,red,25
";

#[test]
fn every_kind_of_column_is_read() {
    let catalog = parse_catalog("types.csv", CLEAN).unwrap();
    let large = catalog.get("large").unwrap();
    assert_eq!(
        (large.price, large.price_as(CapacityType::Spot)),
        (Price(1_500_000), Price(250_000))
    );
    assert_eq!(
        [large.allocatable.cpu, large.allocatable.memory, large.allocatable.get(GPU)],
        [16_000, 64 << 30, 1]
    );
    assert_eq!(
        (&**large.labels.get("team").unwrap(), large.volume_limits["ebs.csi.aws.com"]),
        ("red", 25)
    );
    assert_eq!(catalog.get("small").unwrap().price_as(CapacityType::Spot), Price(30_600));
}

#[test]
fn a_catalogue_that_a_spreadsheet_has_saved_is_the_same() {
    let german =
        CLEAN.replace(',', ";").replace("0.", "0,").replace("1.5", "1,5").replace('\n', "\r\n");
    for text in [german, format!("Our types\n\n{CLEAN},,,,,,,\n"), CLEAN.replace("1.5", "$1.50")] {
        assert_eq!(parse_catalog("types.csv", &text), parse_catalog("types.csv", CLEAN), "{text}");
    }
}

#[test]
fn a_fault_names_its_line_and_its_cause() {
    for (old, new, words) in [
        ("0.0765", "free", "expected a price above 0"),
        ("64Gi", "64", "memory"),
        ("large,", "small,", "small"),
        ("price_per_hour,spot", "cost,spot", "price_per_hour"),
    ] {
        let error =
            parse_catalog("types.csv", &CLEAN.replacen(old, new, 1)).unwrap_err().to_string();
        assert!(error.starts_with("types.csv") && error.contains(words), "{error}");
    }
}

#[test]
fn what_is_written_is_read_back() {
    assert_eq!(parse_catalog("types.csv", &write_catalog(&built_in())).unwrap(), *built_in());
}

/// The first is the example in Karpenter's documentation.
#[test]
fn built_in_types_have_what_their_nodes_have() {
    for (name, cpu, mebibytes, pods, price) in
        [("m5.large", 1930, 6903, 29, 96_000), ("c6a.xlarge", 3920, 6584, 58, 153_000)]
    {
        let catalog = built_in();
        let own = catalog.get(name).unwrap();
        assert_eq!(
            (own.allocatable.cpu, own.allocatable.memory >> 20, own.max_pods, own.price.0),
            (cpu, mebibytes, pods, price)
        );
    }
}

/// `.ci/run` runs this where it has a full catalogue of us-east-1.
#[test]
#[ignore = "EBBTIDE_FULL_CATALOG must name a catalogue"]
fn the_built_in_catalogue_agrees_with_a_full_one() {
    let full = read_catalog(std::env::var("EBBTIDE_FULL_CATALOG").unwrap().as_ref()).unwrap();
    for own in built_in().types() {
        let listed = full.get(&own.name).unwrap();
        assert_eq!(
            (&own.allocatable, own.max_pods),
            (&listed.allocatable, listed.max_pods),
            "{}",
            own.name
        );
        assert!(
            listed.labels.iter().all(|(key, value)| own.labels.get(key) == Some(value)),
            "{}",
            own.name
        );
        assert!(
            own.price.0.abs_diff(listed.price.0) * 1000 <= listed.price.0,
            "{}: {} and {}",
            own.name,
            own.price,
            listed.price
        );
    }
}
