//! A container whose PID 1 is a real systemd, with D-Bus and logind, so that a test can have it rebooted.
//!
//! It boots this machine's `/usr`, read-only, but only the units that are written here. A reboot in a PID namespace
//! ends that namespace and nothing else. The container has no right to load modules, set the clock or change sysctls.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use super::prerequisites::{can_unshare, has_file, has_program, is_root};
use super::process::{Machine, Process};
use super::systemd::TestCgroup;
use super::{binary, wait_for, wait_until};

/// Sets of capabilities, as `setpriv` takes them. The second is all that a reboot by a command needs.
pub const NO_CAPABILITIES: &str = "-all";
pub const PRIVILEGED: &str = "-all,+sys_boot,+sys_chroot";

/// Runs as PID 1 of new namespaces, with the container's root and nodepulse's binary as its arguments.
const INIT: &str = r#"
test $$ = 1
mount --bind "$1" "$1"
cd "$1"
mkdir -p usr proc sys dev run tmp var host old
for link in bin sbin lib lib64; do ln -sfn "usr/$link" "$link"; done
ln -sfn /run var/run
touch nodepulse
mount --bind -o ro /usr usr
mount --bind -o ro "$2" nodepulse
mount -t tmpfs -o mode=755 none run
mount -t tmpfs -o mode=755 none dev
for device in null zero random urandom; do touch "dev/$device"; mount --bind "/dev/$device" "dev/$device"; done
mount -t proc none proc
mount --bind -o ro proc/sys proc/sys
cat /proc/sys/kernel/random/uuid >run/boot_id
mount --bind run/boot_id proc/sys/kernel/random/boot_id
mount -t sysfs -o ro none sys
mount -t cgroup2 none sys/fs/cgroup
pivot_root . old
umount --lazy /old
mount --rbind / /host
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-mknod /lib/systemd/systemd --unit=default.target
"#;

const UNITS: [(&str, &str); 8] = [
    ("dbus.socket", "[Socket]\nListenStream=/run/dbus/system_bus_socket"),
    (
        "dbus.service",
        "Requires=dbus.socket\nAfter=dbus.socket\n[Service]\nType=notify\n\
         ExecStart=dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation",
    ),
    (
        "systemd-logind.service",
        "After=dbus.service\n[Service]\nType=notify\nRuntimeDirectory=systemd/shutdown\n\
         ExecStart=/lib/systemd/systemd-logind",
    ),
    ("booted.service", "After=systemd-logind.service\n[Service]\nType=oneshot\nExecStart=cp /run/boot_id /booted"),
    ("shutdown.target", ""),
    ("reboot.target", "Requires=systemd-reboot.service\nAfter=systemd-reboot.service"),
    ("systemd-reboot.service", "Requires=shutdown.target\nAfter=shutdown.target\nSuccessAction=reboot-force"),
    ("default.target", "Wants=dbus.service systemd-logind.service booted.service"),
];

pub struct Container {
    /// The `unshare` whose child is the container's PID 1.
    process: Option<Process>,
    cgroup: TestCgroup,
    /// Its root is the container's, without what is mounted there.
    pub machine: Machine,
}

impl Container {
    /// Each of `services` is a name and the rest of its unit, and starts at every boot. `None` if the test is skipped.
    pub fn new(services: &[(&str, &str)]) -> Option<Self> {
        let is_installed = || {
            has_file("/usr/lib/systemd/systemd-logind")
                && has_file("/usr/share/dbus-1/system.conf")
                && ["dbus-daemon", "nsenter", "setpriv"].into_iter().all(has_program)
        };
        if !(is_root() && is_installed() && can_unshare()) {
            return None;
        }
        let (cgroup, machine) = (TestCgroup::new()?, Machine::new());
        let unit = |name: &str, text: &str| {
            machine.write(&format!("units/{name}"), format!("[Unit]\nDefaultDependencies=no\n{text}\n"));
        };
        for (name, text) in UNITS {
            unit(name, text);
        }
        for (name, text) in services {
            unit(&format!("{name}.service"), text);
            machine.write(&format!("units/default.target.d/{name}.conf"), format!("[Unit]\nWants={name}.service\n"));
        }
        machine.write("etc/passwd", "root:x:0:0::/:/bin/sh\nmessagebus:x:100:100::/:/bin/false\n");
        machine.write("etc/group", "root:x:0:\nmessagebus:x:100:\n");
        machine.write("etc/machine-id", format!("{:032x}\n", fastrand::u128(..)));
        // A client does not start without a trusted certificate, although the test's kubeconfig checks none.
        machine.write("trusted.pem", rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
        Some(Self { process: None, cgroup, machine })
    }

    /// Returns the new boot ID, once logind runs.
    pub fn boot(&mut self) -> String {
        let _ = fs::remove_file(self.machine.path("booted"));
        let mut command = self.cgroup.command("setpriv");
        // systemd ignores the signal that ends a test run which is interrupted.
        command.args(["--pdeathsig", "KILL", "unshare"]);
        command.args(["--cgroup", "--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child"]);
        command.args(["sh", "-ec", INIT, "sh"]).arg(self.machine.root()).arg(binary());
        command.env("container", "nodepulse-test").env("SYSTEMD_UNIT_PATH", "/units");
        command.env("SYSTEMD_GENERATOR_PATH", "/none").env("SYSTEMD_ENVIRONMENT_GENERATOR_PATH", "/none");
        self.process = Some(Process::start(&mut command));
        let boot_id = || fs::read_to_string(self.machine.path("booted")).unwrap_or_default();
        wait_for(boot_id, |id| id.ends_with('\n')).trim().to_owned()
    }

    /// `program` in the container, as user 0 with no capabilities.
    pub fn command(&self, program: &str) -> Command {
        self.command_with(program, NO_CAPABILITIES)
    }

    /// It stays in the test's network, to reach the API server.
    fn command_with(&self, program: &str, capabilities: &str) -> Command {
        let parent = self.process.as_ref().unwrap().id();
        let init = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
        let mut command = Command::new("nsenter");
        command.args(["--target", init.trim(), "--mount", "--pid", "--root", "--wd"]);
        command.args(["setpriv", "--bounding-set", capabilities, "--inh-caps=-all", "--no-new-privs", program]);
        command
    }

    /// An agent that may do the steps in `allowed`. It ends with the container.
    pub fn agent(&self, kubeconfig: &Path, node: &str, allowed: &str, capabilities: &str) -> Process {
        fs::copy(kubeconfig, self.machine.path("kubeconfig")).unwrap();
        let mut command = self.command_with("setsid", capabilities);
        // PID 1 must become its parent. A shutdown stops all processes for a moment, on which nsenter stops for good, and
        // the container cannot end while it has a process that nobody reaps.
        command.args(["--fork", "/nodepulse"]);
        command.args(["agent", "--node-name", node, "--host-root", "/host", "--allow-exec", "--allow-repair", allowed]);
        Process::start(command.env("KUBECONFIG", "/kubeconfig").env("SSL_CERT_FILE", "/trusted.pem"))
    }

    /// Waits until the container is down, and asserts that it asked the kernel for a reboot.
    #[track_caller]
    pub fn wait_for_reboot(&mut self) {
        // The kernel tells a reboot from a halt by the signal with which it ends PID 1, and `unshare` passes that on.
        assert_eq!(self.process.as_mut().unwrap().wait().signal(), Some(libc::SIGHUP));
        wait_until(|| self.cgroup.remove_children().is_ok());
    }
}
