//! Looking at a store without opening it: scanning, verifying and repairing.
