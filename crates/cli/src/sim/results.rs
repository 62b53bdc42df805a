//! An experiment's results as a table, CSV, JSON or a plot.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use plotters::prelude::*;
use serde_json::Value;

use crate::output::{self, Out};

const COLOURS: [RGBColor; 6] = [
    RGBColor(194, 65, 12),
    RGBColor(15, 118, 110),
    RGBColor(67, 56, 202),
    RGBColor(161, 98, 7),
    RGBColor(190, 24, 93),
    RGBColor(71, 85, 105),
];

/// Which fields to draw: one line for each of `y` and each value of `split_by`.
pub struct Plot {
    pub x: &'static str,
    pub y: &'static [&'static str],
    pub split_by: Option<&'static str>,
}

pub struct Results {
    json: bool,
    csv: bool,
    plot: Option<PathBuf>,
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.2}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}

impl Results {
    pub fn new(out: &Out, csv: bool, plot: Option<PathBuf>) -> Results {
        Results { json: out.json, csv, plot }
    }

    /// `lines` are for JSON, and the objects in `rows` for everything else.
    pub fn print(&self, lines: &[Value], rows: &[Value], plot: Plot) -> Result<()> {
        let fields = rows.iter().take(1).filter_map(Value::as_object).flatten();
        let header: Vec<&str> =
            fields.filter(|(_, value)| !value.is_array()).map(|(name, _)| name.as_str()).collect();
        let cells = |show: fn(&Value) -> String| {
            rows.iter()
                .map(|row| header.iter().map(|&name| show(&row[name])).collect_vec())
                .collect_vec()
        };
        if self.json {
            lines.iter().for_each(output::line);
        } else if self.csv {
            let mut csv = csv::Writer::from_writer(Vec::new());
            csv.write_record(&header)?;
            cells(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
                .iter()
                .try_for_each(|row| csv.write_record(row))?;
            output::bytes(&csv.into_inner()?);
        } else {
            output::line(output::table(&header, cells(text)));
        }
        self.plot.iter().try_for_each(|path| {
            draw(path, rows, &plot).with_context(|| format!("cannot draw {}", path.display()))
        })
    }
}

fn draw(path: &Path, rows: &[Value], plot: &Plot) -> Result<()> {
    // Sizes of ring grow by factors.
    let logarithmic = plot.x == "peers";
    let number = |row: &Value, field: &str| row[field].as_f64().unwrap_or_default();
    let x =
        |row: &Value| if logarithmic { number(row, plot.x).log2() } else { number(row, plot.x) };
    let group = |row: &Value| plot.split_by.map(|field| text(&row[field]));
    let groups: Vec<_> = rows.iter().map(group).unique().collect();

    let (left, right) = rows.iter().map(x).minmax().into_option().unwrap_or_default();
    let margin = if right > left { (right - left) / 25.0 } else { 1.0 };
    let top = rows
        .iter()
        .cartesian_product(plot.y)
        .map(|(row, field)| number(row, field))
        .fold(1.0, f64::max);
    let area = SVGBackend::new(path, (720, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area);
    let mut chart = chart
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(52)
        .build_cartesian_2d(left - margin..right + margin, 0.0..1.25 * top)?;
    let x_label =
        |x: &f64| if logarithmic { format!("{:.0}", x.exp2()) } else { format!("{x:.2}") };
    let y_label = plot.y.join(", ").replace('_', " ");
    chart
        .configure_mesh()
        .light_line_style(WHITE)
        .label_style(("sans-serif", 15))
        .x_desc(plot.x)
        .y_desc(y_label)
        .x_label_formatter(&x_label)
        .draw()?;

    for ((name, &field), colour) in
        groups.iter().cartesian_product(plot.y).zip(COLOURS.into_iter().cycle())
    {
        let points =
            rows.iter().filter(|row| group(row) == *name).map(|row| (x(row), number(row, field)));
        let label =
            [name.as_deref().filter(|_| groups.len() > 1), (plot.y.len() > 1).then_some(field)]
                .into_iter()
                .flatten()
                .join(": ");
        let style = colour.filled().stroke_width(2);
        let line = chart.draw_series(LineSeries::new(points, style).point_size(3))?;
        line.label(label.replace('_', " "))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
