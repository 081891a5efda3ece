//! Files as text, whichever way they were saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::input::BadInput;

/// The largest dump or trace. 150,000 pods as indented JSON take about half of it.
pub const MAX_DATA_BYTES: u64 = 4 << 30;
/// The largest config or scenario.
pub const MAX_SETTINGS_BYTES: u64 = 16 << 20;

/// How much is read before deciding that a file is not text at all.
const SNIFF_BYTES: u64 = 4096;

/// Reads a UTF-8 or UTF-16 file of at most `max_bytes`, without its byte order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, BadInput> {
    let name = path.display().to_string();
    let file =
        File::open(path).map_err(|e| BadInput::new(&name, format!("cannot be opened: {e}")))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > max_bytes) {
        return Err(too_large(&name, max_bytes));
    }
    read_text_from(&name, file, max_bytes)
}

/// [`read_text`] for a stream, called `name` in messages.
pub fn read_text_from(name: &str, reader: impl Read, max_bytes: u64) -> Result<String, BadInput> {
    let unreadable = |error| BadInput::new(name, format!("cannot be read: {error}"));
    let mut reader = reader.take(max_bytes.saturating_add(1));
    let mut bytes = Vec::new();
    reader.by_ref().take(SNIFF_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    let encoding = Encoding::sniff(&bytes).map_err(|cause| BadInput::new(name, cause))?;
    reader.read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > max_bytes {
        return Err(too_large(name, max_bytes));
    }
    let mut text = encoding.decode(bytes).map_err(|line| {
        BadInput::new(
            format!("{name}: line {line}"),
            "has bytes that are neither UTF-8 nor UTF-16; save the file as UTF-8",
        )
    })?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    // DOS tools end a file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\u{1a}').len());
    Ok(text)
}

fn too_large(name: &str, max_bytes: u64) -> BadInput {
    BadInput::new(name, format!("is larger than the limit of {} MiB", max_bytes >> 20))
}

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

impl Encoding {
    fn sniff(start: &[u8]) -> Result<Self, &'static str> {
        match start {
            [0x1f, 0x8b, ..] => Err("is compressed with gzip; unpack it first"),
            [b'P', b'K', 3, 4, ..] => {
                Err("is a zip archive or workbook; unpack it or save it as text")
            }
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err("is UTF-32; save it as UTF-8"),
            [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => Ok(Self::Utf16(u16::from_le_bytes)),
            [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => Ok(Self::Utf16(u16::from_be_bytes)),
            _ if start.contains(&0) => Err("is not text; expected UTF-8 or UTF-16"),
            _ => Ok(Self::Utf8),
        }
    }

    /// The error is the line of the first bad byte.
    fn decode(self, bytes: Vec<u8>) -> Result<String, usize> {
        let line_after = |good: &[u8]| good.iter().filter(|&&byte| byte == b'\n').count() + 1;
        match self {
            Self::Utf8 => String::from_utf8(bytes)
                .map_err(|error| line_after(&error.as_bytes()[..error.utf8_error().valid_up_to()])),
            Self::Utf16(unit) => {
                let (pairs, rest) = bytes.as_chunks::<2>();
                let mut text = String::with_capacity(pairs.len());
                for decoded in char::decode_utf16(pairs.iter().map(|&pair| unit(pair))) {
                    text.push(decoded.map_err(|_| line_after(text.as_bytes()))?);
                }
                if rest.is_empty() { Ok(text) } else { Err(line_after(text.as_bytes())) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, String> {
        read_text_from("f", bytes, 1 << 20).map_err(|error| error.to_string())
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        for text in ["a: é\r\n", "\u{feff}a: é\r\n"] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                assert_eq!(read(bytes).unwrap(), "a: é\r\n");
            }
        }
    }

    #[test]
    fn a_bad_byte_is_placed_by_line() {
        assert!(read(b"a\nb\xe9\n").unwrap_err().starts_with("f: line 2: "));
    }

    #[test]
    fn endless_input_is_refused() {
        let zeros = read_text_from("f", std::io::repeat(0), MAX_DATA_BYTES).unwrap_err();
        assert!(zeros.to_string().contains("not text"));
        let letters = read_text_from("f", std::io::repeat(b'a'), 1 << 20).unwrap_err();
        assert_eq!(letters.to_string(), "f: is larger than the limit of 1 MiB");
    }

    #[test]
    fn an_oversized_file_is_refused_unread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_DATA_BYTES + 1).unwrap();
        let error = read_text(file.path(), MAX_DATA_BYTES).unwrap_err();
        assert!(error.to_string().ends_with("limit of 4096 MiB"));
    }
}
