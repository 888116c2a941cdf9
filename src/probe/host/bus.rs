//! Connects to the node's system bus, below the host root, and names systemd's units.

use std::collections::HashMap;

use zbus::Connection;
use zbus::zvariant::{OwnedObjectPath, OwnedValue};

use crate::probe::error::{NEEDS_PRIVILEGE, ProbeError};
use crate::probe::net::endpoint::connect_unix;
use crate::probe::run::RunContext;

const BUS: &str = "/run/dbus/system_bus_socket";
const SYSTEMD: Option<&str> = Some("org.freedesktop.systemd1");
const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "target", "device", "mount", "automount", "swap", "timer", "path", "slice", "scope"];

pub struct Properties(pub HashMap<String, OwnedValue>);

impl Properties {
    pub fn get<'a, T: TryFrom<&'a OwnedValue> + Default>(&'a self, name: &str) -> T {
        self.0.get(name).and_then(|value| value.try_into().ok()).unwrap_or_default()
    }
}

pub async fn connect(run: &RunContext) -> Result<Connection, ProbeError> {
    let stream = connect_unix(run, BUS).await.map_err(|error| match error {
        ProbeError::Unreachable(cause) | ProbeError::BadResponse(cause) => ProbeError::CannotObserve(format!(
            "there is no system bus ({cause}): start D-Bus on the node, or narrow the nodeSelector"
        )),
        denied @ ProbeError::CannotObserve(_) => denied,
    })?;
    // A bus that does not admit a client just hangs up.
    zbus::connection::Builder::socket(stream).build().await.map_err(|error| refused(&error))
}

/// Calls a method of systemd's manager.
pub async fn call_manager<B>(bus: &Connection, method: &str, arguments: &B) -> zbus::Result<zbus::Message>
where
    B: serde::Serialize + zbus::zvariant::DynamicType,
{
    bus.call_method(SYSTEMD, "/org/freedesktop/systemd1", Some("org.freedesktop.systemd1.Manager"), method, arguments)
        .await
}

pub fn full_name(unit: &str) -> String {
    let has_type = unit.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
    if has_type { unit.to_owned() } else { format!("{unit}.service") }
}

pub async fn unit_properties(bus: &Connection, unit: &str) -> zbus::Result<Properties> {
    let loaded = call_manager(bus, "LoadUnit", &unit).await?;
    let path: OwnedObjectPath = loaded.body().deserialize()?;
    // All interfaces in one call, so that the restart count and the invocation are of the same moment.
    let all = bus.call_method(SYSTEMD, &path, Some("org.freedesktop.DBus.Properties"), "GetAll", &"").await?;
    Ok(Properties(all.body().deserialize()?))
}

pub fn refused(error: &zbus::Error) -> ProbeError {
    ProbeError::CannotObserve(format!("the system bus refused the agent: {NEEDS_PRIVILEGE} ({error})"))
}

pub fn explain(unit: &str, error: &zbus::Error) -> ProbeError {
    let name = match error {
        zbus::Error::MethodError(name, ..) => name.trim_start_matches("org.freedesktop.DBus.Error."),
        _ => "",
    };
    match name {
        "AccessDenied" => refused(error),
        "InvalidArgs" => ProbeError::CannotObserve(format!("systemd does not accept the name {unit}: correct unit")),
        _ if matches!(name, "ServiceUnknown" | "NameHasNoOwner") || name.starts_with("Spawn.") => {
            ProbeError::CannotObserve(
                "systemd is not on the system bus: narrow the nodeSelector to nodes that run it".into(),
            )
        }
        _ => ProbeError::Unreachable(format!("cannot ask systemd about {unit}: {error}")),
    }
}
