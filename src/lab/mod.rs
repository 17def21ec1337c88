//! The storage lab: bench, tune, doctor and reports. It uses the public API alone.
