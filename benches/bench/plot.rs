//! Draws cost against fleet size.

use std::fmt::Write;

use crate::measure::largest;

pub struct Panel {
    pub title: &'static str,
    /// Each with its name, and a value for each fleet size.
    pub lines: Vec<(&'static str, Vec<f64>)>,
}

const COLOURS: [&str; 2] = ["#0b6bcb", "#b4530a"];
const WIDTH: f64 = 420.0;

/// The panels side by side, both axes from zero, and each point with its value.
pub fn svg(sizes: &[usize], panels: &[Panel]) -> String {
    let mut body = String::new();
    let mut text = |x: f64, y: f64, colour: &str, words: &str| {
        writeln!(body, r#"<text x="{x:.0}" y="{y:.0}" fill="{colour}">{words}</text>"#).unwrap();
    };
    let (most_nodes, mut shapes) = (largest(sizes.iter().map(|size| *size as f64)), String::new());
    for (number, panel) in panels.iter().enumerate() {
        let left = number as f64 * WIDTH + 30.0;
        let highest = largest(panel.lines.iter().flat_map(|(_, values)| values.clone()));
        let x = |size: &usize| left + 340.0 * *size as f64 / most_nodes;
        let y = |value: &f64| 260.0 - 180.0 * value / highest;
        writeln!(shapes, r##"<path d="M{left} 60V260H{}" stroke="#888" fill="none"/>"##, left + 360.0).unwrap();
        text(left + 180.0, 22.0, "#222", panel.title);
        text(left + 180.0, 296.0, "#222", "Nodes");
        for size in sizes {
            text(x(size), 276.0, "#222", &size.to_string());
        }
        for (row, ((name, values), colour)) in panel.lines.iter().zip(COLOURS).enumerate() {
            text(left + 180.0, 40.0 + 15.0 * row as f64, colour, name);
            let points = sizes.iter().zip(values).map(|(size, value)| format!("{:.0},{:.0}", x(size), y(value)));
            let points = points.collect::<Vec<_>>().join(" ");
            writeln!(shapes, r#"<polyline points="{points}" stroke="{colour}" stroke-width="2" fill="none"/>"#)
                .unwrap();
            for (size, value) in sizes.iter().zip(values) {
                text(x(size), y(value) - 7.0, colour, &format!("{value:.*}", if highest < 10.0 { 2 } else { 0 }));
            }
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"305\" font-family=\"sans-serif\" font-size=\"12\" \
         text-anchor=\"middle\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{shapes}{body}</svg>\n",
        WIDTH * panels.len() as f64
    )
}
