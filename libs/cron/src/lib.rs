//! When a schedule is due. This is a crate of its own so that only the programs that need the time zones carry them.

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::schedule::Timing;
use jiff::Timestamp;
use jiff1::tz::TimeZoneDatabase;

const MAX_CRON_BYTES: usize = 256;

/// Checks a cron expression and a time zone as a person typed them, and finds the first tick after `now`. A blank zone
/// means UTC.
pub fn timing(cron: &str, time_zone: &str, now: Timestamp) -> Result<Timing, Cause> {
    let invalid = |message: String| Cause::new(Reason::InvalidSchedule, message);
    let cron = Vec::from_iter(cron.split_whitespace()).join(" ");
    let not_cron = |why: &dyn std::fmt::Display| {
        let form = "minute, hour, day of the month, month and day of the week, as in 0 6 * * 1-5";
        invalid(format!("“{cron:.40}” is not a cron expression ({why}); it takes the {form}"))
    };
    if cron.len() > MAX_CRON_BYTES {
        return Err(not_cron(&format!("it is over the limit of {MAX_CRON_BYTES} bytes")));
    } else if !cron.starts_with('@') && cron.split(' ').count() != 5 {
        return Err(not_cron(&"it does not have five fields"));
    }
    // With this rule, a time of day that the clocks skip or repeat still runs once, as in Vixie cron.
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    let pattern =
        parser.build().parse(&cron).map_err(|error| not_cron(&error.to_string().trim_end_matches('.')))?;

    let name = Some(time_zone.trim()).filter(|name| !name.is_empty()).unwrap_or("UTC");
    let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| zone.iana_name().is_some());
    let zone = zone.ok_or_else(|| {
        invalid(format!("“{name:.40}” is not a time zone; use a name such as Europe/Berlin or UTC"))
    })?;
    let time_zone = zone.iana_name().unwrap_or(name).to_owned();

    let find_next = || {
        let start = jiff1::Timestamp::from_second(now.as_second()).ok()?.to_zoned_datetime(zone);
        Timestamp::from_second(pattern.find_next_occurrence(&start, false).ok()?.timestamp().as_second()).ok()
    };
    let next_at = find_next().ok_or_else(|| invalid(format!("“{cron}” names a day that never comes")))?;
    Ok(Timing { cron, time_zone, next_at })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists the next three ticks in Berlin, in UTC and without the year.
    fn ticks(cron: &str, after: &str) -> Vec<String> {
        let next = |at: &Timestamp| Some(timing(cron, "Europe/Berlin", *at).unwrap().next_at);
        let all = std::iter::successors(after.parse().ok(), next);
        all.skip(1).take(3).map(|at| at.strftime("%m-%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_runs_once() {
        assert_eq!(ticks("30 2 * * *", "2027-03-27T00:00Z"), ["03-27 01:30", "03-28 01:00", "03-29 00:30"]);
        assert_eq!(ticks("30 2 * * *", "2027-10-30T00:00Z"), ["10-30 00:30", "10-31 00:30", "11-01 01:30"]);
        assert_eq!(
            ticks("30 2,14 * * *", "2027-10-31T00:00Z"),
            ["10-31 00:30", "10-31 13:30", "11-01 01:30"]
        );
        // An operator that comes back during the repeated hour must not find that day's tick again.
        assert_eq!(ticks("30 2 * * *", "2027-10-31T01:10Z")[0], "11-01 01:30");
        assert_eq!(ticks("0 * * * *", "2027-10-30T23:30Z"), ["10-31 00:00", "10-31 01:00", "10-31 02:00"]);
    }

    #[test]
    fn an_expression_and_a_zone_are_read_as_people_type_them() {
        let friday = "2027-01-01T05:00:00.5Z".parse().unwrap();
        let found = timing(" 0  6\t* * mon-Fri\r\n", "europe/berlin ", friday).unwrap();
        assert_eq!((&*found.cron, &*found.time_zone), ("0 6 * * mon-Fri", "Europe/Berlin"));
        assert_eq!(found.next_at.to_string(), "2027-01-04T05:00:00Z");
        assert_eq!(timing("@daily", "", friday).unwrap().next_at.to_string(), "2027-01-02T00:00:00Z");
    }

    #[test]
    fn a_mistake_is_named() {
        for (cron, zone, expected) in [
            ("0 0 6 * * *", "", "five fields"),
            ("", "", "five fields"),
            ("0 25 * * *", "", "is not a cron expression"),
            ("*/0 * * * *", "", "is not a cron expression"),
            ("é é é é é", "", "is not a cron expression"),
            ("@reboot", "", "is not a cron expression"),
            ("0 0 30 2 *", "", "never comes"),
            ("0 6 * * *", "Berlin", "“Berlin” is not a time zone"),
            ("0 6 * * *", "Etc/Unknown", "is not a time zone"),
        ] {
            let refusal = timing(cron, zone, Timestamp::UNIX_EPOCH).unwrap_err();
            assert!(
                refusal.reason() == Reason::InvalidSchedule && refusal.message.contains(expected),
                "{cron}: {refusal}"
            );
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    const FIELD: &str =
        r"(\*|\*|\*|[0-9]{1,2}|[0-9]-[0-9]{1,2}|L|[0-9][LW]|[0-7]#[0-9]|MON|\?|\PC)(/[0-9]{1,3})?(,[0-9])?";

    proptest! {
        #[test]
        fn any_expression_is_refused_or_has_a_later_tick(fields in prop::collection::vec(FIELD, 5), second in 0..4_000_000_000_i64) {
            let now = Timestamp::from_second(second).unwrap();
            // Any one field alone is far more likely to be valid than all five.
            let alone = |index| (0..5).map(|place| if place == index { &*fields[place] } else { "*" }).collect::<Vec<_>>();
            for cron in (0..5).map(|index| alone(index).join(" ")).chain([fields.join(" ")]) {
                match timing(&cron, "Europe/Berlin", now) {
                    Ok(timing) => prop_assert!(timing.next_at > now),
                    Err(cause) => prop_assert_eq!(cause.reason(), Reason::InvalidSchedule),
                }
            }
        }
    }
}
