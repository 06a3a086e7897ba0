//! The verdict on a providerSpec.

use std::{collections::BTreeMap, fmt};

use crate::{AddressClaim, Error, ErrorKind, SecretRef};

/// The answer to `Validate`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Validation {
    /// Every problem found.
    pub problems: Problems,
    /// The spec with its defaults filled in.
    pub defaulted_spec_json: String,
    /// The Secrets that it names, as far as they could be read.
    pub secrets: Vec<SecretRef>,
    /// Groups Machines for throttling and listing.
    pub account: String,
    /// The addresses to claim before a create.
    pub address_claims: Vec<AddressClaim>,
}

/// How much a problem matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing is wrong, but the reader may want to know.
    Note,
    /// An instance can be made, though perhaps not the one that was meant.
    Warning,
    /// No instance can be made.
    Error,
}

/// Something wrong with, or worth knowing about, one field of a spec. It prints with its path from
/// the root of a Machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// From the root of the providerSpec, such as `blockDevices[0].ebs.iops`; empty for the whole.
    pub path: String,
    /// The cause and the way out.
    pub message: String,
    /// How much it matters.
    pub severity: Severity,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.path.is_empty() { "" } else { "." };
        write!(f, "spec.providerSpec.value{dot}{}: {}", self.path, self.message)
    }
}

/// The problems of one spec, in the order found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// Adds a problem that keeps an instance from being made.
    pub fn error(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.add(Severity::Error, path.into(), message.into());
    }

    /// Adds a problem that may give another instance than was meant.
    pub fn warn(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.add(Severity::Warning, path.into(), message.into());
    }

    /// Adds something that the reader may want to know.
    pub fn note(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.add(Severity::Note, path.into(), message.into());
    }

    fn add(&mut self, severity: Severity, path: String, message: String) {
        self.0.push(Problem { path, message, severity });
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The first `most` of each severity, and then one that counts the rest.
    pub(crate) fn at_most(self, most: usize) -> Self {
        let mut counts = BTreeMap::<Severity, usize>::new();
        let mut kept = Self::default();
        for problem in self.0 {
            let count = counts.entry(problem.severity).or_default();
            *count += 1;
            kept.extend((*count <= most).then_some(problem));
        }
        for (severity, count) in counts.into_iter().filter(|(_, count)| *count > most) {
            kept.add(severity, String::new(), format!("has {} more {severity}s", count - most));
        }
        kept
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    /// Those of one severity.
    pub fn of(&self, severity: Severity) -> impl Iterator<Item = &Problem> {
        self.iter().filter(move |problem| problem.severity == severity)
    }

    /// The first few of one severity on one line, or `None` if there are none.
    pub fn summary(&self, severity: Severity) -> Option<String> {
        // It goes into a Machine's condition, and one bad list can give thousands.
        const MOST: usize = 20;
        let mut problems = self.of(severity);
        let mut lines: Vec<String> = problems.by_ref().take(MOST).map(Problem::to_string).collect();
        match problems.count() {
            0 => {}
            more => lines.push(format!("and {more} more")),
        }
        (!lines.is_empty()).then(|| lines.join("; "))
    }

    /// The errors among them, as the error of a call.
    pub fn as_error(&self) -> Option<Error> {
        self.summary(Severity::Error).map(|summary| ErrorKind::InvalidSpec.because(summary))
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        Self(problems.into_iter().collect())
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        self.0.extend(problems);
    }
}
