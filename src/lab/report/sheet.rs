//! Results as CSV, a row for each run.

use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value};

use super::charts::bins;
use crate::lab::result::Outcome;

/// Too long for a cell.
const LEFT_OUT: [&str; 3] = ["series", "histogram", "end_to_end_histogram"];

/// A spreadsheet takes a cell that starts with one of these for a formula.
fn as_text(cell: &str) -> String {
    let acts =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if acts { format!("'{cell}") } else { cell.into() }
}

fn flatten(name: String, value: Value, cells: &mut Map<String, Value>) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                flatten(if name.is_empty() { key } else { format!("{name}.{key}") }, value, cells);
            }
        }
        _ if LEFT_OUT.contains(&name.as_str()) => {}
        _ => _ = cells.insert(name, value),
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => as_text(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join("; "),
        number => number.to_string(),
    }
}

/// The columns are the fields of the JSON, nested ones joined with a dot.
pub fn write(outcomes: &[Outcome], file: impl Write) -> Result<()> {
    let mut rows = vec![Map::new(); outcomes.len()];
    for (outcome, cells) in outcomes.iter().zip(&mut rows) {
        flatten(String::new(), serde_json::to_value(outcome)?, cells);
    }
    let columns = bins(rows.iter().flat_map(Map::keys), |name| *name);
    let mut writer = csv::Writer::from_writer(file);
    writer.write_record(columns.iter().map(|column| column.0))?;
    for row in &rows {
        writer
            .write_record(columns.iter().map(|it| row.get(it.0).map(cell).unwrap_or_default()))?;
    }
    Ok(writer.flush()?)
}
