//! A small bar chart, drawn on the server as inline SVG.

use std::fmt;

use super::history::{STEP, STEPS};

/// The drawing's height in its own units; a bar is one unit wide.
const HEIGHT: f64 = 100.0;
/// Keeps a step with a value of zero apart from one with no traffic.
const MIN_BAR: f64 = 2.0;

pub struct Chart {
    pub title: &'static str,
    /// The figure for the whole period.
    pub headline: String,
    /// One for each step, ending with the present.
    pub values: Vec<Option<f64>>,
    pub format: fn(f64) -> String,
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { title, headline, values, format } = self;
        let ceiling = values.iter().flatten().copied().fold(0.0, f64::max);
        write!(
            f,
            "<figure><figcaption>{title}<b>{headline}</b></figcaption><small>{}</small>",
            format(ceiling)
        )?;
        write!(
            f,
            r#"<svg viewBox="0 0 {STEPS} {HEIGHT}" preserveAspectRatio="none" role="img" aria-label="{title}">"#
        )?;
        for (x, value) in (0..STEPS).rev().zip(values.iter().rev()) {
            let Some(value) = *value else { continue };
            // `max` also replaces the NaN of a scale that tops out at zero.
            let height = (value / ceiling * HEIGHT).max(MIN_BAR);
            let y = HEIGHT - height;
            write!(
                f,
                r#"<rect x="{x}" y="{y:.0}" width=".8" height="{height:.0}"><title>{}</title></rect>"#,
                format(value)
            )?;
        }
        let minutes = STEP.as_secs() * STEPS as u64 / 60;
        write!(f, "</svg><small><span>{minutes} min ago</span><span>now</span></small></figure>")
    }
}
