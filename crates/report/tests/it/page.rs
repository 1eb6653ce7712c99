//! The page as text.

use serde_json::{Value, json};

use crate::{HOSTILE, empty, example};

/// The data as a browser finds it, which is up to the first closing tag.
fn data(page: &str) -> Value {
    let (_, rest) = page.split_once("type=\"application/json\">").unwrap();
    serde_json::from_str(rest.split_once("</").unwrap().0).unwrap()
}

fn list<'a>(data: &'a Value, number: &Value) -> &'a Value {
    &data["lists"][number.as_u64().unwrap() as usize]
}

#[test]
fn names_arrive_whole_and_add_no_markup() {
    let page = report::html(&example(2, HOSTILE));
    assert_eq!(data(&page)["variables"][0]["name"], HOSTILE);
    assert_eq!(page.matches('<').count(), report::html(&empty()).matches('<').count());
}

#[test]
fn nothing_is_loaded_from_elsewhere() {
    let page = report::html(&empty());
    assert!(page.contains("default-src 'none'") && !page.contains("://"));
}

#[test]
fn tensors_are_exact_and_steps_are_drawn_as_bars() {
    let data = data(&report::html(&example(1000, "x")));
    assert_eq!(list(&data, &data["variables"][1]["runs"]), &json!([999, 1, 400]));

    // The total, the tiles with any, and then for each bar the most and how many tiles have any.
    let (copy, mut last_bar) = (&data["steps"][0], vec![0; 2 + 2 * 96]);
    (last_bar[0], last_bar[1], last_bar[192], last_bar[193]) = (400, 1, 400, 1);
    assert_eq!(list(&data, &copy["received"]), &json!(last_bar));
    assert_eq!(copy["phases"], json!([["sync", 125], ["exchange", 1000 + 100]]));
    assert!(copy["compute"].is_null());
}
