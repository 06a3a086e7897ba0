//! Durations as Kubernetes writes them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A duration such as `200ms`, `1h30m` or `0`, in a spec, an annotation or a flag.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct GoDuration(pub Duration);

/// Go's own limit, about 292 years. It also keeps sums with the present from overflowing.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text.trim())
            .filter(|duration| *duration <= LONGEST)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a duration such as 30s, 5m or 1h30m"))
    }
}

/// Go's grammar: numbers that may have a fraction, each with a unit, in any order. jiff's takes
/// `5 minutes`, which Go refuses, and refuses `1.5h30m`, which Go takes.
fn parse(text: &str) -> Option<Duration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut nanos: u128 = 0;
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, after) = after.split_at(after.find(is_number).unwrap_or(after.len()));
        let unit: u128 = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = fraction.get(..18).unwrap_or(fraction);
        let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit)?;
        nanos = nanos.checked_add(scaled / 10u128.pow(fraction.len() as u32))?;
        rest = after;
        if rest.is_empty() {
            let nanos = u64::try_from(nanos).ok()?;
            return (nanos == 0 || !text.starts_with('-')).then(|| Duration::from_nanos(nanos));
        }
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        f.write_str(&format!("{signed:#}").replace(' ', ""))
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["30s", "1h30m"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_writes() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("200ms", 200),
            ("1.5s", 1500),
            ("1h0m30s", 3_630_000),
            (".5s", 500),
            ("+1.s", 1000),
            ("1.5m30s", 120_000),
            ("1s1m", 61_000),
            ("2000\u{3bc}s", 2),
        ] {
            assert_eq!(text.parse(), Ok(GoDuration(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_length_of_time() {
        for text in
            ["", "5", "-1s", "soon", "2d", "9999999h", "5 minutes", "PT5M", ".s", "1.2.3s", "1m5"]
        {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_duration_survives_printing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let duration =
                GoDuration(Duration::from_nanos(random.u64(..1 << 60) >> random.u32(..60)));
            assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
