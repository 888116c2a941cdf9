//! Takes a token out of text in which a server has echoed it.
//!
//! It looks for pieces of the token, so that it also finds one that was cut short, wrapped, or had some of its characters
//! escaped for JSON, HTML or a URL. It does the same for the token in Base64 and in hexadecimal.

use std::collections::HashSet;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::Value;

const MASK: &str = "[token]";
/// Masking a shorter token would garble ordinary words and numbers.
const SHORTEST_TOKEN: usize = 6;
/// Long enough not to occur by chance, and short enough that what is left between two escapes is of no use.
const PIECE_LENGTH: usize = 12;

/// It has no `Debug`, so that no log line can show it.
pub struct TokenMask {
    /// In lower case, and all of `length` bytes.
    pieces: HashSet<Vec<u8>>,
    length: usize,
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
        let mut forms =
            vec![token.to_owned(), hexadecimal, form_urlencoded::byte_serialize(token.as_bytes()).collect()];
        // Base64 takes three bytes at a time, so the token looks different by what comes before it.
        for rest in (0..3).map(|skipped| &token.as_bytes()[skipped..]) {
            forms.extend([STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|engine| engine.encode(&rest[..rest.len() / 3 * 3])));
        }
        let length = PIECE_LENGTH.min(token.len());
        let pieces = forms
            .iter()
            .flat_map(|form| form.as_bytes().chunks_exact(length).chain(form.as_bytes().rchunks_exact(length).take(1)));
        Some(Self { pieces: pieces.map(<[u8]>::to_ascii_lowercase).collect(), length })
    }

    /// Returns whether there was anything to mask.
    pub fn apply(&self, text: &mut String) -> bool {
        let lower_case = text.to_ascii_lowercase();
        let (mut masked, mut copied) = (String::new(), 0);
        // A token is ASCII, so each piece starts and ends between two characters.
        for (start, piece) in lower_case.as_bytes().windows(self.length).enumerate() {
            if self.pieces.contains(piece) {
                if start > copied || copied == 0 {
                    masked.extend([&text[copied..start], MASK]);
                }
                copied = start + self.length;
            }
        }
        if copied > 0 {
            *text = masked + &text[copied..];
        }
        copied > 0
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
    fn no_long_piece_is_left_of_any_form() {
        let hexadecimal = TOKEN.bytes().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().concat();
        let in_base64 = ["", "=", "a=", "Bearer "].map(|before| STANDARD.encode(format!("{before}{TOKEN}\r\n")));
        let escaped = [("/", r"\/"), ("+", "%2B"), ("+", r"\u002b"), ("/", "&#x2F;"), ("Ys", "Y\ns")];
        let forms = escaped.into_iter().map(|(plain, escape)| TOKEN.replace(plain, escape));
        for form in forms.chain(in_base64).chain([hexadecimal, TOKEN[..40].into(), TOKEN.to_uppercase()]) {
            let left = masked(TOKEN, &form);
            assert!(left.contains(MASK) && left.replace(MASK, "").len() < 2 * PIECE_LENGTH, "{form}: {left}");
        }
    }

    #[test]
    fn the_text_around_it_stays() {
        assert_eq!(masked(TOKEN, &format!("é{TOKEN}ü and {TOKEN}")), "é[token]ü and [token]");
        assert_eq!(masked("secret", "secret, secrecy"), "[token], secrecy");
        assert_eq!(masked("short", "short"), "short");
    }
}
