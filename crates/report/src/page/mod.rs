//! The page: a fixed frame, style sheet and script around a profile's [`data`].

mod data;

use tilegraph::Profile;

/// The parts share one scope, and `main.js` starts them.
const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("chart.js"),
    include_str!("table.js"),
    include_str!("overview.js"),
    include_str!("layers.js"),
    include_str!("memory.js"),
    include_str!("lanes.js"),
    include_str!("timeline.js"),
    include_str!("details.js"),
    include_str!("main.js"),
);

/// One self-contained HTML page: findings, the cycles by layer and chip, memory by tile, the timeline with the memory that is
/// live along it, and tables of steps and tensors.
///
/// The page loads nothing from anywhere, and names from the graph are only ever shown as text.
/// Its size follows the numbers of steps and of distinct tile mappings, not steps times tiles.
pub fn html(profile: &Profile) -> String {
    // Only `<` can end a script element or open a comment in it, and JSON has it only in strings.
    let data = data::of(profile).replace('<', "\\u003c");
    let (head, body) = (include_str!("head.html"), include_str!("body.html"));
    let style = include_str!("style.css");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n{head}<style>\n{style}</style>\n</head>\n\
         <body>\n{body}<script id=\"data\" type=\"application/json\">{data}</script>\n\
         <script type=\"module\">\n{SCRIPT}</script>\n</body>\n</html>\n"
    )
}
