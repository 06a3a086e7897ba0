//! What reading a value has turned up so far.

use std::collections::HashSet;

use super::gaps::Gaps;
use crate::{Problem, Problems};

/// Paths here are as the user counts, and compared in any letter case.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) problems: Problems,
    pub(super) gaps: Gaps,
    dropped: HashSet<String>,
}

impl Findings {
    /// Reports a part that cannot be read and is left out.
    pub(super) fn refuse(&mut self, path: &str, why: impl Into<String>) {
        self.problems.error(path, why);
        self.dropped(path);
    }

    /// A hint costs far more than the reading, and nobody reads thousands of them.
    pub(super) fn has_room_for_hints(&self) -> bool {
        self.problems.len() < super::MOST_LISTED
    }

    /// Records that a part was left out, for a reason that has been reported.
    pub(super) fn dropped(&mut self, path: &str) {
        self.dropped.insert(path.to_ascii_lowercase());
    }

    pub(super) fn error_unless_dropped(&mut self, path: String, why: &str) {
        if !self.is_dropped(&path) {
            self.problems.error(path, why);
        }
    }

    /// All problems, with those that a provider's own checks found in what remained.
    pub(super) fn with_checks(self, checked: &Problems) -> Problems {
        let checked: Vec<Problem> = checked
            .iter()
            .map(|problem| Problem { path: self.gaps.as_written(&problem.path), ..problem.clone() })
            .filter(|problem| !self.is_dropped(&problem.path))
            .collect();
        let mut problems = self.problems;
        problems.extend(checked);
        problems
    }

    /// A field that was left out as unreadable must not also be reported as missing.
    fn is_dropped(&self, path: &str) -> bool {
        let path = path.to_ascii_lowercase();
        let ends = path.match_indices(['.', '[']).map(|(end, _)| end);
        ends.chain([0, path.len()]).any(|end| self.dropped.contains(&path[..end]))
    }
}
