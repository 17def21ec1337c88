//! The page and the CSV.

use std::fs;

use serde_json::{Value, json};

use crate::support::Lab;

fn page_of(lab: &Lab, results: &[Value]) -> String {
    fs::write(lab.path("in"), results.iter().map(|it| format!("{it}\n")).collect::<String>())
        .unwrap();
    lab.run("report in -o page --csv sheet");
    lab.read("page")
}

#[test]
fn a_sweep_gets_a_line_per_method_against_depth_on_a_page_that_fetches_nothing() {
    let lab = Lab::new();
    let sweeps = "--sweep syncMethod=fdatasync,dsync --sweep writesInFlight=1,4,16";
    let page = page_of(&lab, &lab.results(&format!("--messages 20 {sweeps}")));
    let chart = page.split("<figure>").find(|it| it.contains("second by writesInFlight")).unwrap();
    assert_eq!((chart.matches("<li>").count(), chart.matches("<circle").count()), (2, 6));
    assert!(chart.contains("syncMethod=dsync by writesInFlight"));
    for title in ["by percentile", "against throughput", "over time", "What differs"] {
        assert!(page.contains(title), "{title}");
    }
    assert!(["<script", "src=", "href=", "url("].iter().all(|fetch| !page.contains(fetch)));
    assert_eq!(lab.read("sheet").lines().count(), 7);
}

#[test]
fn results_from_two_machines_are_told_apart_and_compared() {
    let lab = Lab::new();
    let real = lab.result("--messages 5");
    let run = |(host, rate): (&str, f64)| {
        let mut run = real.clone();
        (run["machine"]["host"], run["messages_per_sec"]) = (json!(host), json!(rate));
        run
    };
    let rates = [("a", 100.0), ("a", 102.0), ("b", 80.0), ("b", 140.0), ("c", 201.0), ("c", 203.0)];
    let page = page_of(&lab, &rates.map(run));
    let versus = |host: &str| {
        let row =
            page.split("<tr>").find(|row| row.starts_with(&format!("<td>append host={host}")));
        row.unwrap().split("</td><td>").nth(7).unwrap()
    };
    assert_eq!([versus("a"), versus("b"), versus("c")], ["", "within noise", "+100%"]);
}

#[test]
fn text_from_a_result_stays_text() {
    let lab = Lab::new();
    let mut result = lab.result("--messages 5 --label '=1+1 <b id=label>'");
    result["sweep"] = json!({"<b id=key>": "</text><b id=value>"});
    result["machine"]["host"] = json!("@host <b id=host>");
    let page = page_of(&lab, &[result]);
    assert!(!page.contains("<b id"));
    let drawn = page.split("<svg").nth(1).unwrap().split("</svg>").next().unwrap();
    assert!(drawn.contains("&lt;b id=key&gt;") && drawn.contains("&lt;b id=value&gt;"));
    let sheet = lab.read("sheet");
    assert!(sheet.contains(",'=1+1 <b id=label>,") && sheet.contains(",'@host"), "{sheet}");
}

#[test]
fn a_bad_result_is_named_and_no_page_is_written() {
    let lab = Lab::new();
    let mut damaged = lab.result("--messages 5");
    let whole = damaged.to_string();
    damaged["histogram"] = json!("AAAA");
    for text in ["", "{}", "words", &whole[..whole.len() / 2], &damaged.to_string()] {
        fs::write(lab.path("bad.json"), text).unwrap();
        assert!(lab.ends(1, "report bad.json -o page").1.contains("bad.json"), "{text}");
        assert_eq!(lab.entries(), ["bad.json"]);
    }
    fs::write(lab.path("good"), &whole).unwrap();
    lab.ends(2, "report good -o ./good");
    assert_eq!(lab.read("good"), whole);
}
