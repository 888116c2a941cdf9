//! Reads the kernel's ring of messages from /dev/kmsg, or a saved copy of that device's output in its place.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use memchr::memchr;
use rustix::fs::{Mode, OFlags};

use super::batch::{Batch, JournalOrigin};
use super::cursor::{Cursor, StartPosition, monotonic, unreadable};
use super::watcher::FileWatcher;
use crate::probe::host::root::HostRoot;
use crate::probe::log::state::checkpoint::Position;

const PATH: &str = "/dev/kmsg";
/// The device refuses a read that is smaller than its next record, and none is larger than this.
const RECORD_LIMIT: usize = 8192;
const READS_PER_BATCH: usize = 1024;

pub struct KernelCursor {
    root: HostRoot,
    source: Option<File>,
    is_device: bool,
    /// The sequence number expected next, once one is known.
    next: Option<u64>,
    /// Whether the records predate opening the device. Only those are dated by their timestamps, because the kernel's
    /// clock for messages drifts from the monotonic one.
    in_backlog: bool,
    unparsed: Vec<u8>,
}

impl KernelCursor {
    /// Reading always starts at the oldest record: the ring buffer is small, and each record carries its time.
    pub fn new(root: HostRoot, start: &StartPosition) -> Self {
        let next = if let Some(Position::Kernel { next }) = start.position { Some(next) } else { None };
        Self { root, source: None, is_device: false, next, in_backlog: true, unparsed: Vec::new() }
    }

    fn open(&mut self, watcher: &FileWatcher) -> io::Result<File> {
        let local = self.root.resolve(PATH)?.local;
        (self.is_device, self.in_backlog) = (fs::symlink_metadata(&local)?.file_type().is_char_device(), true);
        self.unparsed.clear();
        if !self.is_device {
            watcher.watch_writes(&local);
            return self.root.open(PATH);
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(&local, flags, Mode::empty())?.into())
    }

    fn advance(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> io::Result<bool> {
        let mut source = self.source.take().map_or_else(|| self.open(watcher), Ok)?;
        let mut buffer = [0; RECORD_LIMIT];
        let mut more = true;
        for _ in 0..READS_PER_BATCH {
            match source.read(&mut buffer) {
                // The ring has wrapped. The next read gives its oldest record, whose number tells how many were lost.
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => more = false,
                Err(error) => return Err(error),
                Ok(0) if self.is_device => return Err(io::Error::other("it is not the kernel's log device")),
                Ok(0) => more = false,
                Ok(length) => self.parse_chunk(&buffer[..length], batch),
            }
            if !more || batch.is_full() {
                break;
            }
        }
        self.in_backlog &= more;
        self.source = Some(source);
        Ok(more)
    }

    /// Adds the records that `bytes` completes to `batch`, and keeps a partial one for the next call.
    pub fn parse_chunk(&mut self, bytes: &[u8], batch: &mut Batch) {
        batch.is_escaped = true;
        self.unparsed.extend_from_slice(bytes);
        let mut rest = self.unparsed.as_slice();
        while let Some(newline) = memchr(b'\n', rest) {
            if let Some((sequence, written, message)) = parse(&rest[..newline])
                && let Some(lost) = sequence.checked_sub(self.next.unwrap_or(sequence))
            {
                batch.lost = batch.lost.saturating_add(lost);
                self.next = Some(sequence.saturating_add(1));
                batch.text.extend_from_slice(message);
                let age = if self.in_backlog { monotonic().saturating_sub(written) } else { Duration::ZERO };
                batch.end_record(age, JournalOrigin::default());
            }
            rest = &rest[newline + 1..];
        }
        let kept = if rest.len() > RECORD_LIMIT { 0 } else { rest.len() };
        self.unparsed.drain(..self.unparsed.len() - kept);
    }
}

impl Cursor for KernelCursor {
    fn read(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> Result<bool, String> {
        let remedy = "the agent needs the node's /dev under --host-root, and the chart value agent.privileged=true";
        self.advance(batch, watcher).map_err(|error| unreadable(PATH, error, remedy))
    }

    fn position(&self) -> Option<Position> {
        self.next.map(|next| Position::Kernel { next })
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().filter(|_| self.is_device).map(AsFd::as_fd)
    }
}

/// A record is `priority,sequence,microseconds,flags;message`. Lines of properties follow it, each after a space.
fn parse(line: &[u8]) -> Option<(u64, Duration, &[u8])> {
    let (header, message) = line.split_at(memchr(b';', line)?);
    let mut numbers = str::from_utf8(header).ok()?.split(',').map(|field| field.parse::<u64>().ok());
    let (_priority, sequence, written) = (numbers.next()??, numbers.next()??, numbers.next()??);
    Some((sequence, Duration::from_micros(written), &message[1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_taken_once_and_their_gaps_counted() {
        let start = StartPosition { position: Some(Position::Kernel { next: 7 }), lookback: Duration::ZERO };
        let (mut kernel, mut batch) =
            (KernelCursor::new(HostRoot::new("/".as_ref()).unwrap(), &start), Batch::default());
        kernel.parse_chunk(
            b"6,6,1,-;seen before\n3,7,2,-,caller=T1;a;b \\x5c \\xc3\\xa9 \\x\n SUBSYSTEM=pci;1,2,3\n4,2",
            &mut batch,
        );
        kernel.parse_chunk(b"0,3,c;two\\x0alines\ngarbage\n", &mut batch);
        assert_eq!(String::from_utf8_lossy(&batch.text), "a;b \\x5c \\xc3\\xa9 \\x\ntwo\\x0alines\n");
        assert_eq!((batch.lost, kernel.position()), (12, Some(Position::Kernel { next: 21 })));
    }
}
