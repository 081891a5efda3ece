//! Tells a typo in a key's name from another name altogether.

/// No key is that long, and the work grows with the square of the length.
const MAX_BYTES: usize = 100;

/// Whether `found` is `known` but for case, separators, a few letters, or the order or endings of
/// its words. Where `known` has several words, `found` may also add or leave out some.
pub fn is_near_miss(found: &str, known: &str) -> bool {
    if found.len() > MAX_BYTES {
        return false;
    }
    let (found, known) = (words(found), words(known));
    let letters = known.concat();
    let typos = (letters.len() / 5).clamp(1, 3);
    if strsim::osa_distance(&found.concat(), &letters) <= typos {
        return true;
    }
    let is_within = |these: &[String], those: &[String]| {
        these.iter().all(|word| those.iter().any(|other| is_same_word(word, other)))
    };
    match (found.len(), known.len()) {
        (1, 1) => is_within(&found, &known),
        (2.., 2..) => is_within(&found, &known) || is_within(&known, &found),
        _ => false,
    }
}

/// Splits snake_case, kebab-case and camelCase alike.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for letter in name.chars() {
        if follows_lowercase && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        follows_lowercase = letter.is_lowercase();
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Such as `max` and `maximum`, `remove` and `removals`, or `node` and `ndoe`.
fn is_same_word(one: &str, other: &str) -> bool {
    let shared = one.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let stem = one.len().min(other.len()).clamp(3, 5);
    let typos = usize::from(one.len().max(other.len()) >= 3);
    shared >= stem || strsim::osa_distance(one, other) <= typos
}
