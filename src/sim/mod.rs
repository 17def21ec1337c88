//! A simulated disk under the production code, and random histories on it.
