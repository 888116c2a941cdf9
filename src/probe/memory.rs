//! Bounds the memory that the runs of all probes on a node hold while they read or wait to be evaluated.
//!
//! A policy may hold twice as much as is then left free. So one that asks too much is refused while there is still
//! room for those that ask less.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::oneshot;

use super::error::ProbeError;

const NODE_BYTES: usize = 12 << 20;
/// What a policy may hold while no other holds anything.
const POLICY_BYTES: usize = NODE_BYTES / 3 * 2;
/// A run that needs no more than this is not counted, and so is never refused.
pub const UNCOUNTED_BYTES: usize = 16 << 10;

/// The memory for the runs on one node.
#[derive(Clone, Default)]
pub struct MemoryPool(Arc<Mutex<Allocations>>);

#[derive(Default)]
struct Allocations {
    granted: Vec<Allocation>,
    /// The oldest first.
    waiting: Vec<(Allocation, oneshot::Sender<()>)>,
}

#[derive(Clone, Copy)]
struct Allocation {
    policy: usize,
    run: usize,
    bytes: usize,
}

impl Allocations {
    /// Raises a run's holding to `wanted`, if there is room.
    fn grant(&mut self, wanted: Allocation) -> bool {
        if self.granted.iter().any(|held| held.run == wanted.run && held.bytes >= wanted.bytes) {
            return true;
        }
        let others = || self.granted.iter().filter(|held| held.run != wanted.run).chain([&wanted]);
        let of_node: usize = others().map(|held| held.bytes).sum();
        let of_policy: usize = others().filter(|held| held.policy == wanted.policy).map(|held| held.bytes).sum();
        let fits = of_policy <= 2 * NODE_BYTES.saturating_sub(of_node);
        if fits {
            self.granted.retain(|held| held.run != wanted.run);
            self.granted.push(wanted);
        }
        fits
    }

    fn release(&mut self, run: usize) {
        self.granted.retain(|held| held.run != run);
        for (wanted, waiter) in std::mem::take(&mut self.waiting) {
            if waiter.is_closed() {
                continue;
            }
            if self.grant(wanted) {
                _ = waiter.send(());
            } else {
                self.waiting.push((wanted, waiter));
            }
        }
    }
}

/// One policy's access to the pool.
pub struct PolicyMemory {
    pool: MemoryPool,
    /// Only one run of a policy waits in the pool, so that policies take turns however many probes they have.
    turn: tokio::sync::Mutex<()>,
}

impl PolicyMemory {
    pub fn new(pool: MemoryPool) -> Arc<Self> {
        Arc::new(Self { pool, turn: tokio::sync::Mutex::default() })
    }
}

/// What one run holds. Dropping it gives that back.
pub struct MemoryClaim {
    policy: Arc<PolicyMemory>,
    read_bytes: AtomicUsize,
    /// What its buffers could not grow to, or 0.
    refused_bytes: AtomicUsize,
}

impl MemoryClaim {
    pub fn new(policy: Arc<PolicyMemory>) -> Arc<Self> {
        Arc::new(Self { policy, read_bytes: AtomicUsize::new(0), refused_bytes: AtomicUsize::new(0) })
    }

    /// Raises the claim to `bytes`, if there is room now.
    pub fn try_hold(&self, bytes: usize) -> bool {
        bytes <= UNCOUNTED_BYTES || self.allocations().grant(self.allocation(bytes))
    }

    /// Waits until the claim can be raised to `bytes`.
    pub async fn hold(&self, bytes: usize) {
        let _turn = self.policy.turn.lock().await;
        let (waiter, granted) = oneshot::channel();
        {
            let mut allocations = self.allocations();
            if allocations.grant(self.allocation(bytes)) {
                return;
            }
            allocations.waiting.push((self.allocation(bytes), waiter));
        }
        _ = granted.await;
    }

    /// The size of the buffers that the run has read into.
    pub fn read_bytes(&self) -> usize {
        self.read_bytes.load(Relaxed)
    }

    /// The size that its buffers could not grow to, if there was no room for them.
    pub fn refused_bytes(&self) -> Option<usize> {
        Some(self.refused_bytes.load(Relaxed)).filter(|bytes| *bytes > 0)
    }

    /// The addresses serve as IDs: both stay in use until the holding is released.
    fn allocation(&self, bytes: usize) -> Allocation {
        let (policy, run) = (Arc::as_ptr(&self.policy).addr(), std::ptr::from_ref(self).addr());
        Allocation { policy, run, bytes: bytes.min(POLICY_BYTES) }
    }

    fn allocations(&self) -> MutexGuard<'_, Allocations> {
        self.policy.pool.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for MemoryClaim {
    fn drop(&mut self) {
        self.allocations().release(self.allocation(0).run);
    }
}

/// Grows a run's buffers within its claim. The default has no bound, for a repair's step.
///
/// It does not keep the claim alive, since a thread that is stuck in the kernel may have it for ever.
#[derive(Clone, Default)]
pub struct RunMemory(Weak<MemoryClaim>);

impl RunMemory {
    pub fn within(claim: &Arc<MemoryClaim>) -> Self {
        Self(Arc::downgrade(claim))
    }

    /// Appends `bytes` to `buffer`, unless there is no room for that.
    pub fn append(&self, buffer: &mut Vec<u8>, bytes: &[u8]) -> Result<(), ProbeError> {
        let length = buffer.len() + bytes.len();
        if length > buffer.capacity() {
            let capacity = length.next_power_of_two();
            self.add(capacity - buffer.capacity())?;
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Counts `bytes` more as held by the run, unless there is no room for that.
    pub fn add(&self, bytes: usize) -> Result<(), ProbeError> {
        let Some(claim) = self.0.upgrade() else { return Ok(()) };
        let total = claim.read_bytes.fetch_add(bytes, Relaxed) + bytes;
        // The pool would grant a larger claim its most, as it must for one observation that waits to be evaluated.
        if total <= POLICY_BYTES && claim.try_hold(total) {
            return Ok(());
        }
        claim.read_bytes.fetch_sub(bytes, Relaxed);
        claim.refused_bytes.store(total, Relaxed);
        Err(ProbeError::CannotObserve(format!(
            "the policy's probes read more at once than its share of the agent's {} MiB for that: read less, or raise \
             periodSeconds",
            NODE_BYTES >> 20
        )))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Takes claims of `bytes` for a new policy until one is refused.
    fn take_all(pool: &MemoryPool, bytes: usize) -> Vec<Arc<MemoryClaim>> {
        let policy = PolicyMemory::new(pool.clone());
        std::iter::repeat_with(|| MemoryClaim::new(Arc::clone(&policy)))
            .take_while(|claim| claim.try_hold(bytes))
            .collect()
    }

    #[test]
    fn policies_that_take_all_they_can_stay_within_the_total_and_leave_room_for_a_smaller_one() {
        let pool = MemoryPool::default();
        let greedy = [(); 6].map(|()| take_all(&pool, MIB));
        assert_eq!(greedy.each_ref().map(Vec::len), [8, 2, 1, 0, 0, 0]);
        assert_eq!(take_all(&pool, MIB / 4).len(), 2);
        drop(greedy);
        assert_eq!(take_all(&pool, MIB).len(), 8);
    }

    #[test]
    fn policies_take_turns_however_many_of_their_runs_wait() {
        let pool = MemoryPool::default();
        let [many, few] = [(); 2].map(|()| PolicyMemory::new(pool.clone()));
        let [first, second, third, other] = [&many, &many, &many, &few].map(|of| MemoryClaim::new(Arc::clone(of)));
        assert!(first.try_hold(7 * MIB));
        let mut second_wait = Box::pin(second.hold(7 * MIB));
        let [mut third_wait, mut other_wait] = [&third, &other].map(|claim| Box::pin(claim.hold(7 * MIB)));
        assert!((&mut second_wait).now_or_never().is_none() && (&mut third_wait).now_or_never().is_none());
        assert!((&mut other_wait).now_or_never().is_none());
        drop(first);
        assert!(second_wait.now_or_never().is_some() && (&mut third_wait).now_or_never().is_none());
        drop(second);
        assert!(third_wait.now_or_never().is_none() && other_wait.now_or_never().is_some());
    }

    #[test]
    fn a_full_pool_refuses_a_large_buffer_and_never_a_small_one() {
        let policy = PolicyMemory::new(MemoryPool::default());
        let [full, claim] = [(); 2].map(|()| MemoryClaim::new(Arc::clone(&policy)));
        assert!(full.try_hold(usize::MAX));
        let (memory, mut buffer) = (RunMemory::within(&claim), Vec::new());
        assert_eq!(memory.append(&mut buffer, &[0; UNCOUNTED_BYTES]), Ok(()));
        assert!(matches!(memory.append(&mut buffer, &[0]), Err(ProbeError::CannotObserve(_))));
        assert_eq!((buffer.len(), claim.refused_bytes()), (UNCOUNTED_BYTES, Some(2 * UNCOUNTED_BYTES)));
    }
}
