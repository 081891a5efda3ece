//! Any recording is replayed or refused. Checksums would stop nearly every change, so an input is
//! also tried as the contents of a sound frame.
#![no_main]

use ebbtide_journal::History;
use ebbtide_journal::replay::{Range, verify};

const GOLDEN: &[u8] = include_bytes!("golden.recording");
const HEADER_BYTES: usize = 64;
const FRAME_HEADER_BYTES: usize = 24;

fn framed(payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    let number = &GOLDEN[HEADER_BYTES..][..8];
    let header = [number, &length, &length, &crc32fast::hash(payload).to_le_bytes()].concat();
    [&GOLDEN[..HEADER_BYTES], &header, &crc32fast::hash(&header).to_le_bytes(), payload].concat()
}

/// Lets the fuzzer start from what the golden files hold.
fn unpacked(recording: &[u8]) -> Option<Vec<u8>> {
    let frame = recording.get(HEADER_BYTES..)?;
    let stored = u32::from_le_bytes(frame.get(8..12)?.try_into().ok()?) as usize;
    zstd::bulk::decompress(frame.get(FRAME_HEADER_BYTES..FRAME_HEADER_BYTES + stored)?, 1 << 20)
        .ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().expect("the temporary folder is writable");
    let recording = if bytes.starts_with(&GOLDEN[..8]) { bytes.to_vec() } else { framed(bytes) };
    std::fs::write(&file, recording).expect("the temporary folder is writable");
    if let Some((folder, payload)) = std::env::var_os("UNPACK_INTO").zip(unpacked(bytes)) {
        let name = std::path::Path::new(&folder).join(crc32fast::hash(&payload).to_string());
        std::fs::write(name, &payload[..payload.len().min(20_000)])
            .expect("the corpus is writable");
    }
    let _ = History::open(file.path(), &mut Vec::new())
        .map(|history| verify(&history, Range::default(), &mut Vec::new()));
});
