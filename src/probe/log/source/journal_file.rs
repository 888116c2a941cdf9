//! Reads the entries of one journal file by their index. The layout is systemd's "Journal File Format".
//!
//! The file may be damaged or half written, so every offset and size from it is checked, and it is never mapped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use ruzstd::decoding::StreamingDecoder;

use super::batch::{JournalOrigin, LINE_LIMIT};

const SIGNATURE: &[u8] = b"LPKSHHRH";
/// The header flags that are understood: three kinds of compression, keyed hashes, and 32-bit offsets.
const KNOWN_FEATURES: u64 = 0b1_1111;
const COMPACT: u64 = 0b1_0000;
const ARCHIVED: u8 = 2;
const DATA: u8 = 1;
const ENTRY: u8 = 3;
const ENTRY_ARRAY: u8 = 6;
const LZ4: u8 = 2;
const ZSTD: u8 = 4;
/// A compressed field is unpacked whole, so one that is larger than this is skipped.
const UNPACKED_LIMIT: usize = 16 << 20;
const FIELDS_CACHED: usize = 2048;

pub struct JournalFile {
    file: File,
    compact: bool,
    pub is_archived: bool,
    /// Sequence numbers can be compared only between files that share this ID.
    pub sequence_id: String,
    /// The number of entries when the file was opened.
    pub entries: u64,
    /// The chain of arrays that list the entries: each one's offset and capacity.
    arrays: Vec<(u64, u64)>,
    /// Decoded fields by offset. Entries share most of their fields, and the file stores each once.
    fields: HashMap<u64, JournalField>,
}

pub struct JournalEntry {
    pub sequence: u64,
    /// Microseconds since boot.
    pub monotonic: u64,
    pub boot_id: u128,
    offset: u64,
    size: usize,
}

#[derive(Clone)]
enum JournalField {
    Unit(Rc<[u8]>),
    AboutUnit(Rc<[u8]>),
    Identifier(Rc<[u8]>),
    /// journald got the entry from somewhere other than the kernel's log.
    NotFromKernel,
    /// A process other than PID 1 sent the entry.
    NotFromInit,
    Other,
}

impl JournalFile {
    /// Fails with `ErrorKind::Unsupported` for an intact file of a later format.
    pub fn open(file: File) -> io::Result<Self> {
        let mut header = [0; 184];
        file.read_exact_at(&mut header, 0)?;
        if !header.starts_with(SIGNATURE) {
            return Err(damaged());
        }
        let features = number(&header[12..16]);
        if features & !KNOWN_FEATURES != 0 {
            return Err(io::Error::new(ErrorKind::Unsupported, "its format is newer than this nodepulse"));
        }
        let mut opened = Self {
            file,
            compact: features & COMPACT != 0,
            is_archived: header[16] == ARCHIVED,
            sequence_id: format!("{:032x}", id(&header[72..88])),
            entries: 0,
            arrays: Vec::new(),
            fields: HashMap::new(),
        };
        let (claimed, mut next) = (number(&header[152..160]), number(&header[176..184]));
        // If the file was truncated, the entries before the cut are still usable.
        while let (true, Ok((array, size))) = (opened.entries < claimed, opened.object::<24>(next, ENTRY_ARRAY)) {
            let capacity = (size as u64 - 24) / opened.offset_width() as u64;
            opened.arrays.push((next, capacity));
            opened.entries = opened.entries.saturating_add(capacity).min(claimed);
            // Objects are only ever appended, so a link that leads back is a loop.
            next = Some(number(&array[16..24])).filter(|link| *link > next).unwrap_or(0);
        }
        Ok(opened)
    }

    pub fn entry(&self, mut index: u64) -> io::Result<JournalEntry> {
        for (array, capacity) in &self.arrays {
            if index < *capacity {
                let item = &mut [0; 8][..self.offset_width()];
                self.file.read_exact_at(item, array.saturating_add(24 + index * item.len() as u64))?;
                let (entry, size) = self.object::<64>(number(item), ENTRY)?;
                let (sequence, monotonic) = (number(&entry[16..24]), number(&entry[32..40]));
                return Ok(JournalEntry {
                    sequence,
                    monotonic,
                    boot_id: id(&entry[40..56]),
                    offset: number(item),
                    size,
                });
            }
            index -= capacity;
        }
        Err(damaged())
    }

    /// Adds the entry's message to `text`, if it has one.
    pub fn read(&mut self, entry: &JournalEntry, text: &mut Vec<u8>) -> io::Result<Option<JournalOrigin>> {
        // journald allows 1,024 fields. The start of a longer list might lack those that show who sent the entry.
        if entry.size - 64 > LINE_LIMIT {
            return Err(damaged());
        }
        let items = self.bytes(entry.offset + 64, entry.size - 64)?;
        let (mut origin, mut message, mut unread) = (JournalOrigin::default(), None, None);
        let (mut may_be_kernel, mut may_be_init) = (true, true);
        for item in items.chunks_exact(if self.compact { 4 } else { 16 }) {
            let offset = number(&item[..self.offset_width()]);
            let field = match self.fields.get(&offset).cloned().ok_or_else(|| self.payload(offset)) {
                Ok(field) => field,
                Err(Ok(payload)) if payload.starts_with(b"MESSAGE=") => {
                    message = Some(payload);
                    continue;
                }
                Err(Ok(payload)) => self.cache_field(offset, &payload),
                Err(Err(error)) => {
                    unread = Some(error);
                    continue;
                }
            };
            match field {
                JournalField::Unit(unit) => origin.units[0] = Some(unit),
                JournalField::AboutUnit(unit) => origin.units[1] = Some(unit),
                JournalField::Identifier(identifier) => origin.identifier = Some(identifier),
                JournalField::NotFromKernel => may_be_kernel = false,
                JournalField::NotFromInit => may_be_init = false,
                JournalField::Other => {}
            }
        }
        // A sender sets the identifier and `UNIT` as it likes. Only journald sets the fields that start with `_`.
        origin.units[1].take_if(|_| !may_be_init);
        origin.identifier.take_if(|name| match &**name {
            b"kernel" => !may_be_kernel,
            b"systemd" => !may_be_init,
            _ => false,
        });
        let Some(message) = message else { return unread.map_or(Ok(None), Err) };
        text.extend_from_slice(&message[b"MESSAGE=".len()..]);
        Ok(Some(origin))
    }

    fn cache_field(&mut self, offset: u64, payload: &[u8]) -> JournalField {
        let value = |name: &[u8]| payload.strip_prefix(name).filter(|value| value.len() <= 1024).map(Rc::from);
        let differs = |name: &[u8], expected: &[u8]| payload.strip_prefix(name).is_some_and(|value| value != expected);
        let field = (value(b"_SYSTEMD_UNIT=").map(JournalField::Unit))
            .or_else(|| value(b"UNIT=").map(JournalField::AboutUnit))
            .or_else(|| value(b"SYSLOG_IDENTIFIER=").map(JournalField::Identifier))
            .or_else(|| differs(b"_TRANSPORT=", b"kernel").then_some(JournalField::NotFromKernel))
            .or_else(|| differs(b"_PID=", b"1").then_some(JournalField::NotFromInit))
            .unwrap_or(JournalField::Other);
        if self.fields.len() >= FIELDS_CACHED {
            self.fields.clear();
        }
        self.fields.insert(offset, field.clone());
        field
    }

    /// The start of a field, as `NAME=value`.
    fn payload(&self, offset: u64) -> io::Result<Vec<u8>> {
        let (header, size) = self.object::<16>(offset, DATA)?;
        let start = if self.compact { 72 } else { 64 };
        let (size, compression) = (size.checked_sub(start).ok_or_else(damaged)?, header[1]);
        let stored =
            self.bytes(offset + start as u64, size.min(if compression == 0 { LINE_LIMIT } else { UNPACKED_LIMIT }))?;
        unpack(stored, compression)
    }

    /// The first bytes of an object, and its whole size.
    fn object<const N: usize>(&self, offset: u64, type_: u8) -> io::Result<([u8; N], usize)> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset)?;
        let size = usize::try_from(number(&bytes[8..16])).ok().filter(|size| (N..1 << 31).contains(size));
        Ok((bytes, size.filter(|_| bytes[0] == type_).ok_or_else(damaged)?))
    }

    fn bytes(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn offset_width(&self) -> usize {
        if self.compact { 4 } else { 8 }
    }
}

fn unpack(stored: Vec<u8>, compression: u8) -> io::Result<Vec<u8>> {
    let checked = |size: u64| usize::try_from(size).ok().filter(|size| *size <= UNPACKED_LIMIT).ok_or_else(damaged);
    let mut payload = Vec::new();
    match compression {
        0 => return Ok(stored),
        LZ4 => {
            let (size, block) = stored.split_at_checked(8).ok_or_else(damaged)?;
            payload = lz4_flex::block::decompress(block, checked(number(size))?).map_err(|_| damaged())?;
            payload.truncate(LINE_LIMIT);
        }
        ZSTD => {
            let stream = StreamingDecoder::new(stored.as_slice()).map_err(|_| damaged())?;
            checked(stream.decoder.content_size())?;
            stream.take(LINE_LIMIT as u64).read_to_end(&mut payload)?;
        }
        _ => return Err(damaged()),
    }
    Ok(payload)
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn id(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |id, byte| id << 8 | u128::from(*byte))
}

fn damaged() -> io::Error {
    ErrorKind::InvalidData.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Today's systemd writes only zstd, which the tests on real journals cover.
    #[test]
    fn lz4_fields_start_with_their_size() {
        let payload = b"MESSAGE=".repeat(100);
        let stored = |size: u64| [&size.to_le_bytes()[..], &lz4_flex::block::compress(&payload)].concat();
        assert_eq!(unpack(stored(800), LZ4).unwrap(), payload);
        assert!(unpack(stored(u64::MAX), LZ4).is_err());
    }
}
