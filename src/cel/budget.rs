//! Limits the cost of one CEL evaluation, which the `cel` crate does not do.
//!
//! A unit is the time of one step of the interpreter. What builds a value also pays for its memory, so that a unit holds
//! about 24 bytes at most. In case some work is charged too little, the thread's CPU time is also counted in units, and
//! the larger count applies.
//!
//! | work | units |
//! |---|---|
//! | one step; reading an item of a list or a map | 1 |
//! | storing an item; making a list; making a map | 2; 4; 12 |
//! | a text as a key | 1 for 64 bytes to look it up, and twice that to store it |
//! | searching, converting or building text | 1 for 16 bytes |
//! | `size` of a text | 1 for 1,024 bytes |
//! | `sort` of n items | n × log₂ n / 4 |
//! | `matches`, for each distinct pattern | 500, plus 20 for each byte, plus up to 40,000 by its size. Under `(?i)`, 100,000 for each `\p` class or wide Unicode range, and 30,000 for each negated class inside brackets. |
//! | `matches`, for each search | (length of the text × size of the pattern) / 16. The size is measured with repetitions expanded. |
//!
//! There are two more limits. An evaluation may build 700,000 units of lists, maps and text, which take about 16 MiB.
//! The lists and maps of `self` that it opens count toward that, and so does each copy of a built text of over 128 KiB,
//! as when a loop visits it. And it may take 5 seconds of CPU time, many times what its units normally take.

use std::cell::{Cell, RefCell};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelOptional, CelString};
use cel::common::value::Val;
use rustix::time::{ClockId, clock_gettime};

/// The prefix of the errors that nodepulse words itself. They quote no data, and so are safe to show.
pub const OWN_ERROR_PREFIX: &str = "@";

/// What one evaluation may spend.
pub const COST_LIMIT: usize = 1_000_000;
/// The bytes of text that cost one unit to search, convert or store.
pub const BYTES_PER_UNIT: usize = 16;
/// The bytes of text that cost one unit to count, to compare, or to copy for a moment.
pub const SCANNED_BYTES_PER_UNIT: usize = 1024;
/// The bytes of a key that cost one unit to hash.
pub const HASHED_BYTES_PER_UNIT: usize = 64;
/// The cost of storing one value in a list or a map, apart from its text.
pub const ITEM_COST: usize = 2;

/// The CPU time that counts as one unit. It is many times what a unit takes, so that a slow machine stays within it.
pub const TIME_PER_UNIT: Duration = Duration::from_micros(if cfg!(debug_assertions) { 50 } else { 5 });
/// Reading the CPU time is a system call, which an evaluation of fewer units never makes.
const UNITS_PER_CLOCK_READING: usize = 128;

/// The units of values that one evaluation may build, which take about 16 MiB.
const BUILD_LIMIT: usize = 700_000;
/// Only one evaluation at a time may build more than this many units of values, so that the memory of several costly
/// policies does not add up.
const LARGE_BUILD: usize = 100_000;
static LARGE_BUILD_LOCK: Mutex<()> = Mutex::new(());

thread_local! {
    // The interpreter takes plain function pointers, which can carry no state of their own.
    static REMAINING: Cell<usize> = const { Cell::new(0) };
    static CLOCK: Cell<CpuClock> = const { Cell::new(CpuClock { per_unit: None, read_at: 0, first_reading: None }) };
    /// The units of values that were built. `None` if they are not counted.
    static BUILT: Cell<Option<usize>> = const { Cell::new(None) };
    static LARGE_BUILD_GUARD: RefCell<Option<MutexGuard<'static, ()>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
struct CpuClock {
    /// `None` if time is not counted.
    per_unit: Option<Duration>,
    /// The clock is next read when fewer units than this remain.
    read_at: usize,
    /// The CPU time, and the units that remained then.
    first_reading: Option<(Duration, usize)>,
}

/// The units that several evaluations may spend together, for a caller that must not block its thread for long.
#[derive(Debug)]
pub struct CostBudget(pub usize);

impl CostBudget {
    pub fn unlimited() -> Self {
        Self(usize::MAX)
    }

    /// Whether some work was given up for lack of units.
    pub fn is_used_up(&self) -> bool {
        self.0 == 0
    }
}

/// Runs `work`, which may spend `units`. Returns its result and the units that are left: none if it ran out.
pub fn metered<T>(units: usize, time_per_unit: Option<Duration>, work: impl FnOnce() -> T) -> (T, usize) {
    REMAINING.set(units);
    let read_at = units.saturating_sub(UNITS_PER_CLOCK_READING);
    CLOCK.set(CpuClock { per_unit: time_per_unit, read_at, first_reading: None });
    // Any other amount is for the main thread, which must never wait for the lock.
    BUILT.set((units == COST_LIMIT).then_some(0));
    let result = work();
    LARGE_BUILD_GUARD.take();
    (result, REMAINING.get())
}

/// An error whose message is shown to the user as it is.
pub fn own_error(message: &str) -> ExecutionError {
    ExecutionError::InternalError(format!("{OWN_ERROR_PREFIX}{message}"))
}

/// Spends `units` on work that is still to be done, and fails once the budget is used up.
pub fn charge(units: usize) -> Result<(), ExecutionError> {
    let mut remaining = REMAINING.get().saturating_sub(units);
    if remaining < CLOCK.get().read_at {
        remaining = count_time(remaining);
    }
    REMAINING.set(remaining);
    if remaining == 0 { Err(own_error("it is too costly")) } else { Ok(()) }
}

/// Lowers `remaining` to what the CPU time that has passed leaves.
fn count_time(remaining: usize) -> usize {
    let mut clock = CLOCK.get();
    let Some(per_unit) = clock.per_unit else { return remaining };
    let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (since, units) = *clock.first_reading.get_or_insert((now, remaining));
    let spent = usize::try_from(now.saturating_sub(since).as_nanos() / per_unit.as_nanos().max(1));
    let remaining = remaining.min(units.saturating_sub(spent.unwrap_or(usize::MAX)));
    clock.read_at = remaining.saturating_sub(UNITS_PER_CLOCK_READING);
    CLOCK.set(clock);
    remaining
}

/// As [`charge`], for work whose result stays in memory. It may wait for another thread's evaluation to end.
pub fn charge_build(units: usize) -> Result<(), ExecutionError> {
    charge(units)?;
    count_memory(units)
}

/// Counts the memory of `units` of values, and not their time. It may wait for another thread's evaluation to end.
pub fn count_memory(units: usize) -> Result<(), ExecutionError> {
    let Some(before) = BUILT.get() else { return Ok(()) };
    let built = before.saturating_add(units);
    BUILT.set(Some(built));
    if built > BUILD_LIMIT {
        return charge(usize::MAX);
    }
    if before <= LARGE_BUILD && built > LARGE_BUILD {
        LARGE_BUILD_GUARD.set(Some(LARGE_BUILD_LOCK.lock().unwrap_or_else(PoisonError::into_inner)));
    }
    Ok(())
}

/// Charges for storing a copy of `value` in a list or a map.
pub fn charge_item(value: &dyn Val) -> Result<(), ExecutionError> {
    charge_build(ITEM_COST + copied_bytes(value) / BYTES_PER_UNIT)
}

/// Charges for a copy of `value` that the interpreter may make, as for a loop's variable.
pub fn charge_copy(value: &dyn Val) -> Result<(), ExecutionError> {
    /// Each level of nesting can hold a copy. Up to this size, those of all levels together take a few MiB at most.
    const UNCOUNTED_COPY_BYTES: usize = 128 << 10;
    let bytes = copied_bytes(value);
    charge(bytes / SCANNED_BYTES_PER_UNIT)?;
    if bytes > UNCOUNTED_COPY_BYTES { count_memory(bytes / BYTES_PER_UNIT) } else { Ok(()) }
}

/// The length of a string or of bytes, also inside an optional. Other values have none.
pub fn text_bytes(value: &dyn Val) -> usize {
    const OPTIONAL_BYTES: usize = 48;
    if let Some(optional) = value.downcast_ref::<CelOptional>() {
        return OPTIONAL_BYTES + optional.inner().map_or(0, text_bytes);
    }
    let bytes = || value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len());
    value.downcast_ref::<CelString>().map(|text| text.inner().len()).or_else(bytes).unwrap_or(0)
}

/// The bytes that a clone of `value` copies. The observation's text is borrowed, and lists and maps are shared.
fn copied_bytes(value: &dyn Val) -> usize {
    if value.downcast_ref::<CelString>().is_some_and(|text| text.as_borrowed().is_some()) {
        return 0;
    }
    text_bytes(value)
}
