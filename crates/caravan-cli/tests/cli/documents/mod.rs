//! Files that are not plain text, as `read_file`, `grep` and the edits see them.

mod logs;
mod notebooks;
mod pdfs;

use serde_json::json;

use crate::support::steps::{Scene, holds, patch, read, write};
use crate::support::{Response, call};

fn grep(pattern: &str, path: &str) -> Response {
    call("grep", json!({"pattern": pattern, "path": path}))
}

fn read_from(path: &str, offset: i64) -> Response {
    call("read_file", json!({"path": path, "offset": offset}))
}

#[test]
fn a_binary_file_is_named_with_a_command_that_shows_it_and_is_never_edited() {
    let npy = b"\x93NUMPY\x01\0\x76\0{'descr': '<f8', 'fortran_order': False, 'shape': (0,), }\n";
    let scene = Scene::new(|home| {
        home.file("my run.h5", b"\x89HDF\r\n\x1a\n\0\0\0")
            .file("t.parquet", b"PAR1\x15\x04\x15\0PAR1")
            .file("a.npy", npy)
            .file("raw", [1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0])
    });
    let [hdf, parquet, array, raw, patched, written, book] = scene.run(
        &[],
        [
            read("my run.h5"),
            read("t.parquet"),
            read("a.npy"),
            read("raw"),
            patch("a.npy", "False", "True"),
            write("a.npy", "1 2 3"),
            write("new.xlsx", "a,b"),
        ],
    );
    holds(&hdf, "it is an HDF5 file, not text. To see it, run: h5dump -H '/");
    holds(&parquet, "a Parquet file, not text. To see it, run: python3 ");
    holds(&array, "numpy.load");
    holds(&raw, "it is binary data");
    holds(&patched, "a.npy is unchanged: it is a NumPy array");
    holds(&written, "nothing was written");
    holds(&book, "text is no spreadsheet");
    assert_eq!(scene.bytes("a.npy"), npy);
}

#[test]
fn a_first_read_of_a_table_gives_its_summary_and_a_few_rows() {
    let rows: String =
        (1..=500).map(|n| format!("s{n},{}\n", if n == 9 { "" } else { "1.5" })).collect();
    let scene = Scene::new(|home| home.file("a.csv", format!("name,score\n{rows}")));
    let [first, rest] = scene.run(&[], [read("a.csv"), read_from("a.csv", 30)]);
    let summary = "[table: 500 rows; columns: name (text), score (decimal, 1 missing)]";
    assert!(first.starts_with(&format!("{summary}\n1: name,score\n2: s1,1.5\n")), "{first}");
    assert!(
        first.ends_with("30: s29,1.5\n[cut at the line limit; go on with offset 30]"),
        "{first}"
    );
    assert!(rest.starts_with("31: s30,1.5\n") && rest.ends_with("501: s500,1.5"), "{rest}");
}

#[test]
fn a_spreadsheet_is_read_and_searched_by_sheet() {
    let book = std::fs::read(crate::sessions::fixture("openpyxl.xlsx")).unwrap();
    let scene = Scene::new(|home| home.file("a.xlsx", book));
    let [shown, found] = scene.run(&[], [read("a.xlsx"), grep("pipette", ".")]);
    let sheets = "1: [sheet 1 of 2: Yields]\n2: sample,yield\n3: A7,41.5\n4: B2,7\n\
        5: [sheet 2 of 2: Notes]\n6: new pipette";
    assert!(shown.starts_with("[table: 2 rows; ") && shown.ends_with(sheets), "{shown}");
    assert_eq!(found, "a.xlsx:6: new pipette");
}
