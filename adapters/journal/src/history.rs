//! Reading a journal or a recording.

use std::fs::File;
use std::io::BufReader;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ebbtide_engine::WallTime;
use ebbtide_formats::input::BadInput;

use crate::codec::Decoder;
use crate::entry::Entry;
use crate::folder::{self, failed, segment_name, segment_paths};
use crate::frame::{Frame, HEADER_BYTES, Header, read_frame};
use crate::head::Head;

/// A journal's segments as they stood when it was opened, or a recording as one segment.
#[derive(Debug)]
pub struct History {
    pub(crate) segments: Vec<Segment>,
    pub(crate) folder: Option<PathBuf>,
    /// For a journal: the frames before this are known to have been committed.
    committed: Option<u64>,
    has_lost_its_start: bool,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub path: PathBuf,
    pub header: Header,
}

/// Where a segment's whole frames end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub bytes: u64,
    pub next_frame: u64,
}

fn open_segment(path: &Path) -> Result<(BufReader<File>, Header), BadInput> {
    let mut file =
        BufReader::new(File::open(path).map_err(|error| failed(path, "opened", &error))?);
    let header = Header::read(&mut file).map_err(|cause| BadInput::new(path.display(), cause))?;
    Ok((file, header))
}

impl History {
    /// `path` is a journal's folder or a recording.
    pub fn open(path: &Path, warnings: &mut Vec<BadInput>) -> Result<Self, BadInput> {
        let segment = |path: PathBuf| Ok(Segment { header: open_segment(&path)?.1, path });
        if !path.is_dir() {
            return Ok(Self {
                segments: vec![segment(path.to_owned())?],
                folder: None,
                committed: None,
                has_lost_its_start: false,
            });
        }
        // The writer adds a segment before the head counts it, and stops counting one before it
        // deletes it. So the head is read before the listing for its end, and after for its start.
        let committed = Head::read(path).map(|head| head.next_frame);
        let paths = segment_paths(path).map_err(|error| failed(path, "listed", &error))?;
        let segments: Vec<Segment> =
            paths.into_iter().map(segment).collect::<Result<_, BadInput>>()?;
        let Some(first) = segments.first() else {
            return Err(BadInput::new(
                path.display(),
                "has no segments; expected a journal's folder or a recording",
            ));
        };
        let head = Head::read(path);
        let has_lost_its_start =
            head.is_some_and(|head| head.first_frame < first.header.first_frame);
        match head {
            Some(_) if has_lost_its_start => warnings
                .push(BadInput::new(path.display(), "is damaged: its oldest segments are missing")),
            Some(_) => {}
            None => warnings.push(BadInput::new(
                path.join(folder::HEAD).display(),
                "is missing or damaged, so a loss at either end of the journal cannot be ruled out",
            )),
        }
        Ok(Self { segments, folder: Some(path.to_owned()), committed, has_lost_its_start })
    }

    pub fn start(&self) -> WallTime {
        self.segments[0].header.start
    }

    /// Whether segments that should come before the first are missing.
    pub fn has_lost_its_start(&self) -> bool {
        self.has_lost_its_start
    }

    /// There is at least one. Each segment begins with a checkpoint, so it can be read without those before it.
    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// The last segment that begins before `time`, or else the first.
    pub fn segment_at(&self, time: WallTime) -> usize {
        self.segments.iter().rposition(|segment| segment.header.start < time).unwrap_or(0)
    }

    /// Gives `visit` each entry of these segments, until it breaks. Entries that come before any
    /// damage are visited before the error.
    pub fn read(
        &self,
        segments: impl IntoIterator<Item = usize>,
        warnings: &mut Vec<BadInput>,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<(), BadInput> {
        for position in segments {
            if self.read_segment(position, warnings, &mut visit)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Checks the frames of a segment that is not the last, without decoding their records.
    pub(crate) fn check_closed_segment(&self, position: usize) -> Result<(), BadInput> {
        let path = &self.segments[position].path;
        let (mut file, header) = open_segment(path)?;
        for number in header.first_frame..self.segments[position + 1].header.first_frame {
            let frame = read_frame(&mut file, number);
            let cause = match frame.map_err(|error| failed(path, "read", &error))? {
                Frame::Whole(..) => continue,
                Frame::EndOfFile => "either it is cut short, or the next segment is missing",
                Frame::Broken(cause) => cause,
            };
            return Err(BadInput::new(path.display(), format_args!("is damaged: {cause}")));
        }
        Ok(())
    }

    /// Returns `None` if `visit` stopped the reading.
    pub(crate) fn read_segment(
        &self,
        position: usize,
        warnings: &mut Vec<BadInput>,
        visit: &mut impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<Option<Extent>, BadInput> {
        let path = &self.segments[position].path;
        let (mut file, header) = open_segment(path)?;
        let successor = self.segments.get(position + 1).map(|next| next.header.first_frame);
        let mut extent = Extent { bytes: HEADER_BYTES as u64, next_frame: header.first_frame };
        let mut decoder = Decoder::new(header.version);
        let mut is_first = true;
        // A failed write may have left bytes behind the last frame that counts.
        while Some(extent.next_frame) != successor {
            let place = format!("{}: byte {}", path.display(), extent.bytes);
            let damaged = |cause: &dyn std::fmt::Display| {
                BadInput::new(&place, format_args!("is damaged: {cause}"))
            };
            let is_frame_expected = is_first
                || successor.or(self.committed).is_some_and(|end| extent.next_frame < end)
                || (self.folder.is_none() && !decoder.has_ended);
            match read_frame(&mut file, extent.next_frame)
                .map_err(|error| failed(path, "read", &error))?
            {
                Frame::Whole(payload, bytes) => {
                    let mut rest = payload.as_slice();
                    while let Some(entry) =
                        decoder.next(&mut rest).map_err(|cause| damaged(&cause))?
                    {
                        if std::mem::take(&mut is_first)
                            && !matches!(entry, Entry::Checkpoint { .. })
                        {
                            return Err(damaged(&"it does not begin with a checkpoint"));
                        }
                        if visit(entry).is_break() {
                            return Ok(None);
                        }
                    }
                    extent = Extent {
                        bytes: extent.bytes + bytes,
                        next_frame: extent.next_frame.wrapping_add(1),
                    };
                }
                Frame::EndOfFile if is_frame_expected && self.folder.is_some() => {
                    let next = segment_name(extent.next_frame);
                    return Err(damaged(&format_args!(
                        "either it is cut short here, or {next} is missing"
                    )));
                }
                Frame::EndOfFile if is_frame_expected => {
                    return Err(damaged(&"it ends here, but more was written"));
                }
                Frame::Broken(cause) if is_frame_expected || self.folder.is_none() => {
                    return Err(damaged(&cause));
                }
                Frame::Broken(cause) => {
                    warnings.push(BadInput::new(
                        &place,
                        format_args!("has a torn tail, which is left out: {cause}"),
                    ));
                    break;
                }
                Frame::EndOfFile => break,
            }
        }
        Ok(Some(extent))
    }
}
