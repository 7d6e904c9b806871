use serde_json::json;

use crate::world::{World, call, holds, lacks, read};

/// A PDF with a page for each of these content streams.
fn pdf(contents: &[String]) -> String {
    let kids: String = (0..contents.len()).map(|page| format!("{} 0 R ", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Count {}/Kids[{kids}]>>", contents.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>".into(),
    ];
    for content in contents {
        let stream = objects.len() + 2;
        objects.push(format!(
            "<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents {stream} 0 R>>"
        ));
        objects.push(format!("<</Length {}>>\nstream\n{content}\nendstream", content.len()));
    }
    let mut file = "%PDF-1.4\n".to_owned();
    let size = objects.len() + 1;
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{} 0 obj\n{object}\nendobj\n", index + 1);
    }
    format!("{file}{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", file.len())
}

#[test]
fn a_pdf_is_read_by_pages() {
    let world = World::new();
    let page = |number| format!("BT /F 9 Tf [(Num)10(ber)-300({number})] TJ 0 -12 Td (caf\\351) Tj ET");
    let contents: Vec<_> = (1..=24).map(page).chain([String::new()]).collect();
    world.write("a.pdf", pdf(&contents));
    world.write("broken.pdf", "%PDF-1.4\n1 0 obj\n<<");
    let pages = |pages| call("Read", json!({"path": "a.pdf", "pages": pages}));
    let calls = vec![
        read("a.pdf"),
        pages(json!(3)),
        pages(json!("24-")),
        pages(json!("26")),
        pages(json!("0")),
        read("broken.pdf"),
    ];
    let ran = world.play(calls, &[]).exits(0);
    let results = ran.results();
    holds(&results[0], &["1|[Page 1 of 25]\n2|Number 1\n3|café\n", "Number 20\n", "pages=\"21-\""]);
    lacks(&results[1], &["Number 2", "Number 4"]);
    for (result, words) in
        results[1..].iter().zip(["Number 3", "has no text", "has only 25", "3-7", "is damaged"])
    {
        holds(result, &[words]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_pdf_that_asks_for_too_much_memory_is_refused() {
    let world = World::new();
    world.write("a.pdf", pdf(&[format!("[{}] TJ", "[]".repeat(12 << 20))]));
    holds(&world.play(vec![read("a.pdf")], &[]).exits(0).results()[0], &["too much memory or time"]);
}
