//! `settings`: the table of settings.

use anyhow::Result;
use ringstore::{SettingInfo, Settings};
use serde_json::json;

use super::output::Output;

/// List every setting with its value, range and meaning
///
/// The values are the defaults, changed by -c and --set. The list is itself a valid broker.conf.
#[derive(clap::Args)]
pub struct List {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self, settings: &Settings) -> Result<()> {
        let mut output = Output::new()?;
        let rows = settings.describe().into_iter();
        if self.json {
            output.json(&Vec::from_iter(rows.map(|SettingInfo { key, value, range, help, .. }| {
                json!({ "key": key, "value": value, "range": range, "help": help })
            })))?;
        } else {
            for SettingInfo { key, value, range, help, .. } in rows {
                output.line(format!("# {help}\n# Range: {range}\n{key}={value}\n"))?;
            }
        }
        Ok(output.flush()?)
    }
}
