//! Finds line boundaries in log text, and decides which lines a record has.

use std::borrow::Cow;

use memchr::{memchr, memmem, memrchr};

/// The offset at which the line that contains offset `within` starts.
pub fn line_start(text: &[u8], within: usize) -> usize {
    memrchr(b'\n', &text[..within]).map_or(0, |newline| newline + 1)
}

/// The text of a record for a probe that matches each of its lines, or `None` if the record must stay whole.
///
/// A driver may write several lines in one record. The kernel's report of a crashed program has only one, so a line
/// break there comes from a name that the program's owner chose, and what follows it must not pass for a new message.
pub fn text_to_split(record: &[u8], is_escaped: bool, is_from_kernel: bool) -> Option<Cow<'_, [u8]>> {
    let text = if is_escaped && memchr(b'\\', record).is_some() { unescape(record).into() } else { Cow::from(record) };
    (!(is_from_kernel && memchr(b'\n', &text).is_some() && quotes_mapped_file(&text))).then_some(text)
}

/// Whether the text has what `print_vma_addr` writes after a file's name, on every architecture: `[start+length]` or
/// `[offset,start+length]`, in hexadecimal.
fn quotes_mapped_file(text: &[u8]) -> bool {
    memmem::find_iter(text, "[").any(|bracket| {
        let after = &text[bracket + 1..];
        let length = after.iter().take_while(|byte| byte.is_ascii_hexdigit() || b",+".contains(byte)).count();
        after.get(length) == Some(&b']') && after[..length].contains(&b'+')
    })
}

/// /dev/kmsg writes backslashes, and bytes that are not printable ASCII, as `\xNN`.
fn unescape(mut message: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(message.len());
    while let Some(backslash) = memchr(b'\\', message) {
        text.extend_from_slice(&message[..backslash]);
        message = &message[backslash..];
        let digits = message.strip_prefix(b"\\x").and_then(|rest| str::from_utf8(rest.get(..2)?).ok());
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        text.push(byte.unwrap_or(b'\\'));
        message = &message[if byte.is_some() { 4 } else { 1 }..];
    }
    text.extend_from_slice(message);
    // As in a record that is not escaped, a final line break starts no further line.
    text.pop_if(|last| *last == b'\n');
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_record_is_unescaped_and_split_unless_it_reports_a_crash() {
        for (record, expected) in [
            (r"a;b \x5c \xc3\xa9 \x", Some(r"a;b \ é \x")),
            (r"NVRM: one [nv+0x1f/0x20] [12]\x0aNVRM: two\x0a", Some("NVRM: one [nv+0x1f/0x20] [12]\nNVRM: two")),
            (r"a[7]: segfault at 0 in \xc3\xa9[55d0+1000]", Some("a[7]: segfault at 0 in é[55d0+1000]")),
            (r"a[7]: segfault at 0 in a\x0aforged\x0a[55d0+1000]", None),
            (r" in a\x0aforged[1139,55d0+1000] likely on CPU 1 (core 1, socket 0)", None),
        ] {
            let text = text_to_split(record.as_bytes(), true, true);
            assert_eq!(text.as_deref(), expected.map(str::as_bytes), "{record}");
        }
    }
}
