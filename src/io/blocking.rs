//! The driver without io_uring: each operation is a plain system call.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Bell, Driver, Op};

pub struct BlockingDriver {
    queued: VecDeque<Op>,
    bell: Option<Arc<Bell>>,
}

impl BlockingDriver {
    pub fn new(bell: Option<Arc<Bell>>) -> Self {
        Self { queued: VecDeque::new(), bell }
    }
}

impl Driver for BlockingDriver {
    fn submit(&mut self, op: Op) {
        self.queued.push_back(op);
    }

    fn reap(
        &mut self,
        timeout: Option<Duration>,
        done: &mut Vec<(Op, io::Result<usize>)>,
    ) -> io::Result<()> {
        if let Some(op) = self.queued.pop_front() {
            done.push(op.attempted());
        } else if let Some(bell) = &self.bell {
            bell.wait(timeout);
        }
        Ok(())
    }
}
