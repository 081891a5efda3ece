//! AWS's common families. The sizes and prices are AWS's, as the Karpenter project publishes them.

use std::sync::{Arc, LazyLock};

use ebbtide_engine::model::{Catalog, Price};

use super::aws::{AwsGpus, AwsType};

pub const BUILT_IN_PRICES: &str = "on-demand list prices in us-east-1 on 2026-07-20, in US dollars";

const TO_16: &[u32] = &[2, 4, 8, 16, 32, 48, 64];
const TO_24: &[u32] = &[2, 4, 8, 16, 32, 48, 64, 96];
const TO_32: &[u32] = &[2, 4, 8, 16, 32, 48, 64, 96, 128];
const TO_48: &[u32] = &[2, 4, 8, 16, 32, 48, 64, 96, 128, 192];
const TO_48_WITHOUT_32: &[u32] = &[2, 4, 8, 16, 32, 48, 64, 96, 192];

/// What follows the letter, the sizes in vCPUs, and the price of `large` in c, m and r, in millionths.
const SERIES: [(&str, &[u32], [u64; 3]); 9] = [
    ("5", TO_24, [0, 96_000, 126_000]),
    ("5a", TO_24, [77_000, 86_000, 113_000]),
    ("6a", TO_48, [76_500, 86_400, 113_400]),
    ("6i", TO_32, [85_000, 96_000, 126_000]),
    ("6g", TO_16, [68_000, 77_000, 100_800]),
    ("7a", TO_48, [102_640, 115_920, 152_150]),
    ("7i", TO_48_WITHOUT_32, [89_250, 100_800, 132_300]),
    ("7g", TO_16, [72_500, 81_600, 107_100]),
    ("8g", TO_48_WITHOUT_32, [79_760, 89_760, 117_820]),
];
/// c5 has sizes of its own.
const C5: (&[u32], u64) = (&[2, 4, 8, 16, 36, 48, 72, 96], 85_000);

/// A size's vCPUs, GPUs and pods, and its price in millionths.
type GpuSize = (u32, u32, u32, u64);

/// The family, its GPU and its GiB for three vCPUs.
#[rustfmt::skip]
const GPU_FAMILIES: [(&str, &str, u32, &[GpuSize]); 6] = [
    ("g4dn", "t4", 12, &[
        (4, 1, 29, 526_000), (8, 1, 29, 752_000), (16, 1, 29, 1_204_000), (32, 1, 58, 2_176_000),
        (48, 4, 234, 3_912_000), (64, 1, 58, 4_352_000),
    ]),
    ("g5", "a10g", 12, &[
        (4, 1, 58, 1_006_000), (8, 1, 58, 1_212_000), (16, 1, 234, 1_624_000), (32, 1, 234, 2_448_000),
        (48, 4, 737, 5_672_000), (64, 1, 234, 4_096_000), (96, 4, 737, 8_144_000), (192, 8, 345, 16_288_000),
    ]),
    ("g6", "l4", 12, &[
        (4, 1, 58, 804_800), (8, 1, 58, 977_600), (16, 1, 234, 1_323_200), (32, 1, 234, 2_014_400),
        (48, 4, 234, 4_601_600), (64, 1, 737, 3_396_800), (96, 4, 737, 6_675_200), (192, 8, 737, 13_350_400),
    ]),
    ("g6e", "l40s", 24, &[
        (4, 1, 58, 1_861_000), (8, 1, 58, 2_242_080), (16, 1, 234, 3_004_240), (32, 1, 234, 4_528_560),
        (48, 4, 292, 10_492_600), (64, 1, 737, 7_577_190), (96, 4, 492, 15_065_600), (192, 8, 492, 30_131_200),
    ]),
    ("p4d", "a100", 36, &[(96, 8, 737, 21_957_600)]),
    ("p5", "h100", 32, &[(192, 8, 100, 55_040_000)]),
];

pub fn built_in() -> Arc<Catalog> {
    static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
        let types = without_gpus().into_iter().chain(with_gpus());
        Arc::new(Vec::from_iter(types.map(|own| own.instance_type())).into())
    });
    CATALOG.clone()
}

fn sized(family: &str, vcpus: u32) -> AwsType {
    let name = match vcpus {
        2 => format!("{family}.large"),
        4 => format!("{family}.xlarge"),
        _ => format!("{family}.{}xlarge", vcpus / 4),
    };
    AwsType { name, vcpus, hypervisor: "nitro".into(), ..AwsType::default() }
}

fn without_gpus() -> Vec<AwsType> {
    let mut types = Vec::new();
    for (series, sizes, prices) in SERIES {
        for ((letter, gib_per_vcpu), price) in
            [('c', 2), ('m', 4), ('r', 8)].into_iter().zip(prices)
        {
            let family = format!("{letter}{series}");
            let (sizes, price) = if family == "c5" { C5 } else { (sizes, price) };
            types.extend(sizes.iter().map(|&vcpus| AwsType {
                memory_mib: vcpus * gib_per_vcpu * 1024,
                is_arm: series.ends_with('g'),
                max_pods: match vcpus {
                    2 => 29,
                    4..=8 => 58,
                    16..=48 => 234,
                    _ => 737,
                },
                price: Price(price * u64::from(vcpus) / 2),
                ..sized(&family, vcpus)
            }));
        }
    }
    types
}

fn with_gpus() -> impl Iterator<Item = AwsType> {
    GPU_FAMILIES.into_iter().flat_map(|(family, gpu, gib_per_three_vcpus, sizes)| {
        sizes.iter().map(move |&(vcpus, count, max_pods, price)| AwsType {
            memory_mib: vcpus * gib_per_three_vcpus / 3 * 1024,
            max_pods,
            gpus: Some(AwsGpus { manufacturer: "nvidia".into(), name: gpu.into(), count }),
            price: Price(price),
            ..sized(family, vcpus)
        })
    })
}
