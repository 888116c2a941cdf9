//! Reads a configuration as Go does: names in any case, and a missing field as an empty one.

use serde_json::Value;

use super::Fault;

/// The fields of one object that have not been taken yet.
pub struct Fields<'a> {
    path: String,
    left: Vec<(&'a String, &'a Value)>,
}

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value, path: String) -> Result<Self, Fault> {
        if !value.is_object() && !value.is_null() {
            return Err(Fault { path, message: "must be an object".into() });
        }
        let left = value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()).collect();
        Ok(Self { path, left })
    }

    fn path_of(&self, name: &str) -> String {
        format!("{}.{name}", self.path).trim_start_matches('.').to_owned()
    }

    pub fn fault(&self, name: &str, message: impl Into<String>) -> Fault {
        Fault { path: self.path_of(name), message: message.into() }
    }

    pub fn take(&mut self, name: &str) -> &'a Value {
        let found = self.left.iter().position(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map_or(&Value::Null, |index| self.left.remove(index).1)
    }

    pub fn text(&mut self, name: &str) -> Result<&'a str, Fault> {
        match self.take(name) {
            Value::Null => Ok(""),
            value => value.as_str().ok_or_else(|| self.fault(name, "must be a string: put it in quotes")),
        }
    }

    pub fn required(&mut self, name: &str) -> Result<&'a str, Fault> {
        Some(self.text(name)?).filter(|text| !text.is_empty()).ok_or_else(|| self.fault(name, "is required: add it"))
    }

    pub fn count(&mut self, name: &str) -> Result<Option<u64>, Fault> {
        match self.take(name) {
            Value::Null => Ok(None),
            value => value.as_u64().map(Some).ok_or_else(|| self.fault(name, "must be a whole number, with no quotes")),
        }
    }

    pub fn seconds(&mut self, name: &str) -> Result<Option<u32>, Fault> {
        let text = Some(self.text(name)?).filter(|text| !text.is_empty());
        text.map(|text| seconds(text).ok_or_else(|| self.fault(name, NOT_A_DURATION))).transpose()
    }

    fn list(&mut self, name: &str) -> Result<&'a [Value], Fault> {
        match self.take(name) {
            Value::Null => Ok(&[]),
            value => value.as_array().map(Vec::as_slice).ok_or_else(|| self.fault(name, "must be a list")),
        }
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<&'a str>, Fault> {
        let texts = self.list(name)?.iter().map(Value::as_str).collect::<Option<_>>();
        texts.ok_or_else(|| self.fault(name, "must be a list of strings: put each entry in quotes"))
    }

    pub fn object(&mut self, name: &str) -> Result<Self, Fault> {
        Self::of(self.take(name), self.path_of(name))
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Self>, Fault> {
        let (items, path) = (self.list(name)?, self.path_of(name));
        items.iter().enumerate().map(|(index, item)| Self::of(item, format!("{path}[{index}]"))).collect()
    }

    /// The paths of the fields that nothing has taken.
    pub fn rest(self) -> Vec<String> {
        self.left.iter().map(|(name, _)| self.path_of(name)).collect()
    }
}

pub const NOT_A_DURATION: &str = "must be a duration such as \"30s\" or \"1h30m\"";

/// A Go duration, rounded up to whole seconds.
pub fn seconds(text: &str) -> Option<u32> {
    let is_number = |character: char| character.is_ascii_digit() || character == '.';
    let (mut rest, mut total) = (text.strip_prefix('+').unwrap_or(text), 0.0);
    if rest == "0" {
        return Some(0);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(|character| !is_number(character))?);
        let (unit, after) = after.split_at(after.find(is_number).unwrap_or(after.len()));
        let units = [
            ("ns", 1e-9),
            ("us", 1e-6),
            ("µs", 1e-6),
            ("μs", 1e-6),
            ("ms", 1e-3),
            ("s", 1.0),
            ("m", 60.0),
            ("h", 3600.0),
        ];
        total += number.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
        rest = after;
        if rest.is_empty() {
            let total = std::time::Duration::try_from_secs_f64(total).ok()?;
            return u32::try_from(total.as_secs() + u64::from(total.subsec_nanos() > 0)).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations() {
        for (text, expected) in [("0", 0), ("0s", 0), ("1h30m", 5400), ("1.1h", 3960), ("500ms", 1), ("3000ms", 3)] {
            assert_eq!(super::seconds(text), Some(expected), "{text}");
        }
        for text in ["", "30", "5 m", "1d", "-1s", "s", "1m3", "99999999999h"] {
            assert_eq!(super::seconds(text), None, "{text}");
        }
    }
}
