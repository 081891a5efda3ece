//! A segment file: a header, then numbered and checksummed frames.

use std::io::{self, Read};

use ebbtide_engine::WallTime;
use ebbtide_engine::checkpoint::FORMAT_VERSION;

use crate::ENGINE_VERSION;

/// What a segment or a recording begins with.
pub const MAGIC: &[u8; 8] = b"EBBTIDEJ";
pub(crate) const HEADER_BYTES: usize = 64;
const FRAME_HEADER_BYTES: usize = 24;
pub(crate) const MAX_PAYLOAD: usize = 1 << 30;
/// Smaller payloads gain nothing from compression.
const COMPRESS_FROM: usize = 512;

/// Appends the checksum of all of `bytes`.
pub(crate) fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The bytes before the checksum, if it is theirs.
pub(crate) fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

/// The `N` bytes at `offset`, which the caller knows to be there.
pub(crate) fn at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub version: u32,
    pub first_frame: u64,
    pub start: WallTime,
}

impl Header {
    pub(crate) fn new(first_frame: u64, start: WallTime) -> Self {
        Self { version: FORMAT_VERSION, first_frame, start }
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &self.version.to_le_bytes()].concat();
        bytes.extend(self.first_frame.to_le_bytes());
        bytes.extend(self.start.millis().to_le_bytes());
        bytes.extend(ENGINE_VERSION.bytes());
        bytes.resize(HEADER_BYTES - 4, 0);
        sealed(bytes)
    }

    /// The error completes a sentence about the file.
    pub(crate) fn read(file: &mut impl Read) -> Result<Self, String> {
        let mut bytes = Vec::new();
        file.take(HEADER_BYTES as u64)
            .read_to_end(&mut bytes)
            .map_err(|error| format!("cannot be read: {error}"))?;
        if !bytes.starts_with(MAGIC) {
            return Err("is not a journal segment or recording, or is damaged at byte 0".into());
        }
        let body = unsealed(&bytes)
            .filter(|_| bytes.len() == HEADER_BYTES)
            .ok_or("is damaged in its header")?;
        match u32::from_le_bytes(at(body, 8)) {
            version @ 1..=FORMAT_VERSION => Ok(Self {
                version,
                first_frame: u64::from_le_bytes(at(body, 12)),
                start: WallTime::from_millis(i64::from_le_bytes(at(body, 20))),
            }),
            newer => Err(format!(
                "has format version {newer}, written by Ebbtide {}; this is {ENGINE_VERSION}, which reads up to \
                 version {FORMAT_VERSION}. Use that release or a later one",
                String::from_utf8_lossy(&body[28..]).trim_end_matches('\0').escape_debug()
            )),
        }
    }
}

pub(crate) fn encode_frame(number: u64, payload: &[u8]) -> io::Result<Vec<u8>> {
    if payload.len() > MAX_PAYLOAD {
        return Err(io::Error::other("a batch of records is larger than 1 GiB"));
    }
    let compressed =
        (payload.len() >= COMPRESS_FROM).then(|| zstd::bulk::compress(payload, 1)).transpose()?;
    // Equal lengths mean that the payload is not compressed.
    let stored = compressed
        .as_deref()
        .filter(|compressed| compressed.len() < payload.len())
        .unwrap_or(payload);
    let mut header = number.to_le_bytes().to_vec();
    for field in [stored.len() as u32, payload.len() as u32, crc32fast::hash(stored)] {
        header.extend(field.to_le_bytes());
    }
    Ok([&sealed(header), stored].concat())
}

pub(crate) enum Frame {
    /// The payload, and the frame's length in the file.
    Whole(Vec<u8>, u64),
    EndOfFile,
    /// The text says what is wrong with the frame.
    Broken(&'static str),
}

pub(crate) fn read_frame(file: &mut impl Read, number: u64) -> io::Result<Frame> {
    let mut read = |length: usize| {
        let mut bytes = Vec::new();
        file.take(length as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    let header = read(FRAME_HEADER_BYTES)?;
    let header = match (header.len(), unsealed(&header)) {
        (0, _) => return Ok(Frame::EndOfFile),
        (..FRAME_HEADER_BYTES, _) => return Ok(Frame::Broken("a frame is cut short")),
        (_, None) => return Ok(Frame::Broken("a frame's header fails its checksum")),
        (_, Some(header)) => header,
    };
    let [stored_length, length, checksum] =
        [8, 12, 16].map(|offset| u32::from_le_bytes(at(header, offset)));
    if u64::from_le_bytes(at(header, 0)) != number
        || length.max(stored_length) as usize > MAX_PAYLOAD
    {
        return Ok(Frame::Broken("a frame is out of place"));
    }
    let stored = read(stored_length as usize)?;
    let in_file = (FRAME_HEADER_BYTES + stored.len()) as u64;
    Ok(if stored.len() < stored_length as usize {
        Frame::Broken("a frame is cut short")
    } else if crc32fast::hash(&stored) != checksum {
        Frame::Broken("a frame fails its checksum")
    } else if stored_length == length {
        Frame::Whole(stored, in_file)
    } else {
        let payload = zstd::bulk::decompress(&stored, length as usize);
        payload.map_or(Frame::Broken("a frame cannot be unpacked"), |payload| {
            Frame::Whole(payload, in_file)
        })
    })
}
