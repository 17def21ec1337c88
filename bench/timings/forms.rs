//! Timing a blocking call and its `_async` form from one entry.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};

use crate::table::Table;

#[derive(Clone, Copy)]
pub enum Form<'a> {
    Blocking,
    Async(&'a Runtime),
}

/// Calls one of two functions of `Store`, and returns how long it took and its result.
macro_rules! call {
    ($form:expr, $blocking:ident / $async:ident, $($argument:expr),*) => {
        $crate::table::timed(|| {
            anyhow::Ok(match $form {
                $crate::forms::Form::Blocking => ringstore::Store::$blocking($($argument),*)?,
                $crate::forms::Form::Async(runtime) => {
                    runtime.block_on(ringstore::Store::$async($($argument),*))?
                }
            })
        })
    };
}
pub(crate) use call;

impl Table {
    /// Times `work` in each form. No two of its rounds have the same number.
    pub fn time_forms<T>(
        &mut self,
        name: &str,
        rounds: usize,
        mut work: impl FnMut(Form<'_>, usize) -> Result<(Duration, T)>,
    ) -> Result<()> {
        let runtime = Builder::new_current_thread().build()?;
        self.time_part(name, rounds, |round| work(Form::Blocking, round))?;
        self.time_part(name, rounds, |round| work(Form::Async(&runtime), rounds + round))
    }
}
