//! A line chart as SVG. plotters escapes the text in it.

use std::ops::Range;

use anyhow::Result;
use maud::{Html, html};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

const SIZE: (u32, u32) = (560, 320);
const INK: RGBColor = RGBColor(0x47, 0x52, 0x60);
const GRID: RGBColor = RGBColor(0xe4, 0xe8, 0xec);
const COLOURS: [u32; 12] = [
    0x1f6fd0, 0xe3702a, 0x1f9d68, 0xc9384d, 0x8358c7, 0x12a3b8, 0xb08a00, 0xd45cab, 0x5b6b7c,
    0x7aa82a, 0x8c5a3c, 0x1c2f80,
];
const MARKERS_MAX: usize = 12;

pub enum Scale {
    /// From zero.
    Linear(fn(f64) -> String),
    Log(fn(f64) -> String),
    /// The values 0, 1, 2 and so on, by name.
    Steps(Vec<String>),
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The lowest and the highest of the repeats.
    pub spread: Option<(f64, f64)>,
}

impl From<(f64, f64)> for Point {
    fn from((x, y): (f64, f64)) -> Self {
        Self { x, y, spread: None }
    }
}

pub struct Line {
    pub name: String,
    pub points: Vec<Point>,
}

pub struct Plot {
    pub title: String,
    pub x_title: String,
    pub x: Scale,
    pub y: Scale,
    pub lines: Vec<Line>,
}

/// A scale, fitted to its values.
struct Axis {
    is_log: bool,
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    fn new(scale: &Scale, values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = values.fold((f64::MAX, 0.0), |(least, most): (f64, f64), value| {
            (least.min(value), most.max(value))
        });
        let named = |ticks: Vec<f64>, name: fn(f64) -> String| {
            ticks.into_iter().map(|tick| (tick, name(tick))).collect()
        };
        let (range, ticks) = match scale {
            Scale::Linear(name) => {
                let range = 0.0..most.clamp(1e-3, 1e18) * 1.08;
                (range.clone(), named(RangedCoordf64::from(range).key_points(7), *name))
            }
            Scale::Log(name) => {
                let most = most.clamp(1e-3, 1e18);
                let range = least.clamp(1e-3, most) / 1.6..most * 1.6;
                let steps: &[f64] =
                    if range.end / range.start > 500.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
                let all = (-3..19)
                    .flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
                (range.clone(), named(all.filter(|tick| range.contains(tick)).collect(), *name))
            }
            Scale::Steps(names) => {
                let ticks = (0..).map(f64::from).zip(names.iter().cloned());
                (-0.25..names.len() as f64 - 0.75, ticks.collect())
            }
        };
        Self { is_log: matches!(scale, Scale::Log(_)), range, ticks }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let place = |value: f64| if self.is_log { value.ln() } else { value };
        RangedCoordf64::from(place(start)..place(end)).map(&place(value.clamp(start, end)), limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|tick| tick.0).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|tick| tick.0 == *value);
        tick.map(|tick| tick.1.clone()).unwrap_or_default()
    }
}

impl Plot {
    /// The chart with its title and legend, or nothing if it has no points. Lines beyond the number
    /// of colours could not be told apart, and are left out.
    pub fn figure(&self) -> Result<Html> {
        let shown = &self.lines[..self.lines.len().min(COLOURS.len())];
        if shown.iter().all(|line| line.points.is_empty()) {
            return Ok(html! {});
        }
        Ok(html! {
            figure {
                figcaption { (self.title) }
                (Html::from_already_escaped(self.svg(shown)?))
                ul.legend {
                    @for (line, colour) in shown.iter().zip(COLOURS) {
                        li { i style=(format!("background:#{colour:06x}")) {} (line.name) }
                    }
                    @if shown.len() < self.lines.len() {
                        li { (self.lines.len() - shown.len()) " more are only in the table" }
                    }
                }
            }
        })
    }

    fn svg(&self, lines: &[Line]) -> Result<String> {
        let points = || lines.iter().flat_map(|line| &line.points);
        let x = Axis::new(&self.x, points().map(|point| point.x));
        let ends = |point: &Point| <[f64; 2]>::from(point.spread.unwrap_or((point.y, point.y)));
        let y = Axis::new(&self.y, points().flat_map(ends));
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let mut chart = (ChartBuilder::on(&area).margin(10).margin_right(24))
                .x_label_area_size(44)
                .y_label_area_size(58)
                .build_cartesian_2d(x, y)?;
            let font = ("sans-serif", 15).into_font().color(&INK);
            (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(GRID))
                .axis_style(GRID)
                .label_style(font.clone())
                .axis_desc_style(font)
                .x_desc(&self.x_title)
                .draw()?;
            for (line, colour) in lines.iter().zip(COLOURS) {
                let [_, red, green, blue] = colour.to_be_bytes();
                let colour = RGBColor(red, green, blue);
                let places = line.points.iter().map(|point| (point.x, point.y));
                chart.draw_series(LineSeries::new(places.clone(), colour.stroke_width(2)))?;
                chart.draw_series(line.points.iter().filter_map(|point| {
                    let (low, high) = point.spread?;
                    Some(ErrorBar::new_vertical(point.x, low, point.y, high, colour, 7))
                }))?;
                if line.points.len() <= MARKERS_MAX {
                    chart
                        .draw_series(places.map(|place| Circle::new(place, 4, colour.filled())))?;
                }
            }
            area.present()?;
        }
        Ok(svg)
    }
}
