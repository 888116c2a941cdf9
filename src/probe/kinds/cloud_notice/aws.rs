//! Notices from EC2's instance metadata service, version 2.

use chrono::{DateTime, Utc};
use http::Method;
use serde::Deserialize;

use super::service::{MetadataAnswer, MetadataService, Notices, notice};
use crate::api::probe::cloud_notice::{CloudNotice, CloudNoticeProbe, NoticeKind};
use crate::probe::error::ProbeError;
use crate::time::Timestamp;

type Reader = fn(&str, Timestamp) -> Option<Vec<CloudNotice>>;

/// Each path, the kinds that it can give, and its reader. The most urgent comes first.
pub const SOURCES: [(&str, &[NoticeKind], Reader); 3] = [
    ("/latest/meta-data/spot/instance-action", &[NoticeKind::Termination], spot_interruption),
    ("/latest/meta-data/autoscaling/target-lifecycle-state", &[NoticeKind::Termination], scale_in),
    (
        "/latest/meta-data/events/maintenance/scheduled",
        &[NoticeKind::Termination, NoticeKind::Maintenance],
        scheduled_events,
    ),
];

/// Adds what each path says to `answers` as it comes, so that one which hangs hides no earlier notice.
pub async fn ask(
    service: &MetadataService,
    settings: &CloudNoticeProbe,
    token: &mut Option<String>,
    answers: &mut Vec<Notices>,
) -> Result<(), ProbeError> {
    for (path, _, read) in SOURCES.iter().filter(|(_, kinds, _)| kinds.iter().any(|kind| settings.wants(*kind))) {
        let mut answer = get(service, path, token).await?;
        // The token has expired, or the service has forgotten it.
        if answer.status == 401 {
            *token = None;
            answer = get(service, path, token).await?;
        }
        answers.push(answer.read_if_found(|body| read(body, Utc::now())));
    }
    Ok(())
}

async fn get(service: &MetadataService, path: &str, token: &mut Option<String>) -> Result<MetadataAnswer, ProbeError> {
    let token = if let Some(token) = token {
        token
    } else {
        let lifetime = ("X-aws-ec2-metadata-token-ttl-seconds", "21600");
        let is_token = |body: &str| !body.is_empty() && body.bytes().all(|byte| byte.is_ascii_graphic());
        let answer = service.ask(Method::PUT, "/latest/api/token", lifetime).await?;
        token.insert(answer.read(|body| is_token(body).then(|| body.to_owned()))?)
    };
    service.ask(Method::GET, path, ("X-aws-ec2-metadata-token", token)).await
}

#[derive(Deserialize)]
struct InstanceAction {
    action: String,
    #[serde(default)]
    time: String,
}

/// The machine's Pods end whether the action is to terminate, to stop or to hibernate.
fn spot_interruption(body: &str, now: Timestamp) -> Option<Vec<CloudNotice>> {
    let InstanceAction { action, time } = serde_json::from_str(body).ok()?;
    Some(vec![notice(NoticeKind::Termination, &action, DateTime::parse_from_rfc3339(&time).ok(), now)])
}

/// The state that the machine's Auto Scaling group is taking it to.
fn scale_in(body: &str, now: Timestamp) -> Option<Vec<CloudNotice>> {
    let is_state = !body.is_empty() && body.chars().all(|letter| letter.is_ascii_alphabetic() || letter == ':');
    // A group that reuses its machines stops them, and puts them back into its warm pool.
    let ends_pods = matches!(body, "Terminated" | "Warmed:Stopped" | "Warmed:Hibernated" | "Warmed:Terminated");
    is_state.then(|| ends_pods.then(|| notice(NoticeKind::Termination, body, None, now)).into_iter().collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Ec2Event {
    code: String,
    #[serde(default)]
    state: String,
    #[serde(default)]
    not_before: String,
}

fn scheduled_events(body: &str, now: Timestamp) -> Option<Vec<CloudNotice>> {
    let events = serde_json::from_str::<Vec<Ec2Event>>(body).ok()?.into_iter();
    let pending = events.filter(|event| !matches!(event.state.as_str(), "completed" | "canceled" | "cancelled"));
    let read = |event: Ec2Event| {
        // After these two the machine does not come back by itself.
        let ends = matches!(event.code.as_str(), "instance-stop" | "instance-retirement");
        let kind = if ends { NoticeKind::Termination } else { NoticeKind::Maintenance };
        // Such an event is often weeks ahead, so one whose date cannot be read must not count as due.
        Some(notice(kind, &event.code, Some(DateTime::parse_from_rfc2822(&event.not_before).ok()?), now))
    };
    pending.map(read).collect()
}
