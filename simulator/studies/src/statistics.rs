//! Means over seeds, and their confidence intervals.

/// Rounds to six decimal places, like the report's own figures.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6 + 0.0
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    rounded(values.iter().sum::<f64>() / values.len().max(1) as f64)
}

/// Half the width of the mean's 95% confidence interval, by Student's t. `None` for one value.
pub(crate) fn margin(values: &[f64]) -> Option<f64> {
    let count = values.len();
    let centre = mean(values);
    let freedom = count.checked_sub(1).filter(|&freedom| freedom > 0)?;
    let variance = values.iter().map(|value| (value - centre) * (value - centre)).sum::<f64>()
        / freedom as f64;
    Some(rounded(student_t(freedom) * (variance / count as f64).sqrt()))
}

/// The 97.5th percentile of Student's t. Beyond the table, Fisher's expansion is accurate to three
/// decimal places.
fn student_t(freedom: usize) -> f64 {
    const TABLE: [f64; 7] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365];
    let n = freedom as f64;
    TABLE
        .get(freedom - 1)
        .copied()
        .unwrap_or(1.959_964 + (2.372_27 + (2.822_5 + 2.555_8 / n) / n) / n)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_agree_with_the_tables() {
        for (freedom, expected) in [(8, 2.306), (9, 2.262), (29, 2.045), (120, 1.980)] {
            assert!((student_t(freedom) - expected).abs() < 0.001, "{freedom}");
        }
        assert!((margin(&[1.0, 2.0, 3.0]).unwrap() - 2.484).abs() < 0.001);
        assert_eq!((margin(&[5.0]), margin(&[5.0, 5.0])), (None, Some(0.0)));
    }
}
