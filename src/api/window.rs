//! The times of the week at which an action may start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DATES: &str = "^[0-9]{4}-[0-9]{2}-[0-9]{2}(/[0-9]{4}-[0-9]{2}-[0-9]{2})?$";
const TIME_OF_DAY: &str = "^([01][0-9]|2[0-3]):[0-5][0-9]$";

/// A span of local time that repeats on some days of the week.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceWindow {
    /// The days on which the window opens, out of Mon, Tue, Wed, Thu, Fri, Sat and Sun. Default: every day.
    #[serde(default)]
    #[schemars(length(min = 1, max = 7))]
    pub days: Vec<Day>,
    /// When it opens, as HH:MM from "00:00" to "23:59", in quotes.
    #[schemars(length(max = 5), pattern(TIME_OF_DAY))]
    pub start: String,
    /// When it closes, as HH:MM from "00:00" to "23:59", in quotes. A time that is not after start is on the next day.
    #[schemars(length(max = 5), pattern(TIME_OF_DAY))]
    pub end: String,
    /// The time zone of start, end and days, by its IANA name, such as Europe/Berlin. Default UTC.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// Dates such as "2027-01-04", and ranges such as "2027-12-20/2028-01-02" with both ends included. The window does
    /// not open on those days, and one from the evening before closes at midnight. At most 64.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 21), pattern(DATES)))]
    pub except: Vec<String>,
}

/// In the order of ISO 8601.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}
