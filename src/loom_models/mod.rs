//! Models of the hand-offs between threads, checked with loom.
