//! The Helm release under test.

use std::env;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, Once, PoisonError};

use serde_json::{Value, json};

use crate::cluster::{list, run, scratch, until};
use support::check::{self, Finished};
use support::metadata::{ENDPOINT_VARIABLE, closed_endpoint};

pub const NAMESPACE: &str = "nodepulse-system";
pub const REPOSITORY: &str = "test.invalid/nodepulse";

/// The values now installed, which spares the next scenario an upgrade that changes nothing.
static INSTALLED: Mutex<Option<Value>> = Mutex::new(None);
static IS_FIRST: AtomicBool = AtomicBool::new(true);
static UNFINISHED: AtomicBool = AtomicBool::new(false);

pub struct Release {
    pub helm: &'static str,
    pub chart: String,
}

impl Release {
    /// Makes sure that the chart is installed with these values and no others.
    pub fn install(values: &Value) -> Self {
        let release = Self::default();
        release.ensure(values);
        release
    }

    /// Makes sure that the chart is installed, with whichever values.
    pub fn any() -> Self {
        let installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self::install(&installed.unwrap_or(json!({})))
    }

    /// Upgrades, unless these values are installed already. Only the first install runs its Job, which takes seconds.
    pub fn ensure(&self, values: &Value) {
        if replace_installed(None).as_ref() != Some(values) {
            self.upgrade_with(values, if IS_FIRST.swap(false, SeqCst) { &[] } else { &["--no-hooks"] });
        }
        replace_installed(Some(values.clone()));
    }

    /// Returns when only the new Pods are left, and they are ready.
    pub fn upgrade(&self, values: &Value) {
        self.upgrade_with(values, &[]);
    }

    fn upgrade_with(&self, values: &Value, more_flags: &[&str]) {
        load_image();
        assert!(!UNFINISHED.swap(true, SeqCst), "an earlier install failed, and this one would take minutes to");
        replace_installed(None);
        let image = format!("--set=image.repository={REPOSITORY},image.pullPolicy=Never");
        let no_cloud = json!([{"name": ENDPOINT_VARIABLE, "value": closed_endpoint()}]);
        let no_cloud = format!("--set-json=agent.extraEnv={no_cloud}");
        let flags = ["--install", "--create-namespace", "--reset-values", "--values=-", &image, &no_cloud, &self.chart];
        self.helm("upgrade", &[&flags, more_flags].concat(), values).succeeded();
        // Helm does not wait for as many of a DaemonSet's Pods as may be unavailable, which here is the only one.
        await_rollout("daemonset/nodepulse-agent");
        UNFINISHED.store(false, SeqCst);
        replace_installed(Some(values.clone()));
    }

    pub fn uninstall(&self) {
        replace_installed(None);
        self.helm("uninstall", &["--ignore-not-found"], &json!(null)).succeeded();
    }

    /// Upgrades with these values on top of the installed ones, which must fail. Returns all that Helm printed.
    pub fn fail_to_upgrade(&self, values: &Value) -> String {
        // Without the Job, which takes seconds.
        let flags = ["--reuse-values", "--values=-", "--set=updateCRD.enabled=false", &self.chart];
        let finished = self.helm("upgrade", &flags, values);
        assert_ne!(finished.code, 0, "{finished:#?}");
        finished.stdout + &finished.stderr
    }

    /// Uninstalls while the image is missing, so that the cleanup's Job cannot start.
    pub fn fail_to_uninstall(&self) {
        replace_installed(None);
        let (image, kept) = (image(), format!("{REPOSITORY}:kept"));
        run("ctr", &["images", "tag", "--force", &image, &kept]);
        run("ctr", &["images", "remove", &image]);
        self.helm("uninstall", &["--timeout=3s"], &Value::Null).failed(1);
        // The Pod would start once the image is back.
        for job in list(&["jobs", "--namespace", NAMESPACE]) {
            run(
                "kubectl",
                &["patch", "job", name(&job), "--namespace", NAMESPACE, r#"--patch={"spec": {"suspend": true}}"#],
            );
        }
        until(|| pods("cleanup"), Vec::is_empty);
        run("ctr", &["images", "tag", "--force", &kept, &image]);
    }

    fn helm(&self, verb: &str, flags: &[&str], input: &Value) -> Finished {
        let common = [verb, "nodepulse", "--namespace", NAMESPACE, "--wait", "--timeout=3m"];
        let input = if input.is_null() { String::new() } else { input.to_string() };
        check::run(Command::new(self.helm).args(common).args(flags), input)
    }
}

impl Default for Release {
    fn default() -> Self {
        Self { helm: "helm4", chart: "charts/nodepulse".into() }
    }
}

/// Returns when the workload's new Pods are ready, and no Pod in the namespace is still ending.
pub fn await_rollout(workload: &str) {
    run("kubectl", &["rollout", "status", "--namespace", NAMESPACE, "--timeout=3m", workload]);
    until(
        || list(&["pods", "--namespace", NAMESPACE]),
        |pods| pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()),
    );
}

pub fn image() -> String {
    format!("{REPOSITORY}:{}", env!("CARGO_PKG_VERSION"))
}

pub fn pods(component: &str) -> Vec<Value> {
    list(&["pods", "--namespace", NAMESPACE, &format!("--selector=app.kubernetes.io/component={component}")])
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn replace_installed(values: Option<Value>) -> Option<Value> {
    std::mem::replace(&mut INSTALLED.lock().unwrap_or_else(PoisonError::into_inner), values)
}

/// Packs the binary that Cargo built for the tests, or `NODEPULSE` if set, since a release build takes minutes.
pub fn load_image() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        let binary = env::var("NODEPULSE").unwrap_or_else(|_| env!("CARGO_BIN_EXE_nodepulse").into());
        let (tag, archive) = (image(), scratch("nodepulse.tar"));
        run("scripts/image", &["--binary", &binary, "--tag", &tag, "--output", &archive]);
        run("ctr", &["images", "import", &archive]);
    });
}
