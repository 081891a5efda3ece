//! The least that some work could cost: on fractions of machines that boot at once, run no daemon,
//! and are always full in the resource that is scarce.

/// Of CPU, memory and GPUs.
pub(super) type Amounts = [f64; 3];

/// Each narrows a search by a third.
const STEPS: usize = 30;

/// `work` is in resource-hours, and each machine comes with its hourly price.
///
/// Give each resource a value such that no machine is worth more than its price. No machines that
/// hold the work can then cost less than the work is worth. This searches for the best such values,
/// and any that it tries give a true bound.
pub(super) fn lower_bound(work: Amounts, machines: &[(Amounts, f64)]) -> f64 {
    // By machine, the share of each resource's work that a unit of money pays for.
    let mut yields = Vec::new();
    for (size, price) in machines.iter().filter(|(size, _)| size[0] > 0.0) {
        if *price <= 0.0 {
            return 0.0;
        }
        let shares: Amounts = std::array::from_fn(|at| size[at] / price / work[at]);
        if !yields
            .iter()
            .any(|other: &Amounts| (0..3).all(|at| work[at] <= 0.0 || other[at] >= shares[at]))
        {
            yields.push(shares);
        }
    }
    let needed = Vec::from_iter((0..3).filter(|&at| work[at] > 0.0));
    let best_worth = |values: Amounts| {
        let worth = |shares: &Amounts| {
            needed.iter().zip(values).map(|(&at, value)| shares[at] * value).sum()
        };
        yields.iter().map(worth).fold(0.0, f64::max)
    };
    let least = match needed.len() {
        0 => 0.0,
        1 => best_worth([1.0, 0.0, 0.0]),
        2 => least_of(|first| best_worth([first, 1.0 - first, 0.0])),
        _ => least_of(|third| {
            least_of(|first| {
                best_worth([first * (1.0 - third), (1.0 - first) * (1.0 - third), third])
            })
        }),
    };
    if least > 0.0 { 1.0 / least } else { 0.0 }
}

/// The minimum of a convex function between 0 and 1.
fn least_of(function: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..STEPS {
        let third = (high - low) / 3.0;
        match function(low + third) < function(high - third) {
            true => high -= third,
            false => low += third,
        }
    }
    function(low).min(function(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_the_cheapest_mix_of_fractions_of_machines() {
        let compute = ([4.0, 8.0, 0.0], 1.0);
        let memory = ([4.0, 32.0, 0.0], 1.6);
        let gpu = ([4.0, 16.0, 1.0], 5.0);
        for (work, machines, bound) in [
            ([40.0, 10.0, 0.0], &[compute][..], 10.0),
            ([4.0, 80.0, 0.0], &[compute], 10.0),
            ([8.0, 40.0, 0.0], &[compute, memory, gpu], 2.6),
            ([12.0, 56.0, 1.0], &[compute, memory, gpu], 7.6),
            ([0.0; 3], &[compute], 0.0),
        ] {
            assert!((lower_bound(work, machines) - bound).abs() < 1e-3, "{work:?}");
        }
    }
}
