//! PDFs: one that LibreOffice wrote, and some that no program should have.

use super::grep;
use crate::sessions::fixture;
use crate::support::steps::{Scene, holds, lacks, read};

const FONT: &str = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>";

fn stream(entries: &str, content: &str) -> String {
    format!("<<{entries}/Length {}>>\nstream\n{content}\nendstream", content.len())
}

/// A page that draws `content`. The objects from 5 on are `more`: the font `F`, and the drawing `X`.
fn pdf(content: &str, more: &[&str]) -> String {
    let page = "<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F 5 0 R>>/XObject<</X 6 0 R>>>>>>";
    let content = stream("", content);
    let first =
        ["<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R]/Count 1>>", page, &content];
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), String::new());
    for (object, number) in first.iter().chain(more).zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (size, start) = (5 + more.len(), file.len());
    format!(
        "{file}xref\n0 {size}\n0000000000 65535 f \n{table}trailer\n<</Root 1 0 R/Size {size}>>\n\
         startxref\n{start}\n%%EOF\n"
    )
}

#[test]
fn a_pdf_is_read_and_searched_by_page() {
    let scene =
        Scene::new(|home| home.file("a.pdf", std::fs::read(fixture("libreoffice.pdf")).unwrap()));
    let [shown, found] = scene.run(&[], [read("a.pdf"), grep("was recalibrated", ".")]);
    assert_eq!(
        shown,
        "1: [page 1 of 2]\n2: Run report\n\
         3: The final energy was −13.6 eV at 3×10^8 steps; efficient, naïve μ = 0.25.\n\
         4: sample yield\n5: A7\t41.5\n6: [page 2 of 2]\n7: The detector was recalibrated on Tuesday."
    );
    assert_eq!(found, "a.pdf:7: The detector was recalibrated on Tuesday.");
}

#[test]
fn a_sign_is_read_from_the_font_itself_or_is_marked_as_unknown() {
    let font = "<</Type/Font/Subtype/Type1/FontDescriptor<</FontFile 6 0 R>>>>";
    let program = stream("", "dup 0 /minus put\ndup 1 /squiggle put\ndup 53 /five put\neexec");
    let file = pdf(r"BT /F 10 Tf [(\0005) -400 (\0015)] TJ ET", &[font, &program]);
    let scene = Scene::new(|home| home.file("a.pdf", file));
    let [shown] = scene.run(&[], [read("a.pdf")]);
    holds(&shown, "2: −5 \u{fffd}5\n3: [\u{fffd} is a sign that its font does not name]");
}

#[test]
fn what_cannot_be_read_of_a_pdf_is_said() {
    let text = "BT /F 10 Tf (seen) Tj ET";
    let scene = Scene::new(|home| {
        home.file("scan.pdf", pdf("0 0 m 9 9 l S", &[FONT]))
            .file("junk.pdf", pdf(&format!("{text} ) {text}"), &[FONT]))
            .file(
                "loop.pdf",
                pdf(&format!("{text} /X Do"), &[FONT, &stream("/Subtype/Form", "/X Do /X Do")]),
            )
            .file("deep.pdf", pdf(text, &[&"[".repeat(100_000)]))
            .file("vast.pdf", pdf(text, &[&format!("[{}]", "1 ".repeat(2_100_000))]))
            .file("stub.pdf", "%PDF-1.7\n")
    });
    let names = ["scan.pdf", "junk.pdf", "loop.pdf", "deep.pdf", "vast.pdf", "stub.pdf"];
    let [scan, junk, looped, deep, vast, stub] = scene.run(&[], names.map(read));
    holds(&scan, "2: [this page has no text; it may be a scan]");
    holds(&junk, "2: seen\n3: [part of this page could not be read");
    holds(&looped, "2: seen\n3: [part of this page could not be read");
    holds(&deep, "could not be read");
    holds(&vast, "over 2 million values");
    holds(&stub, "the PDF cannot be read");
    let [found] = scene.run(&[], [grep("word", "scan.pdf")]);
    holds(&found, "scan.pdf (text is missing from 1 of its 1 pages)");
}

#[test]
fn no_damage_to_a_pdf_ends_a_search() {
    let whole = std::fs::read(fixture("libreoffice.pdf")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let scene = Scene::new(|home| {
        (0..60).fold(home, |home, number| {
            let mut file = whole[..whole.len() - number % 4 * random.usize(..5000)].to_vec();
            for _ in 0..number {
                let at = random.usize(5..file.len());
                file[at] = *random.choice(b"09/[]<>( R-").unwrap();
            }
            home.file(format!("{number:02}.pdf"), file)
        })
    });
    let ran = scene.attempt(&[], [grep("recalibrated", ".")]).success();
    let [found] = scene.results();
    holds(&found, "00.pdf:7: ");
    holds(&found, "could not be searched to the end");
    lacks(&ran.stderr, "panicked");
}
