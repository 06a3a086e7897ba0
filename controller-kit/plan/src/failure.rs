//! How a request to the API server can fail.

use kube::core::Status;

/// Why a request did not have its effect, or may not have.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// It was planned from an object that has changed since. The cache now has the new version.
    #[error("the object has changed")]
    Stale,
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// The API server accepted a patch, and stored nothing.
    #[error("the change had no effect; a webhook or the CRD may drop it")]
    NoEffect,
    #[error("{0}")]
    Other(String),
}

impl From<kube::core::request::Error> for Failure {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl Failure {
    /// What to tell people. `None` if the plan was only stale.
    pub fn refusal(&self) -> Option<String> {
        (*self != Self::Stale).then(|| self.to_string())
    }

    pub fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    /// Whether the API server said that the object does not exist. A 404 that names no object says
    /// less: a server that is still starting gives one for a whole kind.
    pub fn is_missing_object(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        status.code == 404 && status.details.as_ref().is_some_and(|it| !it.name.is_empty())
    }
}
