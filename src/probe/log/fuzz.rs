//! Fuzz targets for the parsers of the kernel's log and the journal.

#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::source::batch::{Batch, LINE_LIMIT};
use super::source::cursor::StartPosition;
use super::source::journal_file::JournalFile;
use super::source::kernel::KernelCursor;
use super::source::lines::text_to_split;
use crate::probe::host::root::HostRoot;

/// Checks that the result does not depend on how the input is split into reads, and that unescaping adds no text.
pub fn kernel(input: &[u8]) -> bool {
    let lines = |size: usize| {
        let start = StartPosition { position: None, lookback: Duration::ZERO };
        let (mut kernel, mut batch) =
            (KernelCursor::new(HostRoot::new("/".as_ref()).unwrap(), &start), Batch::default());
        input[..input.len().min(4096)].chunks(size).for_each(|chunk| kernel.parse_chunk(chunk, &mut batch));
        (batch.text, batch.lost)
    };
    let whole = lines(4096);
    assert_eq!(whole, lines(3));
    assert!(text_to_split(&whole.0, true, true).is_none_or(|text| text.len() <= whole.0.len()));
    !whole.0.is_empty()
}

/// Checks that no entry yields more text than a line may have.
pub fn journal(input: &[u8]) -> bool {
    let mut file = File::from(memfd_create("journal", MemfdFlags::empty()).unwrap());
    file.write_all(input).unwrap();
    let Ok(mut journal) = JournalFile::open(file) else { return false };
    let mut has_message = false;
    for index in 0..journal.entries.min(16) {
        let mut text = Vec::new();
        let _ = journal.entry(index).and_then(|entry| journal.read(&entry, &mut text));
        assert!(text.len() <= LINE_LIMIT);
        has_message |= !text.is_empty();
    }
    has_message
}

/// A seed input: a header, an array of one entry, that entry, and its message.
pub fn small_journal() -> Vec<u8> {
    let mut bytes = vec![0; 368];
    bytes[..8].copy_from_slice(b"LPKSHHRH");
    for (offset, number) in [
        (152, 1),
        (176, 192),
        (192, 6),
        (200, 32),
        (216, 224),
        (224, 3),
        (232, 80),
        (288, 304),
        (304, 1),
        (312, 80_u64),
    ] {
        bytes[offset..offset + 8].copy_from_slice(&number.to_le_bytes());
    }
    [bytes, b"MESSAGE=a fault.".to_vec()].concat()
}
