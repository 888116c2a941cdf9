//! What happens to log files.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;
use serde_json::json;

use super::{BLIND, HEALTHY, Scene, log_policy};
use support::logs::append;
use support::process::Process;
use support::{assert_contains, merged, policy, wait_eq, wait_until};

fn rename(scene: &Scene, to: &str) {
    fs::rename(scene.machine.path("/log"), scene.machine.path(to)).unwrap();
}

fn truncate(scene: &Scene) {
    File::create(scene.machine.path("/log")).unwrap();
}

/// The files that the agent has open, as their links in /proc read.
fn open_files(agent: &Process) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{}/fd", agent.id())).unwrap().flatten();
    links.filter_map(|link| Some(fs::read_link(link.path()).ok()?.display().to_string())).collect()
}

#[test]
fn rotation_loses_no_line_and_repeats_none() {
    let scene = Scene::new(json!({}));
    let agent = scene.healthy_agent();
    scene.write("fault just before\n");
    rename(&scene, "/log.1");
    scene.counts_next_as(2);
    append(&scene.machine, "/log.1", "fault from a writer that has not reopened\n");
    scene.shows(3, "fault from a writer that has not reopened");

    fs::rename(scene.machine.path("/log.1"), scene.machine.path("/log")).unwrap();
    scene.counts_next_as(4);

    truncate(&scene);
    scene.counts_next_as(5);
    // Emptied and grown past the old end before the agent looks.
    agent.signal(Signal::STOP);
    truncate(&scene);
    scene.write(format!("fault early\n{}", "fine\n".repeat(100)));
    agent.signal(Signal::CONT);
    scene.shows(6, "fault early");

    // A writer that does not append leaves a hole.
    let mut writer = File::options().write(true).open(scene.machine.path("/log")).unwrap();
    writer.write_all("fine\n".repeat(30_000).as_bytes()).unwrap();
    truncate(&scene);
    writer.write_all(b"fault after a hole\n").unwrap();
    scene.shows(7, "fault after a hole");
}

#[test]
fn rotation_while_no_agent_runs_loses_no_line() {
    let scene = Scene::new(json!({}));
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    agent.terminate();
    scene.write("fault unread\n");
    rename(&scene, "/older");
    scene.write("");
    let mut agent = scene.agent();
    scene.counts_next_as(3);

    agent.terminate();
    scene.write("fault unread\n");
    fs::copy(scene.machine.path("/log"), scene.machine.path("/log.1")).unwrap();
    truncate(&scene);
    let _agent = scene.agent();
    scene.counts_next_as(5);
}

#[test]
fn a_file_is_waited_for_and_then_read_from_its_start() {
    let scene = Scene::new(json!({"path": "/var/log/app/log"}));
    let _agent = scene.agent();
    assert_contains(scene.reaches(BLIND)["message"].as_str().unwrap(), "/var/log/app/log does not exist");
    append(&scene.machine, "/var/log/app/log", "fault first\n");
    scene.shows(1, "fault first");
}

#[test]
fn odd_lines_count_once_and_spoil_no_other() {
    let scene = Scene::new(json!({}));
    scene.write("fault from before the probe\n");
    let _agent = scene.healthy_agent();
    scene.write("fault whole\nfault in tw");
    scene.shows(1, "fault whole");
    scene.write("o parts\n");
    scene.shows(2, "fault in two parts");
    scene.write(b"\xff\xfe fault \x1b[0m\xc3\r\n");
    scene.shows(3, "\u{fffd}\u{fffd} fault \u{fffd}[0m\u{fffd}");
    scene.write("fault ".repeat(10_000_000 / 6) + "\n");
    scene.counts_next_as(5);
}

#[test]
fn a_flood_keeps_memory_flat_and_events_few() {
    let scene = Scene::new(json!({}));
    let noted =
        json!({"name": "noted", "log": {"source": "File", "path": "/log", "pattern": "fault"}, "reason": "Noted"});
    scene.cluster.apply(&policy("events", json!({"probes": [noted]})));
    let agent = scene.healthy_agent();
    wait_until(|| agent.metric("probe_runs_total{policy=\"events\"") > 0.0);
    let kibibytes = || {
        let status = fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    scene.counts_next_as(1);
    let (before, started) = (kibibytes(), Instant::now());
    scene.write(format!("fault {}\n", "x".repeat(200)).repeat(100_000));
    // A flood is read at a low priority. On a busy machine that takes longer than one wait may, so wait for progress.
    let matches = |policy: &str| agent.metric(&format!("log_matches_total{{policy=\"{policy}\""));
    for count in (0..=100_000).step_by(2000) {
        wait_until(|| matches("p").min(matches("events")) >= f64::from(count));
    }
    scene.counts_next_as(100_002);
    wait_eq(|| matches("events"), 100_002.0);
    assert!(kibibytes() < before + 4096, "20 MB of lines took {before} KiB to {}", kibibytes());

    let noted = || {
        scene
            .cluster
            .events("n")
            .into_iter()
            .filter(|event| event.starts_with("Warning Noted: probe noted of policy events: fault"))
            .count()
    };
    wait_until(|| noted() >= 25);
    scene.cluster.wait_for_heartbeats("n", "C", 1);
    // After its first 25, a reason gets one Event a minute.
    let (events, minutes) = (scene.cluster.events("n"), started.elapsed().as_secs() / 60);
    assert!((events.len() as u64) < 32 + minutes, "{events:?}");
}

#[test]
fn a_late_probe_reads_its_own_past_and_then_shares_the_reader() {
    let scene = Scene::new(json!({}));
    let agent = scene.healthy_agent();
    scene.counts_next_as(1);
    let history = scene.cluster.record();
    scene.write(format!("{}fault last\n", "fine\n".repeat(1_000_000)));
    scene.cluster.apply(&log_policy("late", "Late", json!({"lookbackSeconds": 3600})));
    scene.shows_in("Late", 2, "fault last");
    assert!(!history.states(&scene.cluster, "n", "Late").contains(&HEALTHY.to_owned()));

    let opened = || open_files(&agent).iter().filter(|path| path.ends_with("/log")).count();
    wait_eq(opened, 1);
    scene.write("fault for both\n");
    scene.shows(3, "fault for both");
    scene.shows_in("Late", 3, "fault for both");
    scene.cluster.delete_policy("p");
    scene.cluster.delete_policy("late");
    wait_eq(opened, 0);
    wait_until(|| !open_files(&agent).iter().any(|path| path.contains("inotify")));
}

#[test]
fn a_window_runs_on_whatever_the_wall_clock_says() {
    let window = |seconds| json!({"windowSeconds": seconds, "minMatches": 2});
    let scene = Scene::new(window(600));
    let _agent = scene.healthy_agent();
    // As a writer leaves it whose clock is put ten hours forward, and then as far back.
    let jump = Duration::from_secs(36_000);
    for time in [SystemTime::now() + jump, SystemTime::now() - jump] {
        scene.write(format!("{} fault\n", chrono::DateTime::<chrono::Utc>::from(time).to_rfc3339()));
        File::open(scene.machine.path("/log")).unwrap().set_modified(time).unwrap();
    }
    scene.counts_next_as(3);
    scene.cluster.apply(&log_policy("p", "C", window(1)));
    scene.reaches(HEALTHY);

    // Only the window's end can bring this write: there is no heartbeat to wait for.
    let history = scene.cluster.record();
    scene.edit(&merged(log_policy("p", "C", window(3)), json!({"spec": {"heartbeatSeconds": 1800}})));
    scene.write("fault\nfault\n");
    wait_until(|| history.states(&scene.cluster, "n", "C").ends_with(&[super::FAILED.into(), HEALTHY.into()]));
}

#[test]
fn files_that_were_rotated_unseen_are_all_read_and_their_lines_keep_their_age() {
    let scene = Scene::new(json!({}));
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    agent.terminate();
    scene.machine.write("proc/sys/kernel/random/boot_id", "another-boot");
    scene.machine.write("proc/uptime", "600.00 9.00");
    rename(&scene, "/log.2");
    let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(60);
    File::open(scene.machine.path("/log.2")).unwrap().set_modified(earlier).unwrap();
    scene.machine.write("/log.1", "fault in the middle\n");
    scene.machine.write("/log.other", "fault in another log\n");
    scene.write(format!("2020-01-01T00:00:00Z fault of long ago\n{} fault of late\n", chrono::Utc::now().to_rfc3339()));
    let _agent = scene.agent();
    support::wait_until(|| scene.cluster.condition("n", "C")["message"].to_string().contains("of late"));
    scene.counts_next_as(3);
}
