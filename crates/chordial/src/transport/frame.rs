//! Frames on a stream: a 32-bit length, then that many bytes of one encoded [`Frame`].

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use chordial_core::{
    Lane,
    wire::{MAX_ENCODED, Versions, encode_into},
};
use futures::{AsyncRead, AsyncWrite};

use crate::wire::Frame;

/// A peer has a link to most others and most links are quiet, so buffers start this small and
/// shrink again when a burst is over.
const SMALL: usize = 512;
const ROOMY: usize = 64 << 10;
const HEADER: usize = 4;

impl Frame {
    pub fn append_to(&self, buffer: &mut Vec<u8>) {
        let start = buffer.len();
        buffer.extend([0; HEADER]);
        encode_into(self, buffer);
        let length = (buffer.len() - start - HEADER) as u32;
        buffer[start..start + HEADER].copy_from_slice(&length.to_le_bytes());
    }
}

pub(crate) struct Reader {
    /// Those that the other end speaks.
    versions: Versions,
    buffer: Vec<u8>,
    filled: usize,
    /// For each lane, the pieces of a frame that is not whole yet.
    lanes: [Vec<u8>; Lane::ALL.len()],
}

impl Reader {
    pub fn new(versions: Versions) -> Reader {
        Reader { versions, buffer: Vec::new(), filled: 0, lanes: Default::default() }
    }

    /// Reads once, and adds the frames that are now whole to `frames`.
    pub fn poll_read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        cx: &mut Context,
        frames: &mut Vec<Frame>,
    ) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            self.buffer.resize(SMALL, 0);
        }
        let read = ready!(Pin::new(stream).poll_read(cx, &mut self.buffer[self.filled..]))?;
        if read == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.filled += read;
        let was_full = self.filled == self.buffer.len();
        let was_sparse = 8 * self.filled < self.buffer.len();

        let mut rest = &self.buffer[..self.filled];
        while let Some(frame) = take_frame(self.versions, &mut rest)? {
            match frame {
                Frame::Piece(lane, piece) => {
                    let lane = self
                        .lanes
                        .get_mut(usize::from(lane))
                        .ok_or_else(|| io::Error::other("a piece of no lane"))?;
                    add_piece(self.versions, lane, &piece, frames)?;
                }
                frame => frames.push(frame),
            }
        }
        let used = self.filled - rest.len();
        if used > 0 {
            self.buffer.copy_within(used..self.filled, 0);
            self.filled -= used;
        }
        // It grows with the bytes that have come, never with the length that was claimed.
        if self.filled == self.buffer.len() || was_full && self.buffer.len() < ROOMY {
            self.buffer.resize(2 * self.buffer.len(), 0);
        } else if self.filled == 0 && self.buffer.len() > if was_sparse { SMALL } else { ROOMY } {
            self.buffer = Vec::new();
        }
        Poll::Ready(Ok(()))
    }
}

/// The next frame that we can read, if all of it is in `bytes`.
fn take_frame(versions: Versions, bytes: &mut &[u8]) -> io::Result<Option<Frame>> {
    while let Some((header, body)) = bytes.split_first_chunk::<HEADER>() {
        let length = u32::from_le_bytes(*header) as usize;
        if length > MAX_ENCODED {
            return Err(io::Error::other(format!("a frame of {length} bytes")));
        }
        let Some((frame, after)) = body.split_at_checked(length) else { break };
        *bytes = after;
        if let Some(frame) = versions.read(frame).map_err(io::Error::other)? {
            return Ok(Some(frame));
        }
    }
    Ok(None)
}

fn add_piece(
    versions: Versions,
    lane: &mut Vec<u8>,
    piece: &[u8],
    frames: &mut Vec<Frame>,
) -> io::Result<()> {
    lane.extend_from_slice(piece);
    let mut rest = &lane[..];
    while let Some(frame) = take_frame(versions, &mut rest)? {
        if matches!(frame, Frame::Piece(..)) {
            return Err(io::Error::other("a piece within a piece"));
        }
        frames.push(frame);
    }
    if rest.len() < lane.len() {
        *lane = rest.to_vec();
    }
    Ok(())
}

#[derive(Default)]
pub(crate) struct Writer {
    buffer: Vec<u8>,
    written: usize,
    unflushed: bool,
}

impl Writer {
    /// Writes until `refill`, which swaps in the next bytes, has no more.
    pub fn poll_write(
        &mut self,
        mut stream: impl AsyncWrite + Unpin,
        cx: &mut Context,
        mut refill: impl FnMut(&mut Vec<u8>),
    ) -> Poll<io::Result<()>> {
        loop {
            if self.written == self.buffer.len() {
                self.buffer.clear();
                if self.buffer.capacity() > SMALL {
                    self.buffer = Vec::new();
                }
                self.written = 0;
                refill(&mut self.buffer);
            }
            if self.buffer.is_empty() {
                break;
            }
            match ready!(Pin::new(&mut stream).poll_write(cx, &self.buffer[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => (self.written, self.unflushed) = (self.written + written, true),
            }
        }
        if self.unflushed {
            ready!(Pin::new(&mut stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}

/// Reads `bytes` as a link would, if they came `step` at a time.
fn read_all(reader: &mut Reader, bytes: &[u8], step: usize) -> io::Result<Vec<Frame>> {
    let cx = &mut Context::from_waker(Waker::noop());
    let mut frames = Vec::new();
    for mut chunk in bytes.chunks(step) {
        while !chunk.is_empty() {
            let _ = reader.poll_read(&mut chunk, cx, &mut frames)?;
        }
    }
    Ok(frames)
}

/// For fuzzing: the whole frames in `bytes`, read `step` bytes at a time and written again.
#[doc(hidden)]
pub fn reframe(bytes: &[u8], step: usize) -> io::Result<Vec<u8>> {
    let mut written = Vec::new();
    for frame in read_all(&mut Reader::new(Versions::OURS), bytes, step)? {
        frame.append_to(&mut written);
    }
    Ok(written)
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn frames_arrive_whole_however_the_bytes_do() {
        let mut bytes = Vec::new();
        for _ in 0..1000 {
            Frame::Mark.append_to(&mut bytes);
        }
        for step in [1, 3, 1024, 9999] {
            assert_eq!(reframe(&bytes, step).unwrap(), bytes);
        }
    }

    #[test]
    fn a_later_releases_new_frames_and_fields_are_skipped() {
        let later = Versions { latest: Versions::OURS.latest + 1, ..Versions::OURS };
        let (new_frame, with_a_new_field) = ([2, 0, 0, 0, 99, 7], [4, 0, 0, 0, 7, 9, 1, 7]);
        let bytes = [&new_frame[..], &with_a_new_field].concat();
        assert!(matches!(read_all(&mut Reader::new(later), &bytes, 3).unwrap()[..], [Frame::Mark]));
    }

    #[test]
    fn a_malformed_frame_is_an_error_and_a_claimed_length_costs_nothing() {
        assert!(reframe(&[1, 0, 0, 0, 99], 5).unwrap_err().to_string().contains("malformed"));
        assert!(reframe(&[0xff; 8], 8).unwrap_err().to_string().contains("a frame of"));
        let mut reader = Reader::new(Versions::OURS);
        read_all(&mut reader, &[0, 0, 0, 1, 7], 5).unwrap();
        assert_eq!(reader.buffer.len(), SMALL);
    }
}
