//! Imports node-problem-detector. `docs/migrating.md` lists what differs.
//!
//! [`installation`] tells which monitors run on which nodes, and `pod` what they see of the node. [`convert()`] turns
//! one monitor into a draft, and [`reconcile()`] makes the drafts fit together.
//!
//! Each monitor becomes one policy named `npd-FILE`, or several if it has more rules than a policy may have probes.
//!
//! | node-problem-detector | nodepulse |
//! |---|---|
//! | the DaemonSet's `nodeSelector` and required node affinity | `nodeSelector`. If the affinity has alternatives, each gets a policy, and no node matches two. `Gt` and `Lt` become `Exists`, and a node's name becomes its label `kubernetes.io/hostname`. |
//! | a log or a program under a `hostPath` mount | its path on the node |
//! | a condition | the same type, healthy reason and healthy message, with `trueWhen: Failing` |
//! | a permanent rule | a probe of that condition, with the rule's reason |
//! | a temporary rule | a probe that no condition names, which raises Events |
//! | `kmsg`, `journald`, `filelog` | a `log` probe on `Kernel`, `Journal` or `File`; the first two with `wholeRecord`, so that a rule sees each message as it did |
//! | `pattern` | the same, ending in `$`. Most rules do not start with `^`, so `validate` warns that a Pod's text can match them, as it could before. |
//! | `bufferSize`, `lookback`, `skipList`, `message` | `bufferLines`, `lookbackSeconds`, `excludePattern`, `messagePattern` |
//! | `patternGeneratedMessageSuffix` | `messageExpression` |
//! | a custom plugin | `exec` with the same interval and timeout and a threshold of 1. Exit code 1 is True; a higher one or a timeout is Unknown. |
//! | `log-counter`, under any name | a `log` probe on the journal, with `minMatches` and `windowSeconds` |
//! | `health-checker`, under any name | `httpGet` for the kubelet, kube-proxy and Docker; `grpc` for the container runtime; a `log` probe for each `--log-pattern` |
//! | a system-stats monitor | nothing: it declares no conditions |

mod convert;
mod duration;
mod fields;
pub mod installation;
mod log;
mod pattern;
mod plugin;
mod plugin_call;
mod pod;
mod programs;
mod reconcile;
mod reliance;

pub use convert::convert;
pub use fields::ConfigError;
pub use plugin::{MonitorContext, NOT_FOUND};
pub use pod::{ConfigMapFiles, DetectorPod, PodFile};
pub use reconcile::reconcile;
