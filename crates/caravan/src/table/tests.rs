use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn cells(bytes: &[u8]) -> io::Result<Vec<Vec<String>>> {
    let table = Table::open(bytes.to_vec().into(), &Options::default())?;
    let (mut rows, mut all) = (table.rows()?, Vec::new());
    while rows.advance()? {
        all.push((0..rows.names().len()).map(|at| rows.row().cell(at).to_owned()).collect());
    }
    summary(&table)?;
    Ok(all)
}

fn summary_of(text: &str) -> String {
    let table = Table::open(text.as_bytes().to_vec().into(), &Options::default());
    table.and_then(|table| summary(&table)).unwrap_or_else(|error| error.to_string())
}

#[test]
fn the_header_is_found() {
    for (text, expected) in [
        ("Report,,\n,,\na,b,c\nx,1,2\n", "1 row; columns: a (text), b (integer), c (integer)"),
        ("By,Ada\nSite,North\n\na,b\nx,1\n", "1 row; columns: a (text), b (integer)"),
        ("# made, today\n# by me\na;b\nx;1,5\n", "1 row; columns: a (text), b (decimal)"),
        ("##v4\n#CHROM\tPOS\nchr1\t5\n", "1 row; columns: CHROM (text), POS (integer)"),
        ("#,name\n1,Ada\n", "1 row; columns: # (integer), name (text)"),
        ("colour,n\n#fff,1\n#000,2\n", "2 rows; columns: colour (text), n (integer)"),
        (",a\n0,1\n1,2\n", "2 rows; columns: c1 (integer), a (integer)"),
        ("a\tb\nrow\t1\t2\n", "1 row; columns: c1 (text), a (integer), b (integer)"),
        ("land,2019,2020\nPeru,1,2\n", "1 row; columns: land (text), 2019 (integer), 2020"),
        ("Ada,30\nBob,40\n", "2 rows; columns: c1 (text), c2 (integer)"),
        ("a,b\nAda,5\n\nBob,absent\nCy,3\n", "3 rows; columns: a (text), b (text)"),
        ("a,b\n,kg\nx,1\n", "1 row; columns: a (text), b (integer)"),
        ("a,A\nx,y\n", "1 row; columns: a (text), A_2 (text)"),
        ("amount\n1,5\n2\n3,5\n", "3 rows; columns: amount (decimal)"),
        ("name\nRoe, J\nAl\n", "2 rows; columns: name (text)"),
        ("id,tags\n1,a;b\n2,c;d\n", "2 rows; columns: id (integer), tags (text)"),
        ("k,v\nhits,5\ntotal,9\n", "2 rows"),
        ("{\"a\": 1}\n{\"b\": true}\n", "2 rows; columns: a (integer, 1 missing), b (boolean, 1"),
    ] {
        assert!(summary_of(text).starts_with(expected), "{text:?}: {}", summary_of(text));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        cases: 128,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_a_writer_wrote_is_read_back(
        written in prop::collection::vec(["x[a-zé ,;|\t\n\"{#]{0,12}x", "[0-9]{1,25}(\\.[0-9]{1,3})?"], 1..6),
        delimiter in prop::sample::select(b",;\t|".to_vec()),
        title in prop::sample::select(vec!["", "\u{feff}", "Results\n\n", "# a, b; c\n"]),
        terminator in prop::sample::select(vec![csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]),
    ) {
        let mut builder = csv::WriterBuilder::new();
        let mut writer = builder.delimiter(delimiter).terminator(terminator).from_writer(Vec::from(title));
        let (mut ours, mut json) = (String::from("text,id\n"), String::new());
        writer.write_record(["text", "id"]).unwrap();
        for row in &written {
            writer.write_record(row).unwrap();
            push_row(&mut ours, row, ',');
            json += &format!("{}\n", serde_json::json!({"text": row[0], "id": row[1]}));
        }
        for bytes in [writer.into_inner().unwrap(), ours.into_bytes(), json.into_bytes()] {
            prop_assert_eq!(&cells(&bytes).unwrap(), &written);
        }
    }

    #[test]
    fn scraps_never_panic(text in "(Total|NA|2024-01-01T1|1/2/2024|\\{\"a\":|[é\u{feff}\",.;#\t\r\n {}\\[\\]10\\\\-]){0,24}") {
        let _ = cells(text.as_bytes());
    }
}
