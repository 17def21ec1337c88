//! Wrong calls, kept apart from failures because their exit status differs.

/// Options that a peer cannot honour, with the reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Refuses the run for `reason` unless `supported`.
pub fn require(supported: bool, reason: &str) -> Result<(), Refusal> {
    if supported { Ok(()) } else { Err(Refusal(reason.to_owned())) }
}
