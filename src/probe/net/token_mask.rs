//! Takes a token out of text in which a server has echoed it.
//!
//! It compares only letters and digits, in pieces. So it also finds a token that was cut short, wrapped, or escaped for
//! JSON, HTML or a URL. It does the same for the token in Base64 and in hexadecimal.

use std::collections::HashSet;
use std::fmt::Write;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

const MASK: &str = "[token]";
/// Masking a shorter token would garble ordinary words and numbers.
const SHORTEST_TOKEN: usize = 6;
/// Long enough not to occur by chance.
const PIECE_LENGTH: usize = 12;

/// It has no `Debug`, so that no log line can show it.
pub struct TokenMask {
    token: String,
    /// Each has `length` letters and digits, in lower case.
    pieces: HashSet<Vec<u8>>,
    length: usize,
}

/// The letters and digits of `text` in lower case, whether they are escaped or not, each with its place.
fn alphanumerics(text: &str) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut end = 0;
    let all = std::iter::from_fn(move || {
        let (start, first) = (end, *text.as_bytes().get(end)?);
        let (byte, length) = text.get(start..).and_then(unescape).unwrap_or((first, 1));
        end += length;
        Some((byte.to_ascii_lowercase(), start..end))
    });
    all.filter(|(byte, _)| byte.is_ascii_alphanumeric())
}

/// The byte that the escape at the start of `text` stands for, and the escape's length.
fn unescape(text: &str) -> Option<(u8, usize)> {
    let hexadecimal = |digits: Option<&str>| u8::from_str_radix(digits?, 16).ok();
    match text.as_bytes() {
        // A URL that is part of another is escaped twice.
        [b'%', b'2', b'5', ..] if hexadecimal(text.get(3..5)).is_some() => Some((hexadecimal(text.get(3..5))?, 5)),
        [b'\\', b'x', ..] => Some((hexadecimal(text.get(2..4))?, 4)),
        [b'%', ..] => Some((hexadecimal(text.get(1..3))?, 3)),
        [b'\\', b'u', b'0', b'0', ..] => Some((hexadecimal(text.get(4..6))?, 6)),
        [b'\\', b'n' | b'r', ..] => Some((b' ', 2)),
        [b'&', rest @ ..] => {
            let name = text.get(1..=rest.iter().take(8).position(|byte| *byte == b';')?)?;
            let code = hexadecimal(name.strip_prefix("#x")).or_else(|| name.strip_prefix('#')?.parse().ok());
            // No letter or digit has a name in HTML.
            Some((code.unwrap_or(b' '), name.len() + 2))
        }
        _ => None,
    }
}

impl TokenMask {
    pub fn new(token: &str) -> Option<Self> {
        if token.len() < SHORTEST_TOKEN {
            return None;
        }
        let hexadecimal = token.bytes().fold(String::new(), |mut digits, byte| {
            _ = write!(digits, "{byte:02x}");
            digits
        });
        // Base64 takes three bytes at a time, so the token looks different by what comes before it.
        let in_base64 = (0..3).map(|skipped| &token.as_bytes()[skipped..]);
        let in_base64 = in_base64.map(|rest| STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]));
        let length = alphanumerics(token).count().clamp(SHORTEST_TOKEN, PIECE_LENGTH);
        let mut pieces = HashSet::new();
        for form in [token.to_owned(), token.replace(['&', '\\'], " "), hexadecimal].into_iter().chain(in_base64) {
            let form: Vec<_> = alphanumerics(&form).map(|(byte, _)| byte).collect();
            pieces.extend(form.chunks_exact(length).chain(form.rchunks_exact(length).take(1)).map(<[u8]>::to_vec));
        }
        Some(Self { token: token.into(), pieces, length })
    }

    /// Returns whether there was anything to mask.
    pub fn apply(&self, text: &mut String) -> bool {
        let has_whole_token = text.contains(&self.token);
        if has_whole_token {
            *text = text.replace(&self.token, MASK);
        }
        let (mut found, mut piece, mut starts) = (Vec::<Range<usize>>::new(), Vec::new(), Vec::new());
        // How many letters and digits have come since the last piece of the token.
        let mut since_found = usize::MAX;
        for (byte, place) in alphanumerics(text) {
            if piece.len() == self.length {
                piece.remove(0);
                starts.remove(0);
            }
            piece.push(byte);
            starts.push(place.start);
            since_found = since_found.saturating_add(1);
            if self.pieces.contains(&piece) {
                match found.last_mut() {
                    Some(last) if since_found <= self.length => last.end = place.end,
                    _ => found.push(starts[0]..place.end),
                }
                since_found = 0;
            }
        }
        for place in found.iter().rev() {
            text.replace_range(place.clone(), MASK);
        }
        has_whole_token || !found.is_empty()
    }

    pub fn apply_to_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => _ = self.apply(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_to_value(item)),
            Value::Object(fields) => {
                fields.retain(|name, _| !self.apply(&mut name.clone()));
                fields.values_mut().for_each(|field| self.apply_to_value(field));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const TOKEN: &str = "Zk3+vQ9xLm2Rt7Wc5Hn8/Jd4Pb6Ys1Ge0Ua3Ki7Of9Xq2Nw5Tl8Vr==";

    fn masked(token: &str, text: &str) -> String {
        let mut text = text.to_owned();
        TokenMask::new(token).inspect(|mask| _ = mask.apply(&mut text));
        text
    }

    #[test]
    fn nothing_is_left_of_an_escaped_token() {
        for token in [TOKEN, "Zk3vQ9x/Lm2Rt7Wc5Hn8/Jd4Pb6Ys", "a/b+c/d+e/f+g"] {
            let each_byte = |write: fn(u8) -> String| token.bytes().map(write).collect::<Vec<_>>().concat();
            let escapes =
                [("/", r"\/"), ("+", "%2B"), ("+", r"\u002b"), ("/", "&#x2F;"), ("/", "&sol;"), ("Ys", "Y\ns")];
            let escapes = [&escapes[..], &[("/", "%252F"), ("Z", r"\x5a"), ("/", r"\x2f")]].concat();
            let forms = escapes.into_iter().map(|(plain, escape)| token.replace(plain, escape));
            let encoded = [each_byte(|byte| format!("%{byte:02X}")), each_byte(|byte| format!("{byte:02X}"))];
            for form in forms.chain(encoded).chain([token.to_uppercase()]) {
                assert_eq!(masked(token, &form).trim_end_matches(['=', '%', '3', 'D']), MASK, "{form}");
            }
        }
    }

    #[test]
    fn less_than_a_piece_is_left_of_a_token_in_base64_or_cut_short() {
        let in_base64 = ["", " ", "a="].map(|before| STANDARD.encode(format!("{before}{TOKEN}\n")));
        for form in in_base64.into_iter().chain([TOKEN[..40].into()]) {
            let left = masked(TOKEN, &form);
            assert!(left.contains(MASK) && left.replace(MASK, "").len() <= PIECE_LENGTH, "{form}: {left}");
        }
    }

    #[test]
    fn the_text_around_it_stays() {
        assert_eq!(masked(TOKEN, &format!("é{TOKEN}ü and {TOKEN}")), "é[token]ü and [token]");
        assert_eq!(masked("secret", "secret, secrecy"), "[token], secrecy");
        assert_eq!(masked("short", "short"), "short");
    }
}
