//! Backs off from failed writes to one node, for each policy by itself, so that one policy's bad edit blocks no other's.
//!
//! A write normally carries the changes of all policies. When it fails, the cause may be any of them. So each is then
//! written alone, and only one that fails alone has to wait.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::{Backoff, CallError, wait_after_refusals};
use crate::text::Text;

/// A broken admission webhook fails or hangs every try. Fewer errors than this may be a passing fault of the server.
const SERVER_ERRORS_TO_REPORT: u32 = 3;

#[derive(Default)]
pub struct Retries(BTreeMap<String, PolicyRetry>);

#[derive(Default)]
pub struct PolicyRetry {
    /// The monotonic time of the next try.
    pub at: Duration,
    /// Whether it has failed alone, and not only together with others.
    pub has_failed: bool,
    /// The server's words, if it refused the last try or keeps failing it.
    pub refusal: Option<Text>,
    refusals: u32,
    server_errors: u32,
    backoff: Backoff,
}

impl Retries {
    /// `Some` for a policy whose changes must be written alone.
    pub fn get(&self, policy: &str) -> Option<&PolicyRetry> {
        self.0.get(policy)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that a write with the changes of `policies` has failed.
    pub fn failed(&mut self, policies: &[String], error: &CallError, now: Duration) {
        for policy in policies {
            let retry = self.0.entry(policy.clone()).or_default();
            if policies.len() > 1 {
                continue;
            }
            retry.has_failed = true;
            if error.is_refusal() {
                retry.refusals += 1;
                (retry.at, retry.refusal) = (now + wait_after_refusals(retry.refusals), Some(error.to_string().into()));
            } else {
                retry.at = now + retry.backoff.next_wait();
                retry.server_errors += u32::from(!matches!(error, CallError::Unreachable(_) | CallError::Stalled(_)));
                if retry.server_errors >= SERVER_ERRORS_TO_REPORT {
                    retry.refusal = Some(error.to_string().into());
                }
            }
        }
    }

    /// Forgets the failures of the policies for which `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|policy, _| keep(policy));
    }

    /// When the next policy may try again.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        self.0.values().map(|retry| retry.at).filter(|at| *at > now).min()
    }
}
