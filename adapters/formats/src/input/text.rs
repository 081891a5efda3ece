//! Reads files as text.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::input::BadInput;

/// The largest dump or trace. 150,000 pods as indented JSON take about half of it.
pub const MAX_DATA_BYTES: u64 = 4 << 30;
/// The largest config or scenario.
pub const MAX_SETTINGS_BYTES: u64 = 16 << 20;

/// Reads a file of at most `max_bytes`. It must be UTF-8, unless a byte order mark says that it is
/// UTF-16. The mark is dropped.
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
    let mut bytes = Vec::new();
    reader
        .take(max_bytes.saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(|error| BadInput::new(name, format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > max_bytes {
        return Err(too_large(name, max_bytes));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // No text has a NUL, but UTF-16 without its mark is full of them and may be valid UTF-8.
    let bad_byte = text.find(if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' });
    if let Some(offset) = bad_byte {
        let line = text[..offset].split('\n').count();
        let found = if is_malformed { "an invalid byte" } else { "a NUL byte" };
        let cause = format_args!(
            "is not {} text, since it has {found}; save the file as UTF-8, after unpacking it if it is compressed",
            encoding.name()
        );
        return Err(BadInput::new(format_args!("{name}: line {line}"), cause));
    }
    match text {
        // A dump may take gigabytes, so text that needed no change is not copied.
        Cow::Borrowed(text) if text.len() == bytes.len() => {
            String::from_utf8(bytes).map_err(|error| BadInput::new(name, error))
        }
        text => Ok(text.into_owned()),
    }
}

fn too_large(name: &str, max_bytes: u64) -> BadInput {
    BadInput::new(name, format!("is larger than the limit of {} MiB", max_bytes >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, String> {
        read_text_from("f", bytes, 1 << 20).map_err(|error| error.to_string())
    }

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn a_byte_order_mark_picks_the_encoding() {
        let text = "a: é\u{fffd}\r\n";
        let marked = format!("\u{feff}{text}");
        for bytes in [
            text.as_bytes(),
            marked.as_bytes(),
            &utf16(&marked, u16::to_le_bytes),
            &utf16(&marked, u16::to_be_bytes),
        ] {
            assert_eq!(read(bytes).unwrap(), text);
        }
    }

    #[test]
    fn bytes_that_are_not_text_are_an_error_with_the_file_and_line() {
        for (bytes, start) in [
            (&b"a\nb\xe9\n"[..], "f: line 2: is not UTF-8 text"),
            (b"\x1f\x8b\x08\0", "f: line 1: is not UTF-8 text"),
            (&utf16("no mark", u16::to_le_bytes), "f: line 1: is not UTF-8 text"),
            (b"\xff\xfea\0\n\0\0\xd8b\0", "f: line 2: is not UTF-16LE text"),
            (b"\xfe\xff\0a\0", "f: line 1: is not UTF-16BE text"),
            (b"\xff\xfe\0\0a\0\0\0", "f: line 1: is not UTF-16LE text"),
        ] {
            let error = read(bytes).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn endless_input_is_refused() {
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
