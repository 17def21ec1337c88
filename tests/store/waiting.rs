//! Waiting for other threads, with no assertion on how long they take.

/// Waits for the background to bring something about. The limit only keeps a bug from hanging.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never came about");
}
