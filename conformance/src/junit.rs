//! A report in the JUnit form that CI systems read.

use std::{io, time::Duration};

use actuator_api::xml::Element;

use crate::{CaseResult, Report, Verdict};

impl Report {
    /// Writes the report as JUnit XML. An unfinished case is an `error`.
    pub fn write_junit(&self, mut out: impl io::Write) -> io::Result<()> {
        let suite = Element::new("testsuite")
            .attribute("name", format!("actuator-conformance: {}", self.provider))
            .attribute("tests", self.results.len())
            .attribute("failures", self.count(|verdict| matches!(verdict, Verdict::Failed(_))))
            .attribute("errors", self.count(|verdict| matches!(verdict, Verdict::Unfinished(_))))
            .attribute("skipped", self.skipped().len())
            .attribute("time", seconds(self.results.iter().map(|result| result.time).sum()))
            .children(self.results.iter().map(case));
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(out, "{}", Element::new("testsuites").child(suite))?;
        out.flush()
    }
}

fn case(result: &CaseResult) -> Element {
    let case = Element::new("testcase")
        .attribute("classname", "actuator-conformance")
        .attribute("name", result.case.name)
        .attribute("time", seconds(result.time));
    let (tag, why) = match &result.verdict {
        Verdict::Passed => return case,
        Verdict::Failed(why) => ("failure", why),
        Verdict::Skipped(why) => ("skipped", why),
        Verdict::Unfinished(why) => ("error", why),
    };
    case.child(Element::new(tag).attribute("message", why).text(result))
}

fn seconds(time: Duration) -> String {
    format!("{:.3}", time.as_secs_f64())
}
