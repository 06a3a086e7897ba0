//! Maintenance windows: a cron schedule in a time zone, and a length of elapsed time.

use std::time::Duration;

use actuator_api::GoDuration;
use croner::{
    Cron, YEAR_UPPER_LIMIT,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::Timestamp;
use jiff1::{ZonedDateTime, tz::TimeZone};
use kit_plan::time::{after, sooner};
use machine_api::budget;

/// The CRD has these limits too, but the webhook can be called without it.
const MOST_WINDOWS: usize = 32;
const LONGEST_SCHEDULE: usize = 256;

/// Where a moment stands among a budget's windows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opening {
    /// When the windows that are open now close. `None` if none is open.
    pub closes: Option<Timestamp>,
    /// When one next opens.
    pub next: Timestamp,
}

impl Opening {
    /// `None` if there are no windows. An error names the field.
    pub(crate) fn of(windows: &[budget::Window], now: Timestamp) -> Result<Option<Self>, String> {
        if windows.len() > MOST_WINDOWS {
            return Err(format!("spec.windows: has more than {MOST_WINDOWS} entries"));
        }
        let mut all: Option<Self> = None;
        for (index, window) in windows.iter().enumerate() {
            let own =
                Self::of_one(window, now).map_err(|why| format!("spec.windows[{index}].{why}"))?;
            all = Some(all.map_or(own, |all| Self {
                closes: all.closes.max(own.closes),
                next: all.next.min(own.next),
            }));
        }
        Ok(all)
    }

    fn of_one(window: &budget::Window, now: Timestamp) -> Result<Self, String> {
        let schedule = schedule(&window.schedule)?;
        let length = match window.duration.parse().map_err(|why| format!("duration: {why}"))? {
            GoDuration(Duration::ZERO) => return Err("duration: must be more than 0".into()),
            GoDuration(length) => length,
        };
        let local = local_time(window.time_zone.as_deref(), now)?;
        let next_after = |time: &_| {
            let next = schedule.find_next_occurrence(time, false).ok().and_then(timestamp);
            next.ok_or("schedule: names no day that exists")
        };
        next_after(&local_time(window.time_zone.as_deref(), shortly_before_search_ends())?)?;
        let next = next_after(&local)?;
        let opened = schedule.find_previous_occurrence(&local, true).ok().and_then(timestamp);
        Ok(Self { closes: opened.map(|at| after(at, length)).filter(|end| now < *end), next })
    }

    /// When this stops being true.
    pub fn changes_at(self) -> Option<Timestamp> {
        sooner(self.closes, Some(self.next))
    }
}

/// As in Vixie cron, a time that a change of the clocks skips comes just after the change, and one that it
/// repeats comes once.
fn schedule(text: &str) -> Result<Cron, String> {
    if text.chars().count() > LONGEST_SCHEDULE {
        return Err(format!("schedule: is longer than {LONGEST_SCHEDULE} characters"));
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(text).map_err(|error| {
        format!("schedule: {text:?} is not five cron fields, such as \"0 2 * * SAT\": {error}")
    })
}

/// croner looks for a day such as 30 February until the year 5000, and every planner would wait for that
/// each time. Days of the month and of the week repeat after 28 years, so a search from here tells as much.
fn shortly_before_search_ends() -> Timestamp {
    const SECONDS_IN_A_YEAR: i64 = 31_556_952;
    let years = i64::from(YEAR_UPPER_LIMIT) - 30 - 1970;
    Timestamp::from_second(years * SECONDS_IN_A_YEAR).unwrap_or_default()
}

fn local_time(zone: Option<&str>, now: Timestamp) -> Result<ZonedDateTime, String> {
    let name = zone.map(str::trim).filter(|name| !name.is_empty()).unwrap_or("UTC");
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    let zone =
        zone.ok_or(format!("timeZone: {name:?} is no IANA time zone, such as Europe/Zurich"))?;
    let now = jiff1::Timestamp::from_second(now.as_second()).unwrap_or_default();
    Ok(ZonedDateTime::new(now, zone))
}

fn timestamp(time: ZonedDateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.timestamp().as_second()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(schedule: &str, count: usize) -> Result<String, String> {
        let window =
            budget::Window { schedule: schedule.into(), duration: "1h".into(), time_zone: None };
        Ok(Opening::of(&vec![window; count], Timestamp::UNIX_EPOCH)?.unwrap().next.to_string())
    }

    #[test]
    fn the_rarest_day_is_found_and_what_is_beyond_a_limit_is_refused() {
        for weekday in 0..7 {
            let found = next(&format!("0 0 * 2 {weekday}#5"), 32).unwrap();
            assert!(found.ends_with("-02-29T00:00:00Z"), "{found}");
        }
        assert!(next("0 0 30 2 *", 1).unwrap_err().ends_with("names no day that exists"));
        assert!(next("0 0 * * *", 33).unwrap_err().ends_with("has more than 32 entries"));
        let long = format!("0{} 0 * * *", ",0".repeat(128));
        assert!(next(&long, 1).unwrap_err().ends_with("is longer than 256 characters"));
    }
}
