//! Interns values, so that equal ones share one allocation. A fleet repeats the same labels, types and messages on
//! every node.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::text::Text;

/// Unused values are purged when a pool has doubled, but text not before there is this much.
const SMALLEST_PURGE: usize = 256;
/// Longer text is not pooled: it is rare, and would waste memory between its last use and the next purge.
const POOLED_BYTES: usize = 1100;

thread_local! {
    static TEXTS: RefCell<HashSet<Text>> = RefCell::default();
    static PURGE_TEXTS_AT: Cell<usize> = const { Cell::new(SMALLEST_PURGE) };
}

pub fn text(text: &str) -> Text {
    if text.len() > POOLED_BYTES {
        return text.into();
    }
    TEXTS.with_borrow_mut(|pool| {
        if let Some(shared) = pool.get(text) {
            return Text::clone(shared);
        }
        if pool.len() >= PURGE_TEXTS_AT.get() {
            pool.retain(|text| Arc::strong_count(text) > 1);
            PURGE_TEXTS_AT.set((pool.len() * 2).max(SMALLEST_PURGE));
        }
        let shared = Text::from(text);
        pool.insert(Text::clone(&shared));
        shared
    })
}

/// Decoded values by their JSON, for those that every heartbeat repeats.
#[derive(Default)]
pub struct DecodedPool<T> {
    values: HashMap<Box<str>, Arc<T>>,
    purge_at: usize,
}

impl<T> DecodedPool<T> {
    /// Calls `decode` only for text that is new.
    pub fn get<E>(&mut self, json: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(shared) = self.values.get(json) {
            return Ok(Arc::clone(shared));
        }
        let shared = Arc::new(decode()?);
        // Each takes kilobytes, and an agent uses only one, so none is kept for the sake of a least size.
        if self.values.len() >= self.purge_at {
            self.values.retain(|_, value| Arc::strong_count(value) > 1);
            self.purge_at = self.values.len() * 2;
        }
        self.values.insert(json.into(), Arc::clone(&shared));
        Ok(shared)
    }
}

/// Text that is decoded straight into the pool.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pooled(pub Text);

impl<'de> Deserialize<'de> for Pooled {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self::default())
    }
}

impl Visitor<'_> for Pooled {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self, E> {
        Ok(Self(text(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_is_shared_and_the_rest_is_let_go() {
        let kept = text("kept");
        for number in 0..10_000 {
            text(&number.to_string());
        }
        assert!(Arc::ptr_eq(&kept, &text("kept")));
        assert!(TEXTS.with_borrow(HashSet::len) <= SMALLEST_PURGE);
    }

    #[test]
    fn a_value_is_decoded_once_while_it_is_in_use() {
        let (mut pool, decode) = (DecodedPool::default(), || Ok::<_, ()>(0));
        let kept = pool.get("kept", decode).unwrap();
        for number in 0..10_000 {
            pool.get(&number.to_string(), decode).unwrap();
        }
        assert!(Arc::ptr_eq(&kept, &pool.get("kept", || Err(())).unwrap()));
        assert!(pool.values.len() < 10);
    }
}
